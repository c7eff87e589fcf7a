//! The parts of a result that is too large to hold. They are stored as they arrive, and deleted with the result.

use bursar_store::{StoreError, params};
use bytes::Bytes;

use super::results::{self, Expected, Reading};
use super::{State, Tables};

impl Tables<'_, '_> {
    /// The error says why there is no place for it. Repeating a write that landed succeeds.
    pub fn store_part(
        &mut self,
        sale: i64,
        position: u32,
        part: &Bytes,
        admit: impl Fn(&Reading) -> Result<(), String>,
    ) -> Result<Result<(), String>, StoreError> {
        // Nothing would delete the parts of a claim that has been pruned.
        let expects_result = |state| matches!(state, State::Claimed | State::Serving | State::Unserved);
        let Some(claim) =
            self.by_id(sale)?.filter(|it| expects_result(it.progress.state) && it.progress.due_ms.is_some())
        else {
            return Ok(Err("the sale ended while its answer was arriving".into()));
        };
        let payer = claim.order.obligation.payer;
        if let Err(why) = admit(&results::read_usage(self.tx, Some(payer), Expected::RunningBefore(sale))?) {
            return Ok(Err(why));
        }
        let sql = "INSERT INTO paywall_result_parts (claim, position, part) VALUES ($1, $2, $3)
                   ON CONFLICT (claim, position) DO NOTHING";
        if self.tx.execute(sql, params![sale, i64::from(position), part])? > 0 {
            results::count(self.tx, payer, part.len())?;
        }
        Ok(Ok(()))
    }

    pub fn part(&mut self, sale: i64, position: u32) -> Result<Option<Bytes>, StoreError> {
        let sql = "SELECT part FROM paywall_result_parts WHERE claim = $1 AND position = $2";
        self.tx.query_opt(sql, params![sale, i64::from(position)])?.map(|row| row.get(0)).transpose()
    }
}
