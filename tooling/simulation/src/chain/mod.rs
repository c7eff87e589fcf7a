//! A model of a chain with one EIP-3009 token. The checks trust only this, and it shares no logic with the roles.

pub mod miner;
pub mod node;
mod pool;
mod render;
pub mod token;

use std::collections::{BTreeMap, HashMap, HashSet};

use alloy_primitives::{Address, B256};

use self::{
    pool::{Pool, Transaction},
    token::{Authorization, BANK, BUYER, BUYER_FUNDS_UNITS, DRAINER, Operation, PAYER, Signed},
};
use crate::plan::Setup;

pub const BLOCK_SECONDS: u64 = 2;
const USUAL_BASE_FEE_WEI: u128 = 1_000_000;

/// The hash tables are never iterated, so their order decides nothing.
pub struct Chain {
    pub pool: Pool,
    blocks: Vec<Block>,
    finalized: u64,
    /// Where each nonce was spent, and where each transaction is.
    spent: HashMap<(Address, B256), Place>,
    placed: HashMap<B256, Place>,
    /// Every transfer that has been in a block, even one that was undone.
    ever_redeemed: HashSet<Authorization>,
    valid_signatures: HashSet<Signed>,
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
    /// It can still be paid, if need be after a reorganisation.
    Spendable,
    /// It can never be paid.
    Void,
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
            ever_redeemed: HashSet::new(),
            valid_signatures: HashSet::new(),
        }
    }

    pub fn fate(&self, authorization: &Authorization) -> Fate {
        let spent = self.spent.get(&(authorization.from, authorization.nonce));
        let is_final = spent.is_some_and(|place| place.block <= self.finalized);
        match spent.map(|place| &self.mined(*place).transaction) {
            Some(Transaction { hash, operation: Operation::Redeem(signed), .. })
                if signed.authorization == *authorization =>
            {
                Fate::Paid { transaction: *hash, is_final }
            }
            _ if is_final || self.blocks[self.finalized as usize].timestamp >= authorization.valid_before => Fate::Void,
            _ => Fate::Spendable,
        }
    }

    pub fn finalized(&self) -> u64 {
        self.finalized
    }

    pub fn was_ever_redeemed(&self, authorization: &Authorization) -> bool {
        self.ever_redeemed.contains(authorization)
    }

    /// The transactions that moved money out of `owner` with no authorization.
    pub fn plain_transfers(&self, owner: Address) -> Vec<B256> {
        let mined = self.blocks.iter().flat_map(|block| &block.mined).filter(|mined| mined.moved > Some(0));
        let is_plain =
            |mined: &&Mined| matches!(mined.transaction.operation, Operation::Move { from, .. } if from == owner);
        mined.filter(is_plain).map(|mined| mined.transaction.hash).collect()
    }

    /// The newest transaction, which a lying facilitator names in a false success.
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
            let moved = self.execute(&transaction.operation, &mut block, place);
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
            match transaction.operation {
                Operation::Redeem(Signed { authorization, .. }) if moved.is_some() => {
                    self.spent.remove(&(authorization.from, authorization.nonce));
                    undone += 1;
                }
                Operation::Cancel { from, nonce } if moved.is_some() => drop(self.spent.remove(&(from, nonce))),
                _ => {}
            }
            self.pool.restore(transaction);
        }
        undone
    }

    fn execute(&mut self, operation: &Operation, block: &mut Block, place: Place) -> Option<u128> {
        let (from, to, units) = match *operation {
            Operation::Nothing => return Some(0),
            Operation::Cancel { from, nonce } if self.is_spent(from, nonce, block) => return None,
            Operation::Cancel { from, nonce } => {
                self.spent.insert((from, nonce), place);
                return Some(0);
            }
            Operation::Move { from, to, units } => (from, to, units.min(block.balance(from))),
            Operation::Redeem(ref signed @ Signed { authorization, .. }) => {
                if !self.has_valid_signature(signed) || !self.allows(&authorization, block) {
                    return None;
                }
                self.spent.insert((authorization.from, authorization.nonce), place);
                self.ever_redeemed.insert(authorization);
                (authorization.from, authorization.to, authorization.units)
            }
        };
        *block.balances.entry(from).or_default() -= units;
        *block.balances.entry(to).or_default() += units;
        Some(units)
    }

    fn allows(&self, authorization: &Authorization, at: &Block) -> bool {
        (authorization.valid_after + 1..authorization.valid_before).contains(&at.timestamp)
            && !self.is_spent(authorization.from, authorization.nonce, at)
            && at.balance(authorization.from) >= authorization.units
    }

    /// Cached, because a payment is simulated several times and recovering a signer is slow.
    fn has_valid_signature(&mut self, signed: &Signed) -> bool {
        self.valid_signatures.contains(signed)
            || signed.has_valid_signature() && self.valid_signatures.insert(signed.clone())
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
