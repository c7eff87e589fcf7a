//! Keeps the queue moving. One nonce that is never mined holds back every payment after it.

use std::collections::BTreeMap;

use super::{Sighting, Tender};
use crate::{
    ROLE,
    journal::{Attempt, Backlog, Change, Settlement},
    refusal::Refusal,
};

/// A transaction that has waited this long is taken to be one that no node will mine, however long it stays valid.
pub(super) const GIVE_UP_MILLIS: u64 = 60 * 60 * 1000;
/// Bounds what a node that is far behind can make us sign.
const GAPS_AT_ONCE: u64 = 64;

impl Tender {
    /// Replacements for transactions that are stuck, and fillers for nonces that have no use any more.
    pub(super) async fn unstick(
        &self,
        backlog: &Backlog,
        queue: &BTreeMap<u64, Attempt>,
        seen: Sighting,
    ) -> Result<Vec<Change>, Refusal> {
        let (settings, now) = (self.role.settings.load_full(), self.role.host.clock.millis());
        // The clock may have jumped either way.
        let is_stuck = |it: &&Attempt| u128::from(now.abs_diff(it.signed_at)) >= settings.replace_after.as_millis();
        let Some(last_stuck) = queue.values().rfind(is_stuck) else { return Ok(Vec::new()) };

        let (account, cap) = (&self.lane.account, settings.max_fee_wei);
        let (going, filler) = (self.lane.market().await?.fees(cap), account.key.filler());
        let sign = |nonce, number, payment: Option<&Settlement>, fees| {
            let signed = account.key.sign(account.network, nonce, payment.map_or(&filler, |it| &it.errand), fees);
            let event = if payment.is_some() { "transaction_replaced" } else { "nonce_filled" };
            tracing::warn!(network = %account.network, nonce, transaction = %signed.hash, event, "the queue is stuck");
            self.role.host.metrics.event(ROLE, event);
            Change::Record(Attempt { nonce, number, settlement: payment.map(|it| it.id), signed, fees, signed_at: now })
        };

        let front = seen.mined_nonces..last_stuck.nonce.min(seen.mined_nonces + GAPS_AT_ONCE);
        let gaps = front.filter(|nonce| !queue.contains_key(nonce));
        let mut changes: Vec<_> = gaps.map(|nonce| sign(nonce, 0, None, going)).collect();

        let payments: BTreeMap<_, _> = backlog.pending.iter().map(|(it, _)| (it.id, it)).collect();
        for stuck in queue.values().filter(is_stuck) {
            let payment = match stuck.settlement.map(|id| payments.get(&id).copied()) {
                // It was reopened or admitted after the backlog was read.
                Some(None) => continue,
                payment => payment.flatten(),
            };
            let is_hopeless = |it: &Settlement| {
                seen.head.timestamp >= it.authorization.valid_before || now.abs_diff(it.created_at) >= GIVE_UP_MILLIS
            };
            let better = stuck.fees.outbid(going, cap);
            if payment.is_some_and(is_hopeless) {
                // With no room to outbid, a node that holds the payment keeps it, and one that refused it takes this.
                changes.push(sign(stuck.nonce, stuck.number + 1, None, better.unwrap_or(stuck.fees)));
            } else if let Some(fees) = better.filter(|_| stuck.fees.is_short_of(going)) {
                changes.push(sign(stuck.nonce, stuck.number + 1, payment, fees));
            }
        }
        Ok(changes)
    }
}
