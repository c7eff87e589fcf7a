//! A token's history, kept in memory. A block closes every second, so that reconciling costs what it would in life.

use std::collections::HashMap;

use alloy_primitives::{Address, B256, U256, keccak256};
use bursar_scheme::eip3009;

/// What every wallet starts with.
const FUNDS_UNITS: u128 = 1_000_000_000_000;

#[derive(Default)]
pub struct Chain {
    /// Oldest first.
    pub transfers: Vec<Transfer>,
    /// Each transaction's place in `transfers`.
    places: HashMap<B256, usize>,
    /// For each payer, the block of each transfer and all that had been spent by then.
    spending: HashMap<Address, Vec<(u64, U256)>>,
}

pub struct Transfer {
    pub block: u64,
    pub authorization: eip3009::Transfer,
}

impl Chain {
    /// A block's number is its time.
    pub fn head() -> u64 {
        std::time::UNIX_EPOCH.elapsed().expect("it is after 1970").as_secs()
    }

    /// Puts the transfer in the next block and names its transaction, unless the nonce is spent.
    pub fn transfer(&mut self, authorization: &eip3009::Transfer) -> Option<B256> {
        if self.is_used(authorization.from, authorization.nonce, u64::MAX) {
            return None;
        }
        let (block, history) = (Self::head() + 1, self.spending.entry(authorization.from).or_default());
        history.push((block, history.last().map_or(U256::ZERO, |(_, spent)| *spent) + authorization.value));
        let transfer = Transfer { block, authorization: *authorization };
        self.places.insert(transfer.transaction(), self.transfers.len());
        Some(self.transfers.push_mut(transfer).transaction())
    }

    /// The transfer that a transaction made, with its place in the whole history.
    pub fn find(&self, transaction: B256) -> Option<(usize, &Transfer)> {
        self.places.get(&transaction).map(|place| (*place, &self.transfers[*place]))
    }

    pub fn is_used(&self, payer: Address, nonce: B256, at: u64) -> bool {
        self.find(transaction(payer, nonce)).is_some_and(|(_, transfer)| transfer.block <= at)
    }

    pub fn balance(&self, owner: Address, at: u64) -> U256 {
        let history = self.spending.get(&owner).map_or(&[][..], Vec::as_slice);
        let last = history[..history.partition_point(|(block, _)| *block <= at)].last();
        U256::from(FUNDS_UNITS) - last.map_or(U256::ZERO, |(_, spent)| *spent)
    }

    /// The transfers of the blocks `first..=last`, each with its place in the whole history.
    pub fn between(&self, first: u64, last: u64) -> impl Iterator<Item = (usize, &Transfer)> {
        let start = self.transfers.partition_point(|transfer| transfer.block < first);
        (start..).zip(&self.transfers[start..]).take_while(move |(_, transfer)| transfer.block <= last)
    }
}

impl Transfer {
    pub fn transaction(&self) -> B256 {
        transaction(self.authorization.from, self.authorization.nonce)
    }
}

fn transaction(payer: Address, nonce: B256) -> B256 {
    keccak256([payer.as_slice(), nonce.as_slice()].concat())
}
