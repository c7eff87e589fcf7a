//! A model of a chain with one EIP-3009 token. It is the truth about money, and shares no logic with the roles.

pub mod miner;
pub mod node;
mod pool;
mod render;
pub mod token;

use std::collections::{BTreeMap, HashMap, HashSet};

use alloy_primitives::{Address, B256};

use self::{
    pool::{Pool, Transaction},
    token::{BANK, BUYER, BUYER_FUNDS_UNITS, DRAINER, Deed, PAYER, Signed, Transfer},
};
use crate::plan::Setup;

pub const BLOCK_SECONDS: u64 = 2;
const USUAL_BASE_FEE_WEI: u128 = 1_000_000;

/// The hash tables are looked up and never walked, so their order decides nothing.
pub struct Chain {
    pub pool: Pool,
    blocks: Vec<Block>,
    finalized: u64,
    /// Where each nonce was spent, and where each transaction is.
    spent: HashMap<(Address, B256), Place>,
    placed: HashMap<B256, Place>,
    /// Every transfer that has been in a block, even one that was undone.
    ever_made: HashSet<Transfer>,
    genuine: HashSet<Signed>,
}

#[derive(Clone, Copy)]
struct Place {
    block: u64,
    index: usize,
}

struct Block {
    number: u64,
    hash: B256,
    timestamp: u64,
    base_fee_wei: u128,
    balances: BTreeMap<Address, u128>,
    relayer_nonce: u64,
    mined: Vec<Mined>,
}

struct Mined {
    transaction: Transaction,
    /// How many units moved, or `None` if it reverted.
    moved: Option<u128>,
}

/// What has become of an authorization.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    /// It is in a block.
    Paid { transaction: B256, is_final: bool },
    /// On some chain that finality still allows, it can be paid.
    Spendable,
    /// It can never be paid.
    Dead,
}

impl Chain {
    pub fn new(setup: &Setup) -> Self {
        let balances = [
            (BANK, u128::from(u64::MAX)),
            (PAYER.address, setup.funds_units),
            (BUYER.address, BUYER_FUNDS_UNITS),
            (DRAINER.address, BUYER_FUNDS_UNITS),
        ];
        let genesis = Block {
            number: 0,
            hash: B256::repeat_byte(0xb0),
            timestamp: setup.start_seconds - BLOCK_SECONDS,
            base_fee_wei: USUAL_BASE_FEE_WEI,
            balances: balances.into(),
            relayer_nonce: 0,
            mined: Vec::new(),
        };
        Self {
            pool: Pool::default(),
            blocks: vec![genesis],
            finalized: 0,
            spent: HashMap::new(),
            placed: HashMap::new(),
            ever_made: HashSet::new(),
            genuine: HashSet::new(),
        }
    }

    pub fn fate(&self, transfer: &Transfer) -> Fate {
        let spent = self.spent.get(&(transfer.from, transfer.nonce));
        let is_final = spent.is_some_and(|place| place.block <= self.finalized);
        match spent.map(|place| &self.mined(*place).transaction) {
            Some(Transaction { hash, deed: Deed::Redeem(signed), .. }) if signed.transfer == *transfer => {
                Fate::Paid { transaction: *hash, is_final }
            }
            _ if is_final || self.blocks[self.finalized as usize].timestamp >= transfer.valid_before => Fate::Dead,
            _ => Fate::Spendable,
        }
    }

    pub fn finalized(&self) -> u64 {
        self.finalized
    }

    pub fn has_ever_made(&self, transfer: &Transfer) -> bool {
        self.ever_made.contains(transfer)
    }

    /// The transactions that moved money out of `owner` with no authorization.
    pub fn plain_transfers(&self, owner: Address) -> Vec<B256> {
        let mined = self.blocks.iter().flat_map(|block| &block.mined).filter(|mined| mined.moved > Some(0));
        let is_plain = |mined: &&Mined| matches!(mined.transaction.deed, Deed::Move { from, .. } if from == owner);
        mined.filter(is_plain).map(|mined| mined.transaction.hash).collect()
    }

    /// The newest transaction, which a liar can name as if it were another.
    pub fn last_transaction(&self) -> Option<B256> {
        self.blocks.iter().rev().find_map(|block| block.mined.last()).map(|mined| mined.transaction.hash)
    }

    fn mine(&mut self, hash: B256, timestamp: u64, base_fee_wei: u128) {
        let parent = self.tip();
        let (number, balances, relayer_nonce) = (parent.number + 1, parent.balances.clone(), parent.relayer_nonce);
        let timestamp = timestamp.max(parent.timestamp + 1);
        let mut block = Block { number, hash, timestamp, base_fee_wei, balances, relayer_nonce, mined: Vec::new() };
        for transaction in self.pool.take(relayer_nonce, base_fee_wei) {
            let place = Place { block: number, index: block.mined.len() };
            let moved = self.execute(&transaction.deed, &mut block, place);
            block.relayer_nonce += u64::from(transaction.bid.is_some());
            self.placed.insert(transaction.hash, place);
            block.mined.push(Mined { transaction, moved });
        }
        self.blocks.push(block);
    }

    /// Takes the newest block back, and returns how many authorized transfers that undid.
    fn undo(&mut self) -> usize {
        assert!(self.tip().number > self.finalized, "a final block is never undone");
        let mut undone = 0;
        for Mined { transaction, moved } in self.blocks.pop().expect("the first block is final").mined {
            self.placed.remove(&transaction.hash);
            match transaction.deed {
                Deed::Redeem(Signed { transfer, .. }) if moved.is_some() => {
                    self.spent.remove(&(transfer.from, transfer.nonce));
                    undone += 1;
                }
                Deed::Cancel { from, nonce } if moved.is_some() => drop(self.spent.remove(&(from, nonce))),
                _ => {}
            }
            self.pool.restore(transaction);
        }
        undone
    }

    fn execute(&mut self, deed: &Deed, block: &mut Block, place: Place) -> Option<u128> {
        let (from, to, units) = match *deed {
            Deed::Nothing => return Some(0),
            Deed::Cancel { from, nonce } if self.is_spent(from, nonce, block) => return None,
            Deed::Cancel { from, nonce } => {
                self.spent.insert((from, nonce), place);
                return Some(0);
            }
            Deed::Move { from, to, units } => (from, to, units.min(block.balance(from))),
            Deed::Redeem(ref signed @ Signed { transfer, .. }) => {
                if !self.is_genuine(signed) || !self.allows(&transfer, block) {
                    return None;
                }
                self.spent.insert((transfer.from, transfer.nonce), place);
                self.ever_made.insert(transfer);
                (transfer.from, transfer.to, transfer.units)
            }
        };
        *block.balances.entry(from).or_default() -= units;
        *block.balances.entry(to).or_default() += units;
        Some(units)
    }

    fn allows(&self, transfer: &Transfer, at: &Block) -> bool {
        (transfer.valid_after + 1..transfer.valid_before).contains(&at.timestamp)
            && !self.is_spent(transfer.from, transfer.nonce, at)
            && at.balance(transfer.from) >= transfer.units
    }

    /// Remembered, because a payment is tried out several times and recovery is slow.
    fn is_genuine(&mut self, signed: &Signed) -> bool {
        self.genuine.contains(signed) || signed.is_genuine() && self.genuine.insert(signed.clone())
    }

    fn is_spent(&self, from: Address, nonce: B256, at: &Block) -> bool {
        self.spent.get(&(from, nonce)).is_some_and(|place| place.block <= at.number)
    }

    fn tip(&self) -> &Block {
        &self.blocks[self.blocks.len() - 1]
    }

    fn mined(&self, place: Place) -> &Mined {
        &self.blocks[place.block as usize].mined[place.index]
    }
}

impl Block {
    fn balance(&self, owner: Address) -> u128 {
        self.balances.get(&owner).copied().unwrap_or(0)
    }
}
