//! Permit2: it keeps one bit for each nonce, and logs none. Only a direct call of a proxy ties a transfer to a nonce.
//!
//! A settlement inside another contract's call is not traced. That contract's input could claim anything, which would
//! let a vendor pass off a large transfer as a small one.

use std::collections::BTreeSet;

use alloy_primitives::{Address, B256, Bytes, U256};
use alloy_sol_types::{SolCall, SolEvent};
use bursar_scheme::permit2::abi::nonceBitmapCall;
use bursar_scheme::permit2::{self, SettleCall};
use bursar_scheme::{Authorization, Obligation};

use super::reader::{MinedTransaction, Reader};
use crate::token::Transfer;
use crate::{Block, Fate, Log, Transaction};

pub(super) struct Permit2;

impl Reader for Permit2 {
    fn nonce_query(&self, it: &Obligation) -> (Address, Bytes) {
        let word = U256::from_be_bytes(it.nonce.0) >> 8;
        (permit2::ADDRESS, nonceBitmapCall { owner: it.payer, word }.abi_encode().into())
    }

    fn is_spent(&self, it: &Obligation, word: U256) -> bool {
        word.bit(it.nonce[31].into())
    }

    fn log_filter(&self, obligations: &[&Obligation]) -> [Vec<B256>; 3] {
        let words = |address: fn(&Obligation) -> Address| {
            Vec::from_iter(obligations.iter().map(|it| address(it).into_word()).collect::<BTreeSet<_>>())
        };
        [vec![Transfer::SIGNATURE_HASH], words(|it| it.payer), words(|it| it.pay_to)]
    }

    fn is_candidate(&self, it: &Obligation, log: &Log) -> bool {
        let could_settle_it = |Transfer { from, to, value }| {
            (from, to) == (it.payer, it.pay_to) && !value.is_zero() && it.can_take(value.saturating_to())
        };
        log.address == it.asset && log.decode().is_some_and(could_settle_it)
    }

    fn needs_calldata(&self) -> bool {
        true
    }

    fn fate_in(
        &self,
        it: &Obligation,
        &MinedTransaction { ref receipt, block, ref transaction }: &MinedTransaction,
    ) -> Fate {
        let has_our_nonce = |call: &SettleCall| (call.permit.owner, call.permit.nonce.into()) == (it.payer, it.nonce);
        let call = transaction.as_ref().and_then(settle_call).filter(has_our_nonce);
        let Some(call) = call.filter(|_| receipt.status == 1) else { return Fate::Open };
        let (transaction, units) = (receipt.transaction_hash, call.units.saturating_to());
        let redeemed = Authorization::Permit2(call.permit).obligation(it.network, it.asset);
        // A payer can sign a second permit with the same nonce and settle it for one unit. So a charge below the
        // maximum counts only under this permit's own proxy, facilitator and maximum.
        let is_same_permit = (redeemed.instrument, redeemed.max_units) == (it.instrument, it.max_units);
        let is_valid_charge = it.can_take(units) && (is_same_permit || units == it.max_units);
        let is_ours = (redeemed.asset, redeemed.pay_to) == (it.asset, it.pay_to) && is_valid_charge;
        // A proxy succeeds even if the token's address has no code, so the token's own log must show the transfer.
        if is_ours && receipt.logs.iter().any(|log| is_transfer_of(&call, log)) {
            Fate::Captured { units, transaction, block }
        } else if receipt.logs.iter().any(|log| log.address == call.permit.proxy.address()) {
            Fate::UsedOtherwise { transaction, block }
        } else {
            // The proxy logs every settlement. Where it is not deployed, a call to it succeeds and spends no nonce.
            Fate::Open
        }
    }

    fn fate_if_untraced(&self, block: Block) -> Fate {
        Fate::Untraced { block }
    }

    fn wallet_events(&self) -> &'static [B256] {
        &[]
    }

    fn cancelled_nonce(&self, _: &Log) -> Option<B256> {
        None
    }

    fn nonce_of(&self, transfer: &Log, _: Option<&Log>, transaction: Option<&Transaction>) -> Option<B256> {
        settle_call(transaction?).filter(|call| is_transfer_of(call, transfer)).map(|call| call.permit.nonce.into())
    }
}

fn settle_call(transaction: &Transaction) -> Option<SettleCall> {
    SettleCall::decode(transaction.to?, &transaction.input)
}

fn is_transfer_of(SettleCall { permit, units, .. }: &SettleCall, log: &Log) -> bool {
    let is_match = |Transfer { from, to, value }| (from, to, value) == (permit.owner, permit.to, *units);
    log.address == permit.token && log.decode().is_some_and(is_match)
}
