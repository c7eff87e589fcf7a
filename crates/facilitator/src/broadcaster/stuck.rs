//! Keeps the queue moving. One nonce that is never mined holds back every payment after it.

use std::collections::BTreeMap;

use bursar_chain::{ContractCall, Fees};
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
    let Some(last_stuck) = queue.values().rfind(is_stuck) else {
        network.gas.set_stuck_cost(0);
        return Ok(Vec::new());
    };

    let (account, pricing, filler) =
        (&network.account, network.gas.newest_pricing().await?, network.account.key.filler());
    let sign = |nonce, number, payment: Option<(i64, &ContractCall)>, fees: Fees| {
        let signed = account.key.sign(account.network, nonce, payment.map_or(&filler, |(_, call)| call), fees);
        let event = if payment.is_some() { "transaction_replaced" } else { "nonce_filled" };
        tracing::warn!(network = %account.network, nonce, transaction = %signed.hash, event, "the queue is stuck");
        host.metrics.event(ROLE, event);
        Change::Record(Attempt { nonce, number, settlement: payment.map(|(id, _)| id), signed, fees, signed_at: now })
    };

    let front = snapshot.mined_nonces..last_stuck.nonce.min(snapshot.mined_nonces + GAPS_AT_ONCE);
    let gaps = front.filter(|nonce| !queue.contains_key(nonce));
    let mut changes: Vec<_> = gaps.map(|nonce| sign(nonce, 0, None, pricing.going())).collect();

    let mut carried = BTreeMap::<u64, Vec<&SettlementRecord>>::new();
    for pending in &backlog.pending {
        pending.placements.iter().for_each(|it| carried.entry(it.nonce).or_default().push(&pending.settlement));
    }
    let should_give_up = |it: &&SettlementRecord| {
        snapshot.head.timestamp >= it.hold.valid_before || now.abs_diff(it.created_at) >= GIVE_UP_MILLIS
    };
    let mut first_cost_wei = None;
    for stuck in queue.values().filter(is_stuck) {
        let (payments, call) = match stuck.settlement.map(|_| (carried.get(&stuck.nonce), stuck.signed.call())) {
            Some((Some(payments), Some(call))) => (payments.as_slice(), call),
            // It was reopened or admitted after the backlog was read.
            Some(_) => continue,
            None => (&[][..], filler.clone()),
        };
        let better = pricing.replacement(stuck.fees);
        // One payment can be why no node takes a batch. Those that are still valid are then sent again, each alone.
        if payments.iter().any(should_give_up) {
            // If the cap allows no higher fees, only a node that refused the payment will take this filler.
            changes.push(sign(stuck.nonce, stuck.number + 1, None, better.unwrap_or(stuck.fees)));
            continue;
        }
        let better = better.filter(|_| pricing.could_improve_on(stuck.fees));
        let cost_wei = pricing.cost_wei(&call, better.unwrap_or(stuck.fees));
        first_cost_wei.get_or_insert(cost_wei);
        // No node takes an offer that the relayer cannot cover, and only the newest offer is sent again.
        if let Some(fees) = better.filter(|_| cost_wei <= pricing.market.balance_wei) {
            changes.push(sign(stuck.nonce, stuck.number + 1, stuck.settlement.map(|id| (id, &call)), fees));
        }
    }
    network.gas.set_stuck_cost(first_cost_wei.unwrap_or(0));
    Ok(changes)
}
