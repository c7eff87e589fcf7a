//! What the receipts of our own transactions show of each settlement: whether it was paid, and its share of the gas.

use std::collections::{BTreeMap, BTreeSet};

use alloy_primitives::U256;
use bursar_chain::token::Transfer;
use bursar_chain::{Chain, ChainError, GasCost, TransactionReceipt};
use bursar_scheme::eip3009::abi::AuthorizationUsed;

use crate::journal::{Backlog, Change, Outcome, PendingSettlement, Placement, SettlementRecord};

/// The transaction of ours that was mined at each account nonce, where the node shows one.
pub(super) struct Receipts(BTreeMap<u64, Mined>);

pub(super) struct Mined {
    pub(super) receipt: TransactionReceipt,
    pub(super) is_filler: bool,
}

impl Receipts {
    /// Asks once for each transaction that was ever signed for one of `settlements`.
    pub(super) async fn read(
        chain: &Chain,
        backlog: &Backlog,
        settlements: &[&PendingSettlement],
    ) -> Result<Self, ChainError> {
        let nonces: BTreeSet<_> = settlements.iter().flat_map(|it| &it.placements).map(|it| it.nonce).collect();
        let signed = backlog.transactions.iter().filter(|(nonce, _)| nonces.contains(nonce));
        let signed: Vec<_> = signed.flat_map(|(nonce, all)| all.iter().map(move |it| (*nonce, it))).collect();
        let receipts = chain.receipts(&Vec::from_iter(signed.iter().map(|(_, it)| it.hash))).await?;
        let mined = signed.into_iter().zip(receipts).filter_map(|((nonce, attempt), receipt)| {
            let receipt = receipt.filter(|it| it.transaction_hash == attempt.hash)?;
            Some((nonce, Mined { receipt, is_filler: attempt.is_filler }))
        });
        Ok(Self(mined.collect()))
    }

    pub(super) fn at(&self, nonce: u64) -> Option<&Mined> {
        self.0.get(&nonce)
    }

    /// The change that settles a payment, if its account nonce has a receipt and a transaction of ours has paid it.
    pub(super) fn settle(&self, pending: &PendingSettlement) -> Option<Change> {
        let SettlementRecord { id, nonce, .. } = pending.settlement;
        let block = self.at(nonce)?.receipt.block_number;
        let (_, paid) = self.of(pending).find(|(placement, receipt)| pays(receipt, &pending.settlement, placement))?;
        let outcome = Outcome { failure: None, transaction: paid.transaction_hash, block, cost: self.cost(pending) };
        Some(Change::Finish { id, nonce, outcome })
    }

    /// Its share of every transaction that was mined for it. The shares of one transaction sum to its cost exactly.
    pub(super) fn cost(&self, pending: &PendingSettlement) -> Option<GasCost> {
        let shares = self.of(pending).map(|(placement, receipt)| {
            let (size, index) = (u128::from(placement.batch_size), u128::from(placement.index));
            let share = |whole: u128| whole / size + u128::from(index < whole % size);
            GasCost {
                gas_used: share(receipt.cost.gas_used.into()).try_into().unwrap_or(u64::MAX),
                total_wei: share(receipt.cost.total_wei),
                l1_fee_wei: share(receipt.cost.l1_fee_wei),
            }
        });
        shares.reduce(|sum, share| GasCost {
            gas_used: sum.gas_used.saturating_add(share.gas_used),
            total_wei: sum.total_wei.saturating_add(share.total_wei),
            l1_fee_wei: sum.l1_fee_wei.saturating_add(share.l1_fee_wei),
        })
    }

    fn of<'a>(
        &'a self,
        pending: &'a PendingSettlement,
    ) -> impl Iterator<Item = (&'a Placement, &'a TransactionReceipt)> {
        pending.placements.iter().filter_map(|placement| Some((placement, &self.at(placement.nonce)?.receipt)))
    }
}

/// A batch may hold several equal transfers. There, only the one that follows this payment's own nonce counts.
fn pays(receipt: &TransactionReceipt, settlement: &SettlementRecord, placement: &Placement) -> bool {
    let (hold, units) = (&settlement.hold, settlement.charge_units);
    if placement.batch_size == 1 {
        return receipt.transfers(hold, units);
    }
    let is_its_nonce = |AuthorizationUsed { authorizer, nonce }| (authorizer, nonce) == (hold.payer, hold.nonce);
    let is_its_transfer =
        |Transfer { from, to, value }| (from, to, value) == (hold.payer, hold.pay_to, U256::from(units));
    let mut logs = receipt.logs.iter().filter(|log| log.address == hold.asset);
    receipt.status == 1
        && logs.any(|log| log.decode().is_some_and(is_its_nonce))
        && logs.next().is_some_and(|log| log.decode().is_some_and(is_its_transfer))
}
