//! The statements by which a fresh payment finds and takes a result that its payer has paid for and never received.

use bursar_store::{StoreError, params};

use super::row::UNRESOLVED;
use super::{Claim, Digest, Order, Progress, RequestKind, Tables, row};
use crate::presence::Presence;

/// The condition of the indexes `paywall_claims_undelivered` and `paywall_open_claims_undelivered`.
const UNDELIVERED: &str = "payment_id IS NULL AND due_ms IS NOT NULL AND delivery <> 'done'
        AND state IN ('claimed', 'settling', 'unknown', 'paid', 'serving', 'settled')";

/// Even a refund that has failed or was withdrawn has deleted the result. The inner query hides a refund's own `id`.
const NEVER_REFUNDED: &str = "NOT EXISTS (SELECT 1 FROM (SELECT sale FROM paywall_refunds) AS refunds WHERE sale = id)";

/// Earlier sales of the same call, whose buyer is not known to be still waiting for the answer.
pub struct Undelivered {
    /// The one that is nearest to having a result to collect.
    pub sale: Claim,
    /// The highest id among them.
    pub newest: i64,
}

impl Tables<'_, '_> {
    /// Looks among the sales up to the id `newest` for one that `order` could collect, now or when it has finished.
    ///
    /// A sale with a payment id is never among them: one wallet may pay for many callers, and the id tells them apart.
    /// A running tool counts only once its buyer has left. A later step counts regardless, since an instance that
    /// crashed there could not record that.
    pub fn undelivered(
        &mut self,
        order: &Order,
        newest: i64,
        presence: &Presence,
    ) -> Result<Option<Undelivered>, StoreError> {
        let condition = format!(
            "call_digest = $1 AND payer = $2 AND {UNDELIVERED}
                 AND network = $3 AND COALESCE(caller, '') = $4 AND id + 0 <= $5 AND {NEVER_REFUNDED}
                 AND (buyer_left = 1 OR state NOT IN ('claimed', 'serving'))"
        );
        let columns = "id, answer_unwanted, CASE WHEN state IN ('paid', 'settled') AND delivery = 'waiting'
                           AND COALESCE(present_until_ms, 0) <= $6 THEN 0 ELSE 1 END AS must_wait";
        let sql = row::select_all(columns, &condition) + " ORDER BY must_wait, id";
        let Order { obligation, fingerprint, .. } = order;
        let (network, caller) = (obligation.network.to_string(), fingerprint.caller.clone().unwrap_or_default());
        let rows =
            self.tx.query(&sql, params![fingerprint.call, obligation.payer, network, caller, newest, self.now_ms])?;
        let mut ids = Vec::new();
        for row in &rows {
            let (id, is_unwanted): (i64, bool) = (row.get(0)?, row.get(1)?);
            if is_unwanted || !presence.is_present(id) {
                ids.push(id);
            }
        }
        let (Some(first), Some(newest)) = (ids.first(), ids.iter().max()) else { return Ok(None) };
        Ok(self.by_id(*first)?.map(|sale| Undelivered { sale, newest: *newest }))
    }

    /// Whether this caller may have paid for this call, with any wallet, and not have received its result.
    pub fn may_owe_result(&mut self, call: Digest, caller: Option<&str>) -> Result<bool, StoreError> {
        let condition = format!(
            "{UNRESOLVED} AND call_digest = $1 AND COALESCE(caller, '') = $2
                 AND due_ms IS NOT NULL AND state IN ('unknown', 'paid', 'settled') AND {NEVER_REFUNDED}"
        );
        let sql = row::select_all("id", &condition) + " LIMIT 1";
        Ok(self.tx.query_opt(&sql, params![call, caller.unwrap_or_default().to_owned()])?.is_some())
    }

    /// Moves `sale` on to `next` and uses up the payment of `collector`: both, or neither if either has changed.
    pub fn collect(
        &mut self,
        sale: &Claim,
        next: &Progress,
        owner: i64,
        collector: &Order,
    ) -> Result<bool, StoreError> {
        let failed = match self.request_kind(&collector.obligation, &collector.fingerprint)? {
            RequestKind::New => None,
            RequestKind::TryAgain(failed) if collector.fingerprint.has_proof() => Some(failed),
            // An earlier try of this write may have landed.
            RequestKind::Retry(claim) => return Ok(claim.owner == owner),
            _ => return Ok(false),
        };
        if !self.advance(sale, next, owner, None)? {
            return Ok(false);
        }
        self.note_buyer_returned(sale.id, &collector.fingerprint)?;
        if let Some(failed) = failed {
            self.delete(failed.id)?;
        }
        let progress = Progress::collected(sale.id, collector, self.now_ms, &self.timing);
        row::insert(self.tx, collector, &progress, owner, Some(sale.id)).map(|_| true)
    }
}
