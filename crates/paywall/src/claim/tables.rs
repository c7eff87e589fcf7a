//! The statements that find a claim and move it from one state to the next.

use std::time::Duration;

use bursar_scheme::Obligation;
use bursar_store::{Schema, StoreError, Tx, params};
use bytes::Bytes;

use super::notice::Notice;
use super::row::{self, HISTORY, OPEN, UNDECIDED};
use super::schedule::next_look_ms;
use super::{Claim, Event, Fingerprint, Progress, RequestKind, Sighting, State, Timing, owed, payers, results};

/// The paywall's tables.
pub const SCHEMA: Schema = Schema {
    name: "paywall",
    migrations: &[include_str!("../../migrations/1.sql"), include_str!("../../migrations/2.sql")],
    conversions: &[],
};

/// The statements of one transaction, at one moment.
pub struct Tables<'t, 'c> {
    pub tx: &'t mut Tx<'c>,
    pub now_ms: i64,
    pub timing: Timing,
    /// What happened here that the operator should hear of, once it is committed.
    pub(super) notices: Vec<Notice>,
}

impl Tables<'_, '_> {
    /// What a request is, given the claims on its authorization and on its id.
    pub fn request_kind(
        &mut self,
        obligation: &Obligation,
        fingerprint: &Fingerprint,
    ) -> Result<RequestKind, StoreError> {
        let of_nonce = self.of_nonce(obligation)?;
        let condition = "payment_id = $1 AND state NOT IN ('failed', 'interrupted', 'unpaid')";
        let of_id = fingerprint.payment_id.map(|id| row::find(self.tx, condition, &params![id])).transpose()?.flatten();
        Ok(fingerprint.request_kind(of_nonce, of_id))
    }

    /// Moves `claim` on to `next`, unless someone else has changed it. Repeating a write that landed succeeds.
    pub fn advance(
        &mut self,
        claim: &Claim,
        next: &Progress,
        owner: i64,
        result: Option<Bytes>,
    ) -> Result<bool, StoreError> {
        // Once a sale is paid, only its confirmation changes its transfer, and that does not move the fence.
        // A cancellation through another instance does not move it either. It sets `answer_unwanted`, and a result that
        // is sent after that still counts as waiting.
        let sql = "UPDATE {claims} SET state = $1, may_try_again = $3,
                       delivery = CASE WHEN answer_unwanted = 1 AND $2 = 'done' THEN 'waiting' ELSE $2 END,
                       transaction_hash = CASE WHEN state IN ('settling', 'unknown') THEN $4 ELSE transaction_hash END,
                       amount_units = CASE WHEN state IN ('claimed', 'settling', 'unknown') THEN $14 ELSE amount_units END,
                       value_micros = CASE WHEN state IN ('claimed', 'settling', 'unknown') THEN $15 ELSE value_micros END,
                       reason = $5, due_ms = $6, owner = $7, fence = $8, reported_by = $12,
                       confirm_due_ms = COALESCE($13, confirm_due_ms)
                   WHERE id = $9 AND fence = $10 AND owner = $11";
        let (state, delivery): (&str, &str) = (next.state.into(), next.delivery.into());
        let is_newly_paid = next.state.is_paid() && !claim.progress.state.is_paid();
        let confirm_due_ms = (is_newly_paid && next.transaction.is_some()).then(|| self.first_confirmation_ms());
        #[rustfmt::skip]
        let values = params![
            state, delivery, next.may_try_again, next.transaction, next.reason, next.due_ms, owner, claim.fence + 1,
            claim.id, claim.fence, claim.owner, next.reported_by, confirm_due_ms,
            next.charge_units, claim.order.value_of(next.charge_units).micros,
        ];
        if !row::change(self.tx, sql, &values)? {
            let sql = row::select_all("id", "id = $1 AND fence = $2 AND owner = $3");
            return Ok(self.tx.query_opt(&sql, params![claim.id, claim.fence + 1, owner])?.is_some());
        }
        if is_newly_paid && next.charge_units > 0 {
            payers::add(self.tx, claim.order.obligation.payer)?;
        }
        if is_newly_paid && claim.is_in_doubt() && next.charge_units != claim.progress.charge_units {
            self.note_mischarge(claim, next.charge_units, next.reported_by.as_deref())?;
        }
        self.announce_ending(claim, next)?;
        if next.is_untraced() {
            self.notices.push(Notice::Untraced { sale: claim.id });
        }
        if let (State::Failed, Some(facilitator)) = (next.state, &next.reported_by) {
            self.distrust(facilitator)?;
        }
        let has_run_ended = claim.progress.state == State::Serving && next.state != State::Serving;
        let needs_person = has_run_ended && self.end_run(claim.id, next, owner == NOBODY)?;
        let is_owed = claim.progress.earns_automatic_refund(next) && !needs_person;
        match (claim.progress.state == State::Unserved, is_owed) {
            (false, true) => owed::add(self.tx, claim.id, self.now_ms)?,
            (true, false) => owed::remove(self.tx, claim.id)?,
            _ => {}
        }
        if let Some(result) = result {
            results::store(self.tx, claim.id, claim.order.obligation.payer, &result)?;
        }
        // No request can fetch it any more, and a payer could otherwise take up room without paying.
        let is_useless = match (claim.progress.state, next.state) {
            // The first has stored nothing. The second keeps any parts, since the rest of its result may yet come.
            (State::Claimed, State::Failed) | (State::Serving, State::Unserved) => false,
            (_, next) => {
                matches!(next, State::Failed | State::Interrupted | State::Cancelled | State::Unserved | State::Unpaid)
            }
        };
        if is_useless {
            results::delete(self.tx, claim.id, claim.order.obligation.payer)?;
        }
        Ok(true)
    }

    /// Applies what the chain has shown to a claim that is still unknown. One that a retry has taken is left to it.
    pub fn conclude(&mut self, id: i64, event: Event) -> Result<Option<(i64, State)>, StoreError> {
        let Some(claim) = self.by_id(id)?.filter(|claim| claim.progress.state == State::Unknown) else {
            return Ok(None);
        };
        let Some(next) = claim.progress.after(event, &claim.order, self.now_ms, &self.timing) else { return Ok(None) };
        Ok(self.advance(&claim, &next, NOBODY, None)?.then_some((claim.id, next.state)))
    }

    /// Leaves an unknown settlement alone for `lag`, in which the final block should reach the sighting. The fence stays.
    ///
    /// A transaction that was found is kept, since the state by which it was found may be pruned by then.
    pub fn await_finality(&mut self, claim: &Claim, sighting: Sighting, lag: Duration) -> Result<(), StoreError> {
        let sql = "UPDATE paywall_open_claims
                   SET sighted_at = $1, due_ms = $2, transaction_hash = COALESCE($3, transaction_hash)
                   WHERE id = $4 AND state = 'unknown'";
        let due_ms = next_look_ms(&claim.order, self.now_ms, lag);
        let transaction = sighting.anchor.map(|anchor| anchor.transfer.transaction);
        self.tx.execute(sql, params![sighting.timestamp, due_ms, transaction, claim.id]).map(drop)
    }

    /// Records that a paid answer is about to be streamed, so that no crash leads to an automatic refund of it. False if
    /// the sale is no longer being served. The fence stays.
    pub fn note_streaming(&mut self, id: i64) -> Result<bool, StoreError> {
        row::change(
            self.tx,
            "UPDATE {claims} SET delivery = 'underway' WHERE id = $1 AND state = 'serving'",
            &params![id],
        )
    }

    pub fn renew(&mut self, id: i64, owner: i64) -> Result<(), StoreError> {
        let sql = "UPDATE {claims} SET due_ms = $1 WHERE id = $2 AND owner = $3
                   AND (state IN ('claimed', 'settling', 'serving') OR delivery = 'underway')";
        if !row::change(self.tx, sql, &params![self.timing.lease_end_ms(self.now_ms), id, owner])? {
            owed::put_off(self.tx, id, self.now_ms)?;
        }
        Ok(())
    }

    pub fn due(&mut self, limit: usize) -> Result<Vec<Claim>, StoreError> {
        let mut due = Vec::new();
        for claims in [OPEN, HISTORY] {
            let sql = format!("SELECT * FROM {claims} WHERE due_ms <= $1 ORDER BY due_ms, id LIMIT $2");
            due.extend(self.tx.query(&sql, params![self.now_ms, limit - due.len()])?);
        }
        due.iter().map(row::read).collect()
    }

    /// Gives a claim that is due its next state and returns it, or prunes it if it has none.
    pub fn handle_due(&mut self, claim: Claim) -> Result<Option<Claim>, StoreError> {
        let Some(progress) = claim.progress.after(Event::Due, &claim.order, self.now_ms, &self.timing) else {
            return self.prune(&claim).map(|()| None);
        };
        if claim.progress.state == State::Unknown {
            // Only the time of the next check changes. The fence stays, so that a retry's write still succeeds.
            row::change(self.tx, "UPDATE {claims} SET due_ms = $1 WHERE id = $2", &params![progress.due_ms, claim.id])?;
        } else {
            self.advance(&claim, &progress, NOBODY, None)?;
        }
        Ok(Some(Claim { progress, ..claim }))
    }

    pub fn by_id(&mut self, id: i64) -> Result<Option<Claim>, StoreError> {
        row::find(self.tx, "id = $1", &params![id])
    }

    pub(super) fn delete(&mut self, id: i64) -> Result<(), StoreError> {
        row::change(self.tx, "DELETE FROM {claims} WHERE id = $1", &params![id]).map(drop)
    }

    pub fn result(&mut self, id: i64) -> Result<Option<Bytes>, StoreError> {
        let row = self.tx.query_opt("SELECT result FROM paywall_results WHERE claim = $1", params![id])?;
        row.map(|row| row.get(0)).transpose()
    }

    /// The ids, in order, of up to `limit` open claims that are decided.
    pub(super) fn ready_to_archive(&mut self, limit: usize) -> Result<Vec<i64>, StoreError> {
        let sql = format!("SELECT id FROM paywall_open_claims WHERE NOT ({UNDECIDED}) ORDER BY id LIMIT $1");
        self.tx.query(&sql, params![limit])?.iter().map(|row| row.get(0)).collect()
    }

    /// A claim that was ever booked as paid stays as the record of the sale, until it is past retention. So does an
    /// untraced one, whose buyer may have been charged.
    fn prune(&mut self, claim: &Claim) -> Result<(), StoreError> {
        results::delete(self.tx, claim.id, claim.order.obligation.payer)?;
        let is_unpaid = matches!(claim.progress.state, State::Failed | State::Interrupted | State::Collected);
        if is_unpaid && !claim.progress.is_untraced() {
            return self.delete(claim.id);
        }
        let sql = "UPDATE {claims} SET payment_id = NULL, due_ms = NULL, fence = fence + 1 WHERE id = $1";
        row::change(self.tx, sql, &params![claim.id]).map(drop)
    }

    /// A token keeps its own nonces. Permit2 has one set for all of a payer's tokens, so there the token is ignored.
    fn of_nonce(&mut self, obligation: &Obligation) -> Result<Option<Claim>, StoreError> {
        let Obligation { instrument, nonce, payer, asset, network, .. } = *obligation;
        let condition = "nonce = $1 AND payer = $2 AND network = $3 AND (asset = $4 OR transfer_method = $5)";
        row::find(self.tx, condition, &params![nonce, payer, network.to_string(), asset, instrument.transfer_method()])
    }
}

/// The owner of a claim that no request is working on.
pub const NOBODY: i64 = 0;
