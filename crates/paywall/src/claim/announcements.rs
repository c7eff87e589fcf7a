//! The statements that take a sale to the webhooks.
//!
//! The transaction that changes a sale also adds it to the summary of its kind of notice. A background round moves each
//! summary to the outbox, less often the longer a flood lasts. So no sale is lost or told twice, and messages stay few.

use bursar_chain::B256;
use bursar_notify::Outbox;
use bursar_store::{Row, StoreError, params};

use super::row::{self, UNRESOLVED};
use super::summary::{Cause, Summary};
use super::{Claim, Delivery, Progress, State, Tables};
use crate::names::ROLE;

/// The least time between two messages of one kind. It doubles with each, up to the longest.
const FIRST_PAUSE_MS: i64 = 60_000;
const LONGEST_PAUSE_MS: i64 = 3_600_000;
/// After this long with no message, the pauses begin afresh.
const QUIET_MS: i64 = 2 * LONGEST_PAUSE_MS;

impl Tables<'_, '_> {
    /// For a claim that has just moved on to `next`. Nearly always there is nothing to tell, and no statement is run.
    pub(super) fn announce_ending(&mut self, claim: &Claim, next: &Progress) -> Result<(), StoreError> {
        let (units, transaction) = (next.charge_units, next.transaction);
        if next.state == claim.progress.state {
            return Ok(());
        }
        if next.state == State::Unpaid {
            self.add_to_summary(Cause::Unpaid, claim, units, transaction)?;
        }
        let owed = match next.state {
            State::Unserved => Cause::Unserved,
            // A buyer who has the result is owed nothing, whether or not they were charged.
            _ if next.is_untraced() && next.delivery != Delivery::Done => Cause::Untraced,
            _ => return Ok(()),
        };
        // The chain can correct a sale that has been refunded meanwhile.
        let unrefunded = row::select_all("id", &format!("id = $1 AND {UNRESOLVED}"));
        if units == 0 || self.tx.query_opt(&unrefunded, params![claim.id])?.is_none() {
            return Ok(());
        }
        self.add_to_summary(owed, claim, units, transaction)
    }

    /// For a sale of which the chain shows `taken_units`, where it was charged another amount.
    pub(super) fn announce_excess(&mut self, sale: &Claim, taken_units: u128) -> Result<(), StoreError> {
        if taken_units <= sale.progress.charge_units {
            return Ok(());
        }
        let transaction = self.by_id(sale.id)?.and_then(|booked| booked.progress.transaction);
        self.add_to_summary(Cause::Overcharged, sale, taken_units - sale.progress.charge_units, transaction)
    }

    /// Does nothing if the chain has decided the sale by now, or if it was announced as overdue before.
    pub fn announce_overdue(&mut self, sale: &Claim) -> Result<(), StoreError> {
        let sql = "UPDATE {claims} SET overdue = 1
                   WHERE id = $1 AND overdue = 0 AND (state = 'unknown' OR confirm_due_ms IS NOT NULL)";
        if !row::change(self.tx, sql, &params![sale.id])? {
            return Ok(());
        }
        self.add_to_summary(Cause::Overdue, sale, sale.progress.charge_units, sale.progress.transaction)
    }

    pub fn has_summary_due(&mut self) -> Result<bool, StoreError> {
        Ok(!self.summaries_due()?.is_empty())
    }

    /// Moves to the outbox each summary whose pause is over.
    pub fn send_summaries(&mut self) -> Result<(), StoreError> {
        for row in self.summaries_due()? {
            let notice = parse(&row.get::<String>("waiting")?)?.notice(self.now_ms);
            Outbox::of(ROLE).add(self.tx, notice.as_slice())?;
            let was_quiet = self.now_ms - row.get::<i64>("announced_at_ms")? >= QUIET_MS;
            let pause_ms = if was_quiet { 0 } else { 2 * row.get::<i64>("pause_ms")? };
            let pause_ms = pause_ms.clamp(FIRST_PAUSE_MS, LONGEST_PAUSE_MS);
            let sql =
                "UPDATE paywall_summaries SET waiting = NULL, announced_at_ms = $1, pause_ms = $2 WHERE kind = $3";
            self.tx.execute(sql, params![self.now_ms, pause_ms, row.get::<String>("kind")?])?;
        }
        Ok(())
    }

    /// A clock that has been set back does not lengthen a pause.
    fn summaries_due(&mut self) -> Result<Vec<Row>, StoreError> {
        let sql = "SELECT * FROM paywall_summaries
                   WHERE waiting IS NOT NULL AND ABS(announced_at_ms - $1) >= pause_ms ORDER BY kind";
        self.tx.query(sql, params![self.now_ms])
    }

    fn add_to_summary(
        &mut self,
        cause: Cause,
        sale: &Claim,
        units: u128,
        transaction: Option<B256>,
    ) -> Result<(), StoreError> {
        let kind = cause.kind().to_string();
        let sql = "SELECT waiting FROM paywall_summaries WHERE kind = $1 AND waiting IS NOT NULL";
        let mut summary = match self.tx.query_opt(sql, params![kind])? {
            Some(row) => parse(&row.get::<String>(0)?)?,
            None => Summary::default(),
        };
        summary.add(cause, sale.id, &sale.order, units, transaction);
        let waiting = serde_json::to_string(&summary).map_err(StoreError::corrupt)?;
        let sql = "INSERT INTO paywall_summaries (kind, waiting, announced_at_ms, pause_ms) VALUES ($1, $2, 0, 0)
                   ON CONFLICT (kind) DO UPDATE SET waiting = $2";
        self.tx.execute(sql, params![kind, waiting]).map(drop)
    }
}

fn parse(summary: &str) -> Result<Summary, StoreError> {
    serde_json::from_str(summary).map_err(StoreError::corrupt)
}
