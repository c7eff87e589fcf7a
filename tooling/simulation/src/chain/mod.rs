//! A model of a chain with one EIP-3009 token, Permit2 and x402's two proxies.
//!
//! The checks trust only this. It shares encodings with the roles, and none of their logic.

pub mod authorization;
pub mod miner;
pub mod node;
pub mod operation;
mod pool;
mod render;
pub mod token;

use std::collections::{BTreeMap, HashMap, HashSet};

use alloy_primitives::{Address, B256, U256};

use self::authorization::{Authorization, Method, NonceKey, Signed};
use self::operation::Operation;
use self::pool::{Pool, Transaction};
use self::token::{BANK, BUYER, BUYER_FUNDS_UNITS, DRAINER, PAYER};
use crate::plan::Setup;

pub const BLOCK_SECONDS: u64 = 2;
const USUAL_BASE_FEE_WEI: u128 = 1_000_000;

/// The hash tables are never iterated, so their order decides nothing.
pub struct Chain {
    pub pool: Pool,
    blocks: Vec<Block>,
    finalized: u64,
    /// Where each nonce was spent, and where each transaction is.
    spent: BTreeMap<NonceKey, Place>,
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
    /// What each owner allows Permit2 to take.
    allowances: BTreeMap<Address, u128>,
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
    /// It moved `units`, in a block with this timestamp.
    Paid { transaction: B256, units: u128, timestamp: u64, is_final: bool },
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
        let allowances = [
            (PAYER.address, setup.allowance_units),
            (BUYER.address, BUYER_FUNDS_UNITS),
            (DRAINER.address, BUYER_FUNDS_UNITS),
        ];
        let genesis = Block {
            number: 0,
            hash: B256::repeat_byte(0xb0),
            timestamp: setup.start_seconds - BLOCK_SECONDS,
            base_fee_wei: USUAL_BASE_FEE_WEI,
            balances: balances.into(),
            allowances: allowances.into(),
            relayer_nonce: 0,
            mined: Vec::new(),
        };
        Self {
            pool: Pool::default(),
            blocks: vec![genesis],
            finalized: 0,
            spent: BTreeMap::new(),
            placed: HashMap::new(),
            ever_redeemed: HashSet::new(),
            valid_signatures: HashSet::new(),
        }
    }

    pub fn fate(&self, authorization: &Authorization) -> Fate {
        let spent = self.spent.get(&authorization.nonce_key()).copied();
        let is_final = spent.is_some_and(|place| place.block <= self.finalized);
        match spent.map(|place| (&self.mined(place).transaction, self.blocks[place.block as usize].timestamp)) {
            Some((Transaction { hash, operation: Operation::Redeem { signed, units, .. }, .. }, timestamp))
                if signed.authorization == *authorization =>
            {
                Fate::Paid { transaction: *hash, units: *units, timestamp, is_final }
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
        let (number, relayer_nonce) = (parent.number + 1, parent.relayer_nonce);
        let (balances, allowances) = (parent.balances.clone(), parent.allowances.clone());
        let timestamp = timestamp.max(parent.timestamp + 1);
        let mut block =
            Block { number, hash, timestamp, base_fee_wei, balances, allowances, relayer_nonce, mined: Vec::new() };
        for transaction in self.pool.take(relayer_nonce, base_fee_wei) {
            let place = Place { block: number, index: block.mined.len() };
            let moved = self.execute(&transaction.operation, &mut block, place);
            block.relayer_nonce += u64::from(transaction.bid.is_some());
            self.placed.insert(transaction.hash, place);
            block.mined.push(Mined { transaction, moved });
        }
        self.blocks.push(block);
    }

    /// Takes the newest block back, and returns the method of each redemption that this undid.
    fn undo(&mut self) -> Vec<Method> {
        assert!(self.tip().number > self.finalized, "a final block is never undone");
        let block = self.blocks.pop().expect("the first block is final");
        self.spent.retain(|_, place| place.block < block.number);
        let mut undone = Vec::new();
        for Mined { transaction, moved } in block.mined {
            self.placed.remove(&transaction.hash);
            if let (Operation::Redeem { signed, .. }, Some(_)) = (&transaction.operation, moved) {
                undone.push(signed.authorization.method);
            }
            self.pool.restore(transaction);
        }
        undone
    }

    /// Returns how many units moved, or `None` if it reverts.
    fn execute(&mut self, operation: &Operation, block: &mut Block, place: Place) -> Option<u128> {
        let (from, to, units) = match *operation {
            Operation::Nothing => return Some(0),
            // Permit2 only sets a bit, so it does not mind that the bit is already set.
            Operation::Cancel(key) if self.is_spent(key, block) => return key.is_permit2.then_some(0),
            Operation::Cancel(key) => {
                self.spent.insert(key, place);
                return Some(0);
            }
            Operation::Approve { owner, units } => {
                block.allowances.insert(owner, units);
                return Some(0);
            }
            Operation::Move { from, to, units } => (from, to, units.min(block.balance(from))),
            Operation::Redeem { signed: ref signed @ Signed { authorization, .. }, units, sender } => {
                if !self.has_valid_signature(signed) || !self.allows(&authorization, units, sender, block) {
                    return None;
                }
                self.spent.insert(authorization.nonce_key(), place);
                self.ever_redeemed.insert(authorization);
                if authorization.method.is_permit2() {
                    *block.allowances.entry(authorization.from).or_default() -= units;
                }
                (authorization.from, authorization.to, units)
            }
        };
        *block.balances.entry(from).or_default() -= units;
        *block.balances.entry(to).or_default() += units;
        Some(units)
    }

    /// Whether the contracts let `sender` redeem an authorization for `units`, given a valid signature.
    fn allows(&self, authorization: &Authorization, units: u128, sender: Address, at: &Block) -> bool {
        let Authorization { method, from, max_units, valid_after, valid_before, .. } = *authorization;
        let is_within_terms = match method {
            Method::Eip3009 => at.timestamp > valid_after && units == max_units,
            Method::Permit2Exact => at.timestamp >= valid_after && units == max_units,
            Method::Permit2Upto { facilitator } => {
                at.timestamp >= valid_after && sender == facilitator && (1..=max_units).contains(&units)
            }
        };
        is_within_terms
            && at.timestamp < valid_before
            && !self.is_spent(authorization.nonce_key(), at)
            && at.balance(from) >= units
            && (!method.is_permit2() || at.allowance(from) >= units)
    }

    /// Cached, because a payment is simulated several times and recovering a signer is slow.
    fn has_valid_signature(&mut self, signed: &Signed) -> bool {
        self.valid_signatures.contains(signed)
            || signed.has_valid_signature() && self.valid_signatures.insert(signed.clone())
    }

    fn is_spent(&self, key: NonceKey, at: &Block) -> bool {
        self.spent.get(&key).is_some_and(|place| place.block <= at.number)
    }

    /// Permit2's `nonceBitmap`: a nonce's last byte picks its bit, and the rest picks the word.
    fn nonce_bitmap(&self, owner: Address, word: U256, at: &Block) -> U256 {
        let key =
            |bit: u8| NonceKey { is_permit2: true, owner, nonce: B256::from((word << 8_usize) | U256::from(bit)) };
        let spent = self.spent.range(key(0)..=key(u8::MAX)).filter(|(_, place)| place.block <= at.number);
        spent.fold(U256::ZERO, |bitmap, (key, _)| bitmap | (U256::ONE << usize::from(key.nonce[31])))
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

    fn allowance(&self, owner: Address) -> u128 {
        self.allowances.get(&owner).copied().unwrap_or(0)
    }
}
