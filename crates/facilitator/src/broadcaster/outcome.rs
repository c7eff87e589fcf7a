//! What became of a payment whose account nonce is spent. A missing receipt proves nothing.

use std::collections::{BTreeMap, BTreeSet};

use bursar_chain::{Fate, TransactionReceipt};
use bursar_host::Host;

use super::{snapshot::ChainSnapshot, stuck::GIVE_UP_MILLIS};
use crate::{
    ROLE,
    config::Settings,
    journal::{Attempt, Backlog, Change, SettlementRecord},
    network::NetworkState,
    refusal::{Reason, Refusal},
};

/// How many nonces a payment may lose to other transactions. It bounds the gas that one payment can waste.
const MAX_NONCES: usize = 3;

/// Settles, fails or requeues each pending settlement whose nonce is spent, where the chain shows which.
pub(super) async fn changes(
    network: &NetworkState,
    settings: &Settings,
    host: &Host,
    backlog: &Backlog,
    snapshot: ChainSnapshot,
) -> Result<Vec<Change>, Refusal> {
    let spent: Vec<_> = backlog.pending.iter().filter(|(it, _)| it.nonce < snapshot.mined_nonces).collect();
    let hashes: Vec<_> = spent.iter().flat_map(|(_, attempts)| attempts).map(|it| it.signed.hash).collect();
    let receipts = network.chain.receipts(&hashes).await?;
    let receipts: BTreeMap<_, _> = receipts.iter().flatten().map(|it| (it.transaction_hash, it)).collect();

    // Nearly always, one of its own transactions shows the transfer.
    let (mut changes, mut doubtful) = (Vec::new(), Vec::new());
    for (settlement, attempts) in spent {
        let (id, nonce) = (settlement.id, settlement.nonce);
        match attempts.iter().rev().find_map(|it| receipts.get(&it.signed.hash).copied()) {
            Some(receipt) if receipt.transfers(&settlement.hold, settlement.charge_units) => {
                changes.push(Change::Settle { id, nonce, transaction: receipt.transaction_hash });
            }
            receipt => doubtful.push((settlement, attempts, receipt)),
        }
    }
    // One payment that the node cannot explain must not hold back the rest.
    for (settlement, attempts, receipt) in doubtful {
        match investigate(network, settings, host, settlement, attempts, receipt, snapshot).await {
            Ok(change) => changes.extend(change),
            Err(Refusal { message, .. }) => {
                tracing::warn!(transaction = %settlement.transaction, cause = message, "a settlement is in doubt");
            }
        }
    }
    Ok(changes)
}

/// Reads the authorization's state. Someone else may have submitted it, or another transaction may have taken our nonce.
async fn investigate(
    network: &NetworkState,
    settings: &Settings,
    host: &Host,
    settlement: &SettlementRecord,
    attempts: &[Attempt],
    receipt: Option<&TransactionReceipt>,
    snapshot: ChainSnapshot,
) -> Result<Option<Change>, Refusal> {
    let SettlementRecord { id, nonce, ref hold, .. } = *settlement;
    let (chain, now) = (&network.chain, host.clock.millis());
    let reason = match chain.fates_at(std::slice::from_ref(hold), &snapshot.head).await?[0] {
        Fate::Captured { units, transaction, .. } if units == settlement.charge_units => {
            return Ok(Some(Change::Settle { id, nonce, transaction }));
        }
        // Something else that has our key has settled it for another charge.
        Fate::Captured { .. } => Reason::NonceUsed,
        Fate::SpentInPrunedBlock { .. } => return Ok(None),
        Fate::Open if chain.spent([&hold.obligation], &snapshot.head).await?[0] => return Ok(None),
        Fate::Cancelled { .. } | Fate::UsedOtherwise { .. } | Fate::Untraced { .. } => Reason::NonceUsed,
        Fate::ExpiredUnused => Reason::Expired,
        Fate::Open => {
            let nonces: BTreeSet<_> = attempts.iter().map(|it| it.nonce).collect();
            if receipt.is_none() && nonces.len() < MAX_NONCES && now.abs_diff(settlement.created_at) < GIVE_UP_MILLIS {
                tracing::warn!(nonce, "another transaction took a settlement's nonce; is the key used elsewhere?");
                host.metrics.event(ROLE, "nonce_displaced");
                let fees = network.market().await?.fees(settings.max_fee_wei);
                let settlement = Box::new(settlement.clone());
                return Ok(Some(Change::Requeue { settlement, mined_nonces: snapshot.mined_nonces, fees, now }));
            }
            Reason::InvalidTransactionState
        }
    };
    host.metrics.event(ROLE, "settlement_failed");
    let transaction = receipt.map_or(settlement.transaction, |it| it.transaction_hash);
    Ok(Some(Change::Fail { id, nonce, transaction, reason: reason.for_instrument(hold.instrument) }))
}
