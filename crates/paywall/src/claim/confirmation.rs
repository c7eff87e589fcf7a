//! The statements that record what the chain shows of a paid sale, and how far each facilitator is trusted.
//!
//! A sale is confirmed only after it has been archived, so most of these read the history alone.

use std::time::Duration;

use bursar_store::{StoreError, params};

use super::notice::{HONEST_SALES_TO_REGAIN_TRUST, Notice};
use super::row::{self, UNDECIDED, read};
use super::schedule::{FIRST_CONFIRMATION_MS, next_confirmation_ms};
use super::{Claim, Event, NOBODY, Sighting, Tables, Transfer, revenue};

impl Tables<'_, '_> {
    pub(super) fn first_confirmation_ms(&self) -> i64 {
        self.now_ms + FIRST_CONFIRMATION_MS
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

    /// The next look is no sooner than in `lag`.
    pub fn put_off_confirmation(&mut self, sale: &Claim, lag: Duration) -> Result<(), StoreError> {
        let sql = "UPDATE paywall_claims SET confirm_due_ms = $1 WHERE id = $2 AND confirm_due_ms IS NOT NULL";
        self.tx.execute(sql, params![next_confirmation_ms(&sale.order, self.now_ms, lag), sale.id]).map(drop)
    }

    /// Records what blocks that are not yet final show. An anchor is kept only for a transfer of the whole charge.
    pub fn note_sighting(&mut self, sale: &Claim, Sighting { timestamp, anchor }: Sighting) -> Result<(), StoreError> {
        let sql = "UPDATE paywall_claims SET sighted_at = $1, anchor_number = $2, anchor_hash = $3,
                       transaction_hash = COALESCE($4, transaction_hash)
                   WHERE id = $5 AND confirm_due_ms IS NOT NULL";
        let anchor = anchor.filter(|anchor| anchor.transfer.units == sale.progress.charge_units);
        let (number, hash) = anchor.map(|anchor| (anchor.number, anchor.hash)).unzip();
        let transaction = anchor.map(|anchor| anchor.transfer.transaction);
        self.tx.execute(sql, params![timestamp, number, hash, transaction, sale.id]).map(drop)
    }

    /// The transfer is final.
    pub fn confirm(&mut self, sale: &Claim, transfer: Transfer) -> Result<(), StoreError> {
        let sql = "UPDATE paywall_claims SET confirm_due_ms = NULL, transaction_hash = $1,
                       sighted_at = NULL, anchor_number = NULL, anchor_hash = NULL
                   WHERE id = $2 AND confirm_due_ms IS NOT NULL";
        if self.tx.execute(sql, params![transfer.transaction, sale.id])? == 0 {
            return Ok(());
        }
        if transfer.units != sale.progress.charge_units {
            return self.correct_charge(sale.id, transfer);
        }
        let Some(facilitator) = &sale.progress.reported_by else { return Ok(()) };
        let sql = "UPDATE paywall_distrusted SET honest_sales = honest_sales + 1,
                       newest_sale = CASE WHEN newest_sale < $3 THEN $3 ELSE newest_sale END
                   WHERE facilitator = $1 AND since_ms <= $2 AND honest_sales < $4";
        self.tx.execute(sql, params![facilitator, sale.order.claimed_at_ms, sale.id, HONEST_SALES_TO_REGAIN_TRUST])?;
        self.end_distrust(facilitator)
    }

    /// A false success takes longer to show than a true one. So distrust ends only when no earlier sale is still unchecked.
    fn end_distrust(&mut self, facilitator: &str) -> Result<(), StoreError> {
        let sql = "SELECT newest_sale FROM paywall_distrusted WHERE facilitator = $1 AND honest_sales >= $2";
        let Some(row) = self.tx.query_opt(sql, params![facilitator, HONEST_SALES_TO_REGAIN_TRUST])? else {
            return Ok(());
        };
        let newest_sale: i64 = row.get(0)?;
        let earlier = "reported_by = $1 AND id + 0 < $2";
        let undecided = format!("SELECT id FROM paywall_open_claims WHERE {UNDECIDED} AND {earlier}");
        for sql in [undecided, row::select_all("id", &format!("confirm_due_ms IS NOT NULL AND {earlier}"))] {
            let sql = sql + " LIMIT 1";
            if self.tx.query_opt(&sql, params![facilitator, newest_sale])?.is_some() {
                return Ok(());
            }
        }
        self.notices.push(Notice::TrustedAgain(facilitator.to_owned()));
        self.tx.execute("DELETE FROM paywall_distrusted WHERE facilitator = $1", params![facilitator]).map(drop)
    }

    /// Books the units that the chain shows. If they are too few, a result that has not left yet is withheld.
    fn correct_charge(&mut self, id: i64, transfer: Transfer) -> Result<(), StoreError> {
        let Some(sale) = self.by_id(id)? else { return Ok(()) };
        if let Some(next) = sale.progress.after(Event::Paid(transfer), &sale.order, self.now_ms, &self.timing) {
            self.advance(&sale, &next, NOBODY, None)?;
        }
        let sql = "UPDATE paywall_claims SET amount_units = $1, value_micros = $2 WHERE id = $3";
        self.tx.execute(sql, params![transfer.units, sale.order.value_of(transfer.units).micros, id])?;
        revenue::correct_sale(self.tx, &sale.order, sale.progress.charge_units, transfer.units)?;
        self.note_mischarge(&sale, transfer.units, sale.progress.reported_by.as_deref())
    }

    /// The chain shows other units than `sale` was charged, so a facilitator that reported success is distrusted.
    pub(super) fn note_mischarge(
        &mut self,
        sale: &Claim,
        taken_units: u128,
        reported_by: Option<&str>,
    ) -> Result<(), StoreError> {
        self.announce_excess(sale, taken_units)?;
        self.notices.push(Notice::Mischarged { sale: sale.id, charged_units: sale.progress.charge_units, taken_units });
        reported_by.map_or(Ok(()), |facilitator| self.distrust(facilitator))
    }

    /// The transfer can never arrive: takes the sale out of revenue, and its result away.
    pub fn reverse(&mut self, id: i64, why: &'static str) -> Result<(), StoreError> {
        let Some(sale) = self.by_id(id)?.filter(|sale| sale.is_unconfirmed) else { return Ok(()) };
        let Some(next) = sale.progress.after(Event::Void(why), &sale.order, self.now_ms, &self.timing) else {
            return Ok(());
        };
        if !self.advance(&sale, &next, NOBODY, None)? {
            return Ok(());
        }
        revenue::remove_sale(self.tx, &sale.order, sale.progress.charge_units)?;
        self.tx.execute("UPDATE paywall_claims SET confirm_due_ms = NULL WHERE id = $1", params![id])?;
        self.notices.push(Notice::Unpaid { sale: id, why });
        Ok(())
    }

    /// From now on this facilitator's word alone delivers nothing.
    pub fn distrust(&mut self, facilitator: &str) -> Result<(), StoreError> {
        if self.trusts(facilitator)? {
            self.notices.push(Notice::Distrusted(facilitator.to_owned()));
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
