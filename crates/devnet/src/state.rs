//! The world state at every height. Each value keeps its own history, so past blocks need no copy of the state.

use std::{
    collections::{BTreeMap, HashMap},
    convert::Infallible,
    hash::Hash,
};

use alloy_primitives::{Address, B256, Bytes, KECCAK256_EMPTY, U256, keccak256};
use revm::{
    DatabaseRef,
    state::{AccountInfo, Bytecode, EvmState},
};
use serde::{Deserialize, Serialize};

#[derive(Default)]
pub(crate) struct State {
    accounts: History<Address, Account>,
    storage: History<(Address, U256), U256>,
    code: HashMap<B256, Bytecode>,
}

#[derive(Clone, Copy, Deserialize, Serialize)]
pub(crate) struct Account {
    pub(crate) balance: U256,
    pub(crate) nonce: u64,
    code_hash: B256,
}

/// What one block changes.
#[derive(Default, Deserialize, Serialize)]
pub(crate) struct Changes {
    accounts: BTreeMap<Address, Account>,
    storage: BTreeMap<Address, BTreeMap<U256, U256>>,
    code: BTreeMap<B256, Bytes>,
}

/// The state after a block, and on top of it whatever has been run since.
pub(crate) struct View<'a> {
    state: &'a State,
    height: u64,
    pub(crate) changes: Changes,
}

impl State {
    pub(crate) fn at(&self, height: u64) -> View<'_> {
        View { state: self, height, changes: Changes::default() }
    }

    pub(crate) fn apply(&mut self, height: u64, changes: Changes) {
        for (address, account) in changes.accounts {
            self.accounts.set(address, height, account);
        }
        for (address, slots) in changes.storage {
            for (slot, value) in slots {
                self.storage.set((address, slot), height, value);
            }
        }
        self.code.extend(changes.code.into_iter().map(|(hash, code)| (hash, Bytecode::new_legacy(code))));
    }

    pub(crate) fn forget_from(&mut self, height: u64) {
        self.accounts.forget_from(height);
        self.storage.forget_from(height);
    }
}

impl View<'_> {
    pub(crate) fn account(&self, address: Address) -> Account {
        let known = self.changes.accounts.get(&address).or_else(|| self.state.accounts.get(&address, self.height));
        known.copied().unwrap_or(Account { balance: U256::ZERO, nonce: 0, code_hash: KECCAK256_EMPTY })
    }

    pub(crate) fn slot(&self, address: Address, slot: U256) -> U256 {
        let changed = self.changes.storage.get(&address).and_then(|slots| slots.get(&slot));
        changed.or_else(|| self.state.storage.get(&(address, slot), self.height)).copied().unwrap_or_default()
    }

    pub(crate) fn code(&self, address: Address) -> Bytes {
        self.bytecode(self.account(address).code_hash).original_bytes()
    }

    /// Replaces an account's code without a transaction. Its balance, nonce and storage stay.
    pub(crate) fn set_code(&mut self, address: Address, code: Bytes) {
        let code_hash = keccak256(&code);
        self.changes.accounts.insert(address, Account { code_hash, ..self.account(address) });
        self.changes.code.insert(code_hash, code);
    }

    /// Sets an account's ether without a transaction.
    pub(crate) fn set_balance(&mut self, address: Address, balance: U256) {
        self.changes.accounts.insert(address, Account { balance, ..self.account(address) });
    }

    /// Sets a storage slot without a transaction.
    pub(crate) fn set_slot(&mut self, address: Address, slot: U256, value: U256) {
        self.changes.storage.entry(address).or_default().insert(slot, value);
    }

    pub(crate) fn apply(&mut self, outcome: EvmState) {
        // Since Cancun only an account made by the same transaction can be destroyed, so there is nothing to erase.
        for (address, account) in outcome.into_iter().filter(|(_, it)| it.is_touched() && !it.is_selfdestructed()) {
            let AccountInfo { balance, nonce, code_hash, .. } = account.info;
            self.changes.accounts.insert(address, Account { balance, nonce, code_hash });
            for (slot, value) in account.changed_storage_slots() {
                self.changes.storage.entry(address).or_default().insert(*slot, value.present_value);
            }
            if let Some(code) = account.info.code.as_ref().filter(|_| account.is_created()) {
                self.changes.code.insert(code_hash, code.original_bytes());
            }
        }
    }

    fn bytecode(&self, hash: B256) -> Bytecode {
        let fresh = || self.changes.code.get(&hash).cloned().map(Bytecode::new_legacy);
        self.state.code.get(&hash).cloned().or_else(fresh).unwrap_or_default()
    }
}

impl DatabaseRef for View<'_> {
    type Error = Infallible;

    fn basic_ref(&self, address: Address) -> Result<Option<AccountInfo>, Infallible> {
        let Account { balance, nonce, code_hash } = self.account(address);
        Ok(Some(AccountInfo::new(balance, nonce, code_hash, self.bytecode(code_hash))))
    }

    fn code_by_hash_ref(&self, hash: B256) -> Result<Bytecode, Infallible> {
        Ok(self.bytecode(hash))
    }

    fn storage_ref(&self, address: Address, slot: U256) -> Result<U256, Infallible> {
        Ok(self.slot(address, slot))
    }

    /// Contracts see every block as too old for its hash to be known.
    fn block_hash_ref(&self, _: u64) -> Result<B256, Infallible> {
        Ok(B256::ZERO)
    }
}

/// For each key, the heights at which its value changed, in order.
struct History<K, V>(HashMap<K, Vec<(u64, V)>>);

impl<K, V> Default for History<K, V> {
    fn default() -> Self {
        Self(HashMap::new())
    }
}

impl<K: Eq + Hash, V> History<K, V> {
    fn get(&self, key: &K, height: u64) -> Option<&V> {
        let versions = self.0.get(key)?;
        versions[..versions.partition_point(|(since, _)| *since <= height)].last().map(|(_, value)| value)
    }

    fn set(&mut self, key: K, height: u64, value: V) {
        // Most keys are an authorization's nonce, and change once.
        self.0.entry(key).or_insert_with(|| Vec::with_capacity(1)).push((height, value));
    }

    fn forget_from(&mut self, height: u64) {
        self.0.values_mut().for_each(|versions| versions.retain(|(since, _)| *since < height));
    }
}
