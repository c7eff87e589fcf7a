//! EIP-3009: the token keeps each nonce's state, and logs the nonce just before its transfer.

use std::collections::BTreeSet;

use alloy_primitives::{Address, B256, Bytes, U256};
use alloy_sol_types::{SolCall, SolEvent};
use bursar_scheme::Obligation;
use bursar_scheme::eip3009::abi::{AuthorizationCanceled, AuthorizationUsed, authorizationStateCall};

use super::reader::{MinedTransaction, Reader};
use crate::token::Transfer;
use crate::{Block, Fate, Log, Transaction};

pub(super) struct Eip3009;

const EVENTS: [B256; 2] = [AuthorizationUsed::SIGNATURE_HASH, AuthorizationCanceled::SIGNATURE_HASH];

impl Reader for Eip3009 {
    fn nonce_query(&self, it: &Obligation) -> (Address, Bytes) {
        (it.asset, authorizationStateCall { authorizer: it.payer, nonce: it.nonce }.abi_encode().into())
    }

    fn is_spent(&self, _: &Obligation, word: U256) -> bool {
        !word.is_zero()
    }

    fn log_filter(&self, obligations: &[&Obligation]) -> [Vec<B256>; 3] {
        let payers: BTreeSet<_> = obligations.iter().map(|it| it.payer.into_word()).collect();
        [EVENTS.to_vec(), payers.into_iter().collect(), obligations.iter().map(|it| it.nonce).collect()]
    }

    fn is_candidate(&self, it: &Obligation, log: &Log) -> bool {
        log.address == it.asset
            && log.topics.get(1..) == Some(&[it.payer.into_word(), it.nonce])
            && EVENTS.contains(&log.topics[0])
    }

    fn needs_calldata(&self) -> bool {
        false
    }

    fn fate_in(&self, it: &Obligation, &MinedTransaction { ref receipt, block, .. }: &MinedTransaction) -> Fate {
        let transaction = receipt.transaction_hash;
        let mut logs = receipt.logs.iter().filter(|log| log.address == it.asset);
        let Some(spent) = logs.find(|log| self.is_candidate(it, log)) else { return Fate::Open };
        let is_ours =
            |Transfer { from, to, value }| (from, to, value) == (it.payer, it.pay_to, U256::from(it.max_units));
        if self.cancelled_nonce(spent).is_some() {
            Fate::Cancelled { transaction, block }
        } else if receipt.status == 1 && logs.next().and_then(Log::decode).is_some_and(is_ours) {
            Fate::Captured { units: it.max_units, transaction, block }
        } else {
            Fate::UsedOtherwise { transaction, block }
        }
    }

    /// The token logs every use of a nonce. If no log was found the node left it out, so nothing is concluded.
    fn fate_if_untraced(&self, _: Block) -> Fate {
        Fate::Open
    }

    fn wallet_events(&self) -> &'static [B256] {
        &EVENTS
    }

    fn cancelled_nonce(&self, log: &Log) -> Option<B256> {
        log.decode::<AuthorizationCanceled>().map(|cancelled| cancelled.nonce)
    }

    fn nonce_of(&self, transfer: &Log, previous: Option<&Log>, _: Option<&Transaction>) -> Option<B256> {
        let is_adjacent =
            |it: &&Log| it.transaction_hash == transfer.transaction_hash && it.log_index + 1 == transfer.log_index;
        previous.filter(is_adjacent)?.decode::<AuthorizationUsed>().map(|used| used.nonce)
    }
}
