//! The made-up chain: what a wallet's history would show, handed to the ledger as reconciliation would.

use alloy_primitives::{Address, B256};
use bursar_chain::{Block, Inflow, Movement, Outflow};
use bursar_host::Entropy;
use bursar_store::{StoreError, Tx};

use super::cast::TREASURY;
use crate::ledger::instant;
use crate::ledger::resolve::{self, Stretch};
use crate::ledger::wallets::{Balance, Reading, Wallet, WalletKey};

const BLOCK_SECONDS: u64 = 2;

/// A wallet's balance, and the logs that the ledger has yet to read.
pub struct History {
    pub balance_units: u128,
    wallet: WalletKey,
    entropy: Entropy,
    outflows: Vec<Outflow>,
    inflows: Vec<Inflow>,
}

impl History {
    pub fn new(wallet: WalletKey, balance_units: u128, entropy: Entropy) -> Self {
        Self { balance_units, wallet, entropy, outflows: Vec::new(), inflows: Vec::new() }
    }

    pub fn pay(&mut self, time: u64, to: Address, value: u128, nonce: Option<B256>) -> B256 {
        let (transaction, log_index) = (B256::new(self.entropy.bytes()), self.outflows.len() as u64);
        let movement = Movement::Transfer { to, value, nonce };
        self.outflows.push(Outflow { transaction, block: block(time), log_index, movement });
        self.balance_units -= value;
        transaction
    }

    pub fn deposit(&mut self, time: u64, value: u128) {
        let transaction = B256::new(self.entropy.bytes());
        self.inflows.push(Inflow { transaction, block: block(time), log_index: 0, from: TREASURY, value });
        self.balance_units += value;
    }

    /// The work of one pass that reads up to `time`, and releases what has expired unpaid.
    pub fn pass(&mut self, time: u64) -> impl FnOnce(&mut Tx) -> Result<(), StoreError> + use<> {
        let (outflows, inflows) = (std::mem::take(&mut self.outflows), std::mem::take(&mut self.inflows));
        let balance = Balance {
            tokens: Reading { final_units: self.balance_units, latest_units: self.balance_units },
            allowance: None,
            at: time,
        };
        let (key, head) = (self.wallet, block(time));
        move |tx| {
            let Wallet { id, cursor: from, .. } = Wallet::open(tx, key, time)?;
            let (after, to) = (from.map_or(head.number, |from| from.number), head.into());
            let read = Some((time, balance));
            let stretch = Stretch {
                from,
                after,
                to,
                outflows,
                inflows,
                undone_after: None,
                head: read,
                low: None,
                suspicion: None,
            };
            resolve::follow(tx, id, &stretch, instant(time))?;
            let due = resolve::due(tx, id, time, 10_000)?;
            let fates: Vec<_> = due.iter().map(|it| (it.nonce, bursar_chain::Fate::ExpiredUnused)).collect();
            resolve::conclude(tx, id, &fates, head, instant(time)).map(drop)
        }
    }
}

fn block(timestamp: u64) -> Block {
    let number = timestamp / BLOCK_SECONDS;
    Block { number, hash: B256::left_padding_from(&number.to_be_bytes()), timestamp }
}
