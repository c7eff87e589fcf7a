//! What became of a payment whose account nonce is spent, when no receipt of ours shows it paid. A missing receipt
//! proves nothing.

use alloy_primitives::{B256, U64};
use bursar_chain::{ChainError, Fate, RpcCall};
use bursar_host::Host;
use serde_json::json;

use super::receipts::Receipts;
use super::snapshot::ChainSnapshot;
use super::stuck::GIVE_UP_MILLIS;
use crate::ROLE;
use crate::journal::{Backlog, Change, Outcome, PendingSettlement, SettlementRecord};
use crate::network::NetworkState;
use crate::refusal::Reason;

/// How many account nonces a payment may have. It bounds the gas that one payment can waste.
const MAX_NONCES: usize = 3;

/// One round's view of the chain, by which doubtful settlements are decided.
pub(super) struct Inquiry<'a> {
    pub(super) network: &'a NetworkState,
    pub(super) host: &'a Host,
    pub(super) backlog: &'a Backlog,
    pub(super) receipts: &'a Receipts,
    pub(super) snapshot: ChainSnapshot,
}

impl Inquiry<'_> {
    /// Settles, fails or requeues each of `doubtful`, where the chain shows which.
    pub(super) async fn changes(&self, doubtful: &[&PendingSettlement]) -> Vec<Change> {
        let mut changes = Vec::new();
        // One payment that the node cannot explain must not hold back the rest.
        for pending in doubtful {
            match self.decide(pending).await {
                Ok(change) => changes.extend(change),
                Err(error) => {
                    let transaction = pending.settlement.transaction;
                    tracing::warn!(%transaction, cause = %error, "a settlement is in doubt");
                }
            }
        }
        changes
    }

    /// Reads the authorization's state. Someone else may have submitted it, or it may never have had its turn.
    async fn decide(&self, pending: &PendingSettlement) -> Result<Option<Change>, ChainError> {
        let (chain, head, hold) = (&self.network.chain, &self.snapshot.head, &pending.settlement.hold);
        if !chain.spent([&hold.obligation], head).await?[0] {
            return match head.timestamp >= hold.valid_before {
                true => Ok(Some(self.fail(pending, Reason::Expired))),
                false => self.requeue_or_fail(pending).await.map(Some),
            };
        }
        Ok(match chain.fates_at(std::slice::from_ref(hold), head).await?[0] {
            // Its receipt also says what the gas cost, and the node has it now.
            Fate::Captured { transaction, .. } if self.awaits_receipt(pending, transaction) => None,
            Fate::Captured { units, transaction, .. } if units == pending.settlement.charge_units => {
                Some(self.finish(pending, transaction, None))
            }
            // Something else that has our key has settled it for another charge.
            Fate::Captured { .. } => Some(self.fail(pending, Reason::NonceUsed)),
            Fate::Cancelled { .. } | Fate::UsedOtherwise { .. } | Fate::Untraced { .. } => {
                Some(self.fail(pending, Reason::NonceUsed))
            }
            // The nonce is spent, and the node does not show how. The payee may have been paid.
            Fate::SpentInPrunedBlock { .. } | Fate::Open | Fate::ExpiredUnused => None,
        })
    }

    /// For a payment that is unspent and still valid.
    async fn requeue_or_fail(&self, pending: &PendingSettlement) -> Result<Change, ChainError> {
        let (settlement, now) = (&pending.settlement, self.host.clock.millis());
        let is_batched = pending.placements.iter().any(|it| it.nonce == settlement.nonce && it.batch_size > 1);
        let has_run = self.receipts.at(settlement.nonce).is_some_and(|mined| !mined.is_filler);
        let may_move = pending.placements.len() < MAX_NONCES && now.abs_diff(settlement.created_at) < GIVE_UP_MILLIS;
        // In a batch, another call may have used up the gas. Its own simulation shows whether the fault was its own.
        if !may_move || has_run && (!is_batched || self.would_fail_alone(settlement).await?) {
            return Ok(self.fail(pending, Reason::InvalidTransactionState));
        }
        let fees = self.network.gas.pricing().await?.going();
        if self.receipts.at(settlement.nonce).is_some() {
            tracing::warn!(nonce = settlement.nonce, "a batch left a good payment unpaid, so it is sent alone");
            self.host.metrics.event(ROLE, "settlement_unbatched");
        } else {
            tracing::warn!(
                nonce = settlement.nonce,
                "another transaction took a settlement's nonce; is the key used elsewhere?"
            );
            self.host.metrics.event(ROLE, "nonce_displaced");
        }
        let (settlement, mined_nonces) = (Box::new(settlement.clone()), self.snapshot.mined_nonces);
        Ok(Change::Requeue { settlement, mined_nonces, fees, now })
    }

    /// Simulates it at the block that showed it unspent. At a later one, it would also revert if it had been paid since.
    async fn would_fail_alone(
        &self,
        SettlementRecord { relayer, call, .. }: &SettlementRecord,
    ) -> Result<bool, ChainError> {
        let block = U64::from(self.snapshot.head.number);
        let simulation = json!([{"from": relayer, "to": call.callee, "data": call.calldata}, block]);
        match self.network.chain.ask::<U64>(RpcCall::new("eth_estimateGas", simulation)).await {
            // Any other rejection says nothing of the payment, and sending it alone will.
            Err(ChainError::Rejected(rejection)) => Ok(rejection.is_revert()),
            gas => Ok(gas?.to::<u64>() > call.gas_limit),
        }
    }

    fn awaits_receipt(&self, pending: &PendingSettlement, transaction: B256) -> bool {
        let unseen = pending.placements.iter().filter(|it| self.receipts.at(it.nonce).is_none());
        unseen.filter_map(|it| self.backlog.transactions.get(&it.nonce)).flatten().any(|it| it.hash == transaction)
    }

    fn fail(&self, pending: &PendingSettlement, reason: Reason) -> Change {
        let SettlementRecord { nonce, transaction, hold, .. } = pending.settlement;
        self.host.metrics.event(ROLE, "settlement_failed");
        let mined = self.receipts.at(nonce).filter(|mined| !mined.is_filler);
        let transaction = mined.map_or(transaction, |mined| mined.receipt.transaction_hash);
        self.finish(pending, transaction, Some(reason.for_instrument(hold.instrument)))
    }

    fn finish(&self, pending: &PendingSettlement, transaction: B256, failure: Option<Reason>) -> Change {
        let SettlementRecord { id, nonce, .. } = pending.settlement;
        let block = self.receipts.at(nonce).map_or(self.snapshot.head.number, |mined| mined.receipt.block_number);
        Change::Finish {
            id,
            nonce,
            outcome: Outcome { failure, transaction, block, cost: self.receipts.cost(pending) },
        }
    }
}
