//! Keeps the queue moving. One nonce that is never mined holds back every payment after it.

use std::collections::BTreeMap;

use bursar_host::Host;

use super::snapshot::ChainSnapshot;
use crate::{
    ROLE,
    config::Settings,
    journal::{Attempt, Backlog, Change, SettlementRecord},
    network::NetworkState,
    refusal::Refusal,
};

/// A transaction that has waited this long is given up, however long its payment stays valid.
pub(super) const GIVE_UP_MILLIS: u64 = 60 * 60 * 1000;
/// The most fillers in one round. A node that is far behind shows gaps that are not real.
const GAPS_AT_ONCE: u64 = 64;

/// Replacements for transactions that are stuck, and fillers for nonces that have no use any more.
pub(super) async fn changes(
    network: &NetworkState,
    settings: &Settings,
    host: &Host,
    backlog: &Backlog,
    queue: &BTreeMap<u64, Attempt>,
    snapshot: ChainSnapshot,
) -> Result<Vec<Change>, Refusal> {
    let now = host.clock.millis();
    // The clock may have jumped either way.
    let is_stuck = |it: &&Attempt| u128::from(now.abs_diff(it.signed_at)) >= settings.replace_after.as_millis();
    let Some(last_stuck) = queue.values().rfind(is_stuck) else { return Ok(Vec::new()) };

    let (account, cap) = (&network.account, settings.max_fee_wei);
    let (going, filler) = (network.market().await?.fees(cap), account.key.filler());
    let sign = |nonce, number, payment: Option<&SettlementRecord>, fees| {
        let signed = account.key.sign(account.network, nonce, payment.map_or(&filler, |it| &it.call), fees);
        let event = if payment.is_some() { "transaction_replaced" } else { "nonce_filled" };
        tracing::warn!(network = %account.network, nonce, transaction = %signed.hash, event, "the queue is stuck");
        host.metrics.event(ROLE, event);
        Change::Record(Attempt { nonce, number, settlement: payment.map(|it| it.id), signed, fees, signed_at: now })
    };

    let front = snapshot.mined_nonces..last_stuck.nonce.min(snapshot.mined_nonces + GAPS_AT_ONCE);
    let gaps = front.filter(|nonce| !queue.contains_key(nonce));
    let mut changes: Vec<_> = gaps.map(|nonce| sign(nonce, 0, None, going)).collect();

    let payments: BTreeMap<_, _> = backlog.pending.iter().map(|(it, _)| (it.id, it)).collect();
    for stuck in queue.values().filter(is_stuck) {
        let payment = match stuck.settlement.map(|id| payments.get(&id).copied()) {
            // It was reopened or admitted after the backlog was read.
            Some(None) => continue,
            payment => payment.flatten(),
        };
        let should_give_up = |it: &SettlementRecord| {
            snapshot.head.timestamp >= it.hold.valid_before || now.abs_diff(it.created_at) >= GIVE_UP_MILLIS
        };
        let better = stuck.fees.replacement(going, cap);
        if payment.is_some_and(should_give_up) {
            // If the cap allows no higher fees, only a node that refused the payment will take this filler.
            changes.push(sign(stuck.nonce, stuck.number + 1, None, better.unwrap_or(stuck.fees)));
        } else if let Some(fees) = better.filter(|_| stuck.fees.could_be_improved(going)) {
            changes.push(sign(stuck.nonce, stuck.number + 1, payment, fees));
        }
    }
    Ok(changes)
}
