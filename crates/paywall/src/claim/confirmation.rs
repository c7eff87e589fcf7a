//! The statements that record what the chain shows of a paid sale, and how far each facilitator is trusted.
//!
//! A sale is confirmed only after it has been archived, so most of these read the history alone.

use std::time::Duration;

use bursar_chain::B256;
use bursar_store::{StoreError, params};

use super::row::{self, UNDECIDED, read};
use super::{Claim, Event, NOBODY, Tables, revenue};

/// How many confirmed successes in a row end the distrust of a facilitator.
pub const HONEST_SALES_TO_REGAIN_TRUST: i64 = 10;

/// Sales that are made together are then confirmed together.
const SHORTEST_PAUSE_MS: i64 = 2_000;
const MINUTE_MS: i64 = 60_000;
const HOUR_MS: i64 = 60 * MINUTE_MS;

impl Tables<'_, '_> {
    pub(super) fn first_confirmation_ms(&self) -> i64 {
        self.now_ms + SHORTEST_PAUSE_MS
    }

    pub fn has_confirmations_due(&mut self) -> Result<bool, StoreError> {
        let sql = "SELECT id FROM paywall_claims WHERE confirm_due_ms <= $1 ORDER BY confirm_due_ms LIMIT 1";
        Ok(self.tx.query_opt(sql, params![self.now_ms])?.is_some())
    }

    /// The sales to look for on chain now. Each is put off, so that no other instance looks too and none is forgotten.
    pub fn take_confirmations_due(&mut self, limit: usize) -> Result<Vec<Claim>, StoreError> {
        let sql = "SELECT * FROM paywall_claims WHERE confirm_due_ms <= $1 ORDER BY confirm_due_ms, id LIMIT $2";
        let sales = self.tx.query(sql, params![self.now_ms, limit])?.iter().map(read).collect::<Result<Vec<_>, _>>()?;
        for sale in &sales {
            self.put_off_confirmation(sale, Duration::ZERO)?;
        }
        Ok(sales)
    }

    /// The next look is no sooner than `at_least`, and the older the sale the later it is.
    pub fn put_off_confirmation(&mut self, sale: &Claim, at_least: Duration) -> Result<(), StoreError> {
        let age_ms = self.now_ms - sale.order.claimed_at_ms;
        let pause_ms = if age_ms > 24 * HOUR_MS { HOUR_MS } else { (age_ms / 8).clamp(SHORTEST_PAUSE_MS, MINUTE_MS) };
        let at_least_ms = i64::try_from(at_least.as_millis()).unwrap_or(i64::MAX).min(10 * MINUTE_MS);
        let sql = "UPDATE paywall_claims SET confirm_due_ms = $1 WHERE id = $2 AND confirm_due_ms IS NOT NULL";
        self.tx.execute(sql, params![self.now_ms + pause_ms.max(at_least_ms), sale.id]).map(drop)
    }

    /// The transfer is final. Returns whether that has ended the distrust of the facilitator that reported it.
    pub fn confirm(&mut self, sale: &Claim, transaction: B256) -> Result<bool, StoreError> {
        let sql = "UPDATE paywall_claims SET confirm_due_ms = NULL, transaction_hash = $1
                   WHERE id = $2 AND confirm_due_ms IS NOT NULL";
        let is_first = self.tx.execute(sql, params![transaction, sale.id])? == 1;
        let Some(facilitator) = sale.progress.reported_by.as_ref().filter(|_| is_first) else { return Ok(false) };
        let sql = "UPDATE paywall_distrusted SET honest_sales = honest_sales + 1,
                       newest_sale = CASE WHEN newest_sale < $3 THEN $3 ELSE newest_sale END
                   WHERE facilitator = $1 AND since_ms <= $2 AND honest_sales < $4";
        self.tx.execute(sql, params![facilitator, sale.order.claimed_at_ms, sale.id, HONEST_SALES_TO_REGAIN_TRUST])?;
        self.end_distrust(facilitator)
    }

    /// A false success takes longer to show than a true one. So distrust ends only when no earlier sale is still unchecked.
    fn end_distrust(&mut self, facilitator: &str) -> Result<bool, StoreError> {
        let sql = "SELECT newest_sale FROM paywall_distrusted WHERE facilitator = $1 AND honest_sales >= $2";
        let Some(row) = self.tx.query_opt(sql, params![facilitator, HONEST_SALES_TO_REGAIN_TRUST])? else {
            return Ok(false);
        };
        let newest_sale: i64 = row.get(0)?;
        let earlier = "reported_by = $1 AND id + 0 < $2";
        let undecided = format!("SELECT id FROM paywall_open_claims WHERE {UNDECIDED} AND {earlier}");
        for sql in [undecided, row::select_all("id", &format!("confirm_due_ms IS NOT NULL AND {earlier}"))] {
            let sql = sql + " LIMIT 1";
            if self.tx.query_opt(&sql, params![facilitator, newest_sale])?.is_some() {
                return Ok(false);
            }
        }
        Ok(self.tx.execute("DELETE FROM paywall_distrusted WHERE facilitator = $1", params![facilitator])? == 1)
    }

    /// The transfer can never arrive: takes the sale out of revenue, and its result away. False if that was done before.
    pub fn reverse(&mut self, id: i64, why: &'static str) -> Result<bool, StoreError> {
        let Some(sale) = self.by_id(id)?.filter(|sale| sale.is_unconfirmed) else { return Ok(false) };
        let Some(next) = sale.progress.after(Event::Void(why), &sale.order, self.now_ms, &self.timing) else {
            return Ok(false);
        };
        if !self.advance(&sale, &next, NOBODY, None)? {
            return Ok(false);
        }
        let sql = "SELECT id FROM paywall_claims WHERE id = $1 AND refunded_at_ms IS NOT NULL";
        let was_refunded = self.tx.query_opt(sql, params![id])?.is_some();
        revenue::remove_sale(self.tx, &sale.order, was_refunded)?;
        self.tx.execute("UPDATE paywall_claims SET confirm_due_ms = NULL WHERE id = $1", params![id])?;
        self.tx.execute("DELETE FROM paywall_results WHERE claim = $1", params![id])?;
        Ok(true)
    }

    /// From now on this facilitator's word alone delivers nothing.
    pub fn distrust(&mut self, facilitator: &str) -> Result<(), StoreError> {
        if self.trusts(facilitator)? {
            self.newly_distrusted.push(facilitator.to_owned());
        }
        let sql = "INSERT INTO paywall_distrusted (facilitator, since_ms, honest_sales) VALUES ($1, $2, 0)
                   ON CONFLICT (facilitator) DO UPDATE SET since_ms = $2, honest_sales = 0, newest_sale = 0";
        self.tx.execute(sql, params![facilitator, self.now_ms]).map(drop)
    }

    pub fn trusts(&mut self, facilitator: &str) -> Result<bool, StoreError> {
        let sql = "SELECT since_ms FROM paywall_distrusted WHERE facilitator = $1";
        Ok(self.tx.query_opt(sql, params![facilitator])?.is_none())
    }
}
