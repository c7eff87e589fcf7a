//! Transactions that wait for a block, under geth's rules for nonces and replacement.

use std::collections::BTreeMap;

use alloy_consensus::{Transaction as _, TxEnvelope};
use alloy_primitives::{Address, B256};

use crate::{evm::BLOCK_GAS_LIMIT, state::View, transaction::Transaction};

const CAPACITY: usize = 10_000;

/// By sender and nonce, which is also the order of mining.
#[derive(Default)]
pub(crate) struct Pool(BTreeMap<(Address, u64), Transaction>);

impl Pool {
    pub(crate) fn admit(&mut self, transaction: Transaction, state: &View) -> Result<(), &'static str> {
        let (sender, body) = (state.account(transaction.from), &transaction.body);
        let key = (transaction.from, body.nonce());
        match self.0.get(&key) {
            _ if body.nonce() < sender.nonce => Err("nonce too low"),
            _ if body.gas_limit() > BLOCK_GAS_LIMIT => Err("exceeds block gas limit"),
            _ if body.priority_fee_or_price() > body.max_fee_per_gas() => {
                Err("max priority fee per gas higher than max fee per gas")
            }
            _ if !transaction.is_funded(state) => Err("insufficient funds for gas * price + value"),
            Some(waiting) if waiting.hash() == transaction.hash() => Err("already known"),
            Some(waiting) if !outbids(body, &waiting.body) => Err("replacement transaction underpriced"),
            None if self.0.len() >= CAPACITY => Err("txpool is full"),
            _ => {
                self.0.insert(key, transaction);
                Ok(())
            }
        }
    }

    /// The sender's first nonce that is neither mined nor waiting.
    pub(crate) fn next_nonce(&self, sender: Address, state: &View) -> u64 {
        let mut nonce = state.account(sender).nonce;
        while self.0.contains_key(&(sender, nonce)) {
            nonce += 1;
        }
        nonce
    }

    /// The transactions that pay the base fee and have no gap before them.
    pub(crate) fn ready(&self, state: &View, base_fee: u64) -> Vec<Transaction> {
        let mut due = BTreeMap::new();
        let is_ready = |transaction: &&Transaction| {
            let nonce = due.entry(transaction.from).or_insert_with(|| state.account(transaction.from).nonce);
            let ready = transaction.body.nonce() == *nonce && transaction.body.max_fee_per_gas() >= base_fee.into();
            *nonce += u64::from(ready);
            ready
        };
        self.0.values().filter(is_ready).cloned().collect()
    }

    pub(crate) fn find(&self, hash: B256) -> Option<&Transaction> {
        self.0.values().find(|transaction| transaction.hash() == hash)
    }

    pub(crate) fn remove(&mut self, sender: Address, nonce: u64) {
        self.0.remove(&(sender, nonce));
    }

    pub(crate) fn len(&self) -> usize {
        self.0.len()
    }
}

/// A replacement must offer a tenth more, in both fees.
fn outbids(new: &TxEnvelope, old: &TxEnvelope) -> bool {
    let raised = |new: u128, old: u128| new > old && new - old >= old / 10;
    raised(new.max_fee_per_gas(), old.max_fee_per_gas())
        && raised(new.priority_fee_or_price(), old.priority_fee_or_price())
}
