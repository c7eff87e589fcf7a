//! Transactions that wait for a block.

use std::collections::BTreeMap;

use alloy_primitives::{Address, B256};

use super::operation::Operation;

#[derive(Clone)]
pub struct Transaction {
    pub hash: B256,
    pub operation: Operation,
    /// Only the facilitator's and the refund wallet's transactions have nonces and fees. Everyone else's go into the next block.
    pub bid: Option<Bid>,
}

#[derive(Clone, Copy)]
pub struct Bid {
    pub sender: Address,
    pub nonce: u64,
    pub max_fee_wei: u128,
    pub tip_wei: u128,
}

#[derive(Default)]
pub struct Pool {
    direct: Vec<Transaction>,
    relayed: BTreeMap<(Address, u64), (Bid, Transaction)>,
}

impl Bid {
    fn key(self) -> (Address, u64) {
        (self.sender, self.nonce)
    }
}

impl Pool {
    pub fn submit(&mut self, hash: B256, operation: Operation) {
        self.direct.push(Transaction { hash, operation, bid: None });
    }

    /// Takes a transaction with a bid, and says whether it replaced another.
    pub(super) fn relay(&mut self, hash: B256, operation: Operation, bid: Bid) -> Result<bool, &'static str> {
        let outbids = |new: u128, old: u128| new * 10 >= old * 11;
        match self.relayed.get(&bid.key()) {
            Some((_, waiting)) if waiting.hash == hash => Err("already known"),
            Some((old, _)) if !outbids(bid.max_fee_wei, old.max_fee_wei) || !outbids(bid.tip_wei, old.tip_wei) => {
                Err("replacement transaction underpriced")
            }
            _ => Ok(self.relayed.insert(bid.key(), (bid, Transaction { hash, operation, bid: Some(bid) })).is_some()),
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.direct.is_empty() && self.relayed.is_empty()
    }

    pub(super) fn restore(&mut self, transaction: Transaction) {
        match transaction.bid {
            Some(bid) => drop(self.relayed.insert(bid.key(), (bid, transaction))),
            None => self.direct.push(transaction),
        }
    }

    pub(super) fn forget_payments(&mut self) {
        self.relayed.clear();
        self.direct.retain(|transaction| !matches!(transaction.operation, Operation::Redeem { .. }));
    }

    /// What the next block holds. Others come first, so that they can get ahead of the facilitator.
    pub(super) fn take(&mut self, next_nonces: [(Address, u64); 2], base_fee_wei: u128) -> Vec<Transaction> {
        let mut taken = std::mem::take(&mut self.direct);
        for (sender, next_nonce) in next_nonces {
            for key in (next_nonce..).map(|nonce| (sender, nonce)) {
                if self.relayed.get(&key).is_none_or(|(bid, _)| bid.max_fee_wei < base_fee_wei) {
                    break;
                }
                taken.extend(self.relayed.remove(&key).map(|(_, transaction)| transaction));
            }
        }
        taken
    }
}
