//! A block, with the state that it leaves.

use std::collections::BTreeMap;

use alloy_primitives::{Address, B256};

use super::operation::Operation;
use super::pool::Transaction;

#[derive(Clone)]
pub struct Block {
    pub number: u64,
    /// Random bytes that tell this fork from others, and then the number.
    pub hash: B256,
    pub time_ms: u64,
    pub base_fee_wei: u128,
    pub balances: BTreeMap<Address, u128>,
    /// What each owner allows Permit2 to take.
    pub allowances: BTreeMap<Address, u128>,
    /// The next nonce of each account that has sent a transaction with a bid.
    pub account_nonces: BTreeMap<Address, u64>,
    pub mined: Vec<Mined>,
}

#[derive(Clone)]
pub struct Mined {
    pub transaction: Transaction,
    /// For each of its steps, how many units moved, or `None` if the step reverted.
    pub moved: Vec<Option<u128>>,
}

impl Block {
    /// The number of the block that has this hash, on whichever fork.
    pub fn number_in(hash: B256) -> u64 {
        u64::from_be_bytes(*hash.last_chunk().expect("a hash has 32 bytes"))
    }

    /// A later block with no transactions, on the fork that `fork` names.
    pub fn empty_descendant(&self, number: u64, time_ms: u64, mut fork: B256) -> Self {
        fork[24..].copy_from_slice(&number.to_be_bytes());
        let (balances, allowances) = (self.balances.clone(), self.allowances.clone());
        let account_nonces = self.account_nonces.clone();
        Self { number, hash: fork, time_ms, balances, allowances, account_nonces, mined: Vec::new(), ..*self }
    }

    pub fn timestamp(&self) -> u64 {
        self.time_ms / 1000
    }

    pub fn balance(&self, owner: Address) -> u128 {
        self.balances.get(&owner).copied().unwrap_or(0)
    }

    pub fn account_nonce(&self, account: Address) -> u64 {
        self.account_nonces.get(&account).copied().unwrap_or(0)
    }

    pub fn allowance(&self, owner: Address) -> u128 {
        self.allowances.get(&owner).copied().unwrap_or(0)
    }

    pub fn transfer(&mut self, from: Address, to: Address, units: u128) {
        *self.balances.entry(from).or_default() -= units;
        *self.balances.entry(to).or_default() += units;
    }
}

impl Mined {
    /// The steps that succeeded, each with the units that it moved.
    pub fn effects(&self) -> impl Iterator<Item = (&Operation, u128)> {
        self.transaction.operation.steps().iter().zip(&self.moved).filter_map(|(step, moved)| Some((step, (*moved)?)))
    }

    pub fn has_succeeded(&self) -> bool {
        matches!(self.transaction.operation, Operation::Batch(_)) || self.moved[0].is_some()
    }
}
