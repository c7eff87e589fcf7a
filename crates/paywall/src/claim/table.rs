//! The claims' tables, and the statements that claim a payment and move it on.

use bursar_money::Value;
use bursar_store::{Schema, StoreError, Tx, params};
use bytes::Bytes;

use super::{Attempt, Claim, Event, Key, Order, Progress, Standing, State, Timing, Undelivered, read};
use crate::presence::Presence;
use crate::report::{BY_ID, revenue};

/// The paywall's tables.
pub const SCHEMA: Schema = Schema {
    name: "paywall",
    migrations: &[include_str!("../../migrations/1.sql"), include_str!("../../migrations/2.sql")],
    conversions: &[],
};

/// The statements of one transaction, at one moment.
pub struct Table<'t, 'c> {
    pub tx: &'t mut Tx<'c>,
    pub now_ms: i64,
    pub timing: Timing,
    /// The facilitators whose distrust began here, to be announced once it is committed.
    pub(super) newly_distrusted: Vec<String>,
}

/// A request for a claim.
#[derive(Clone)]
pub struct NewClaim {
    pub order: Order,
    pub owner: i64,
    /// Past this many unsettled calls, the payer's `funds` must cover them all.
    pub max_unsettled: u64,
    pub funds: Option<Value>,
    /// This instance's buyers, if the payment should collect an undelivered result rather than buy another.
    pub may_collect: Option<Presence>,
}

/// What came of trying to claim.
pub enum Outcome {
    Claimed(Claim),
    /// Another claim decides the request.
    Preceded(Standing),
    /// The payer may already have paid for this call, without getting the result.
    Undelivered(Undelivered),
    /// The payer has too much unsettled work for what they are known to hold.
    Crowded {
        owed_micros: u64,
    },
}

impl Table<'_, '_> {
    /// How a request stands to the claims on its authorization and on its id.
    pub fn standing(&mut self, key: &Key, attempt: &Attempt) -> Result<Standing, StoreError> {
        let of_nonce = self.of_key(key)?;
        let sql = "SELECT * FROM paywall_claims
                   WHERE payment_id = $1 AND state NOT IN ('failed', 'interrupted', 'unpaid')";
        let of_id = attempt.payment_id.map(|id| self.tx.query_opt(sql, params![id])).transpose()?.flatten();
        Ok(attempt.standing(of_nonce, of_id.as_ref().map(read).transpose()?))
    }

    /// Claims, unless another claim decides the request.
    pub fn claim(&mut self, new: NewClaim) -> Result<Outcome, StoreError> {
        let NewClaim { order, owner, max_unsettled, funds, may_collect } = new;
        let failed = match self.standing(&order.key, &order.attempt)? {
            Standing::New => None,
            Standing::TryAgain(failed) => Some(failed),
            // An earlier try of this write landed, and its acknowledgement was lost.
            Standing::Retry(claim) if claim.owner == owner => return Ok(Outcome::Claimed(claim)),
            other => return Ok(Outcome::Preceded(other)),
        };
        // A payment that was tried before has been shown to the facilitator, so it collects only with its secret.
        if let Some(presence) = may_collect.filter(|_| failed.is_none() || order.attempt.has_proof())
            && let Some(undelivered) = self.undelivered(&order, i64::MAX, &presence)?
        {
            return Ok(Outcome::Undelivered(undelivered));
        }
        let (calls, owed_micros) = self.unsettled(&order.key)?;
        if calls >= max_unsettled
            && funds.is_none_or(|funds| owed_micros.saturating_add(order.value.micros) > funds.micros)
        {
            return Ok(Outcome::Crowded { owed_micros });
        }
        if let Some(failed) = failed {
            self.delete(failed.id)?;
        }
        let progress = Progress::claimed(self.now_ms, &self.timing);
        let id = self.insert(&order, &progress, owner, None)?;
        Ok(Outcome::Claimed(Claim {
            id,
            order,
            progress,
            fence: 0,
            owner,
            collected_sale: None,
            is_unconfirmed: false,
            attended_until_ms: None,
        }))
    }

    /// Moves `claim` on to `next`, unless someone else has changed it. Repeating a write that landed succeeds.
    pub fn advance(
        &mut self,
        claim: &Claim,
        next: &Progress,
        owner: i64,
        result: Option<Bytes>,
    ) -> Result<bool, StoreError> {
        // Once a sale is paid, only its confirmation changes the transaction, and that does not move the fence.
        // Nor does a cancellation through another instance, after which a result that was sent still waits.
        let sql = "UPDATE paywall_claims SET state = $1, may_try_again = $3,
                       delivery = CASE WHEN answer_unwanted = 1 AND $2 = 'done' THEN 'waiting' ELSE $2 END,
                       transaction_hash = CASE WHEN state IN ('settling', 'unknown') THEN $4 ELSE transaction_hash END,
                       reason = $5, due_ms = $6, owner = $7, fence = $8, vouched_by = $12,
                       confirm_due_ms = COALESCE($13, confirm_due_ms)
                   WHERE id = $9 AND fence = $10 AND owner = $11";
        let (state, delivery): (&str, &str) = (next.state.into(), next.delivery.into());
        let is_newly_paid = next.state.is_paid() && !claim.progress.state.is_paid();
        let confirm_due_ms = is_newly_paid.then(|| self.first_confirmation_ms());
        #[rustfmt::skip]
        let values = params![
            state, delivery, next.may_try_again, next.transaction, next.reason, next.due_ms, owner, claim.fence + 1,
            claim.id, claim.fence, claim.owner, next.vouched_by, confirm_due_ms,
        ];
        if self.tx.execute(sql, values)? == 0 {
            let sql = "SELECT id FROM paywall_claims WHERE id = $1 AND fence = $2 AND owner = $3";
            return Ok(self.tx.query_opt(sql, params![claim.id, claim.fence + 1, owner])?.is_some());
        }
        if is_newly_paid {
            revenue::add_sale(self.tx, &claim.order)?;
        }
        if let (State::Failed, Some(facilitator)) = (next.state, &next.vouched_by) {
            self.distrust(facilitator)?;
        }
        if let Some(result) = result {
            let sql = "INSERT INTO paywall_results (claim, result) VALUES ($1, $2) ON CONFLICT (claim) DO NOTHING";
            self.tx.execute(sql, params![claim.id, result])?;
        }
        Ok(true)
    }

    /// Applies what the chain has shown to a claim that is still unknown. One that a retry has taken is left to it.
    pub fn conclude(&mut self, key: &Key, event: Event) -> Result<Option<(i64, State)>, StoreError> {
        let Some(claim) = self.of_key(key)?.filter(|claim| claim.progress.state == State::Unknown) else {
            return Ok(None);
        };
        let Some(next) = claim.progress.after(event, &claim.order, self.now_ms, &self.timing) else { return Ok(None) };
        Ok(self.advance(&claim, &next, NOBODY, None)?.then_some((claim.id, next.state)))
    }

    pub fn renew(&mut self, id: i64, owner: i64) -> Result<(), StoreError> {
        let sql = "UPDATE paywall_claims SET due_ms = $1 WHERE id = $2 AND owner = $3
                   AND (state IN ('claimed', 'settling', 'serving') OR delivery = 'underway')";
        self.tx.execute(sql, params![self.timing.lease_end_ms(self.now_ms), id, owner]).map(drop)
    }

    pub fn due(&mut self, limit: usize) -> Result<Vec<Claim>, StoreError> {
        let sql = "SELECT * FROM paywall_claims WHERE due_ms <= $1 ORDER BY due_ms, id LIMIT $2";
        self.tx.query(sql, params![self.now_ms, limit])?.iter().map(read).collect()
    }

    /// Moves on a claim that is due, or prunes it if it is over. Returns it as it now stands.
    pub fn attend(&mut self, claim: Claim) -> Result<Option<Claim>, StoreError> {
        let Some(progress) = claim.progress.after(Event::Due, &claim.order, self.now_ms, &self.timing) else {
            return self.prune(&claim).map(|()| None);
        };
        if claim.progress.state == State::Unknown {
            // Only the next look moves, which is no reason to fence off a retry.
            self.tx
                .execute("UPDATE paywall_claims SET due_ms = $1 WHERE id = $2", params![progress.due_ms, claim.id])?;
        } else {
            self.advance(&claim, &progress, NOBODY, None)?;
        }
        Ok(Some(Claim { progress, ..claim }))
    }

    pub fn by_id(&mut self, id: i64) -> Result<Option<Claim>, StoreError> {
        self.tx.query_opt(BY_ID, params![id])?.as_ref().map(read).transpose()
    }

    pub(super) fn delete(&mut self, id: i64) -> Result<(), StoreError> {
        self.tx.execute("DELETE FROM paywall_claims WHERE id = $1", params![id]).map(drop)
    }

    pub fn result(&mut self, id: i64) -> Result<Option<Bytes>, StoreError> {
        let row = self.tx.query_opt("SELECT result FROM paywall_results WHERE claim = $1", params![id])?;
        row.map(|row| row.get(0)).transpose()
    }

    /// A claim that was ever booked as paid stays for good, as the record of the sale.
    fn prune(&mut self, claim: &Claim) -> Result<(), StoreError> {
        let sql = match claim.progress.state {
            State::Failed | State::Interrupted | State::Collected => "DELETE FROM paywall_claims WHERE id = $1",
            _ => "UPDATE paywall_claims SET payment_id = NULL, due_ms = NULL, fence = fence + 1 WHERE id = $1",
        };
        self.tx.execute("DELETE FROM paywall_results WHERE claim = $1", params![claim.id])?;
        self.tx.execute(sql, params![claim.id]).map(drop)
    }

    pub(super) fn of_key(&mut self, key: &Key) -> Result<Option<Claim>, StoreError> {
        let sql = "SELECT * FROM paywall_claims WHERE nonce = $1 AND payer = $2 AND asset = $3 AND network = $4";
        let row = self.tx.query_opt(sql, params![key.nonce, key.payer, key.asset, key.network.to_string()])?;
        row.as_ref().map(read).transpose()
    }

    fn unsettled(&mut self, key: &Key) -> Result<(u64, u64), StoreError> {
        let sql = "SELECT COUNT(*), CAST(COALESCE(SUM(value_micros), 0) AS BIGINT) FROM paywall_claims
                   WHERE payer = $1 AND asset = $2 AND network = $3 AND state IN ('claimed', 'settling', 'unknown')";
        let row = self.tx.query_one(sql, params![key.payer, key.asset, key.network.to_string()])?;
        Ok((row.get(0)?, row.get(1)?))
    }
}

/// The owner of a claim that no request is working on.
pub const NOBODY: i64 = 0;
