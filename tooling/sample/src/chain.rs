//! The made-up chain: what a wallet's history would show, handed to the ledger as reconciliation would.

use alloy_primitives::{Address, B256};
use bursar_audit::Wallet;
use bursar_authority::seeding::SeedBlocks;
use bursar_chain::{Block, Inflow, Movement, Outflow};
use bursar_host::Entropy;

use crate::company::TREASURY;

const BLOCK_SECONDS: u64 = 2;

/// A wallet's balance, and the logs that the ledger has yet to read.
pub struct WalletHistory {
    pub balance_units: u128,
    wallet: Wallet,
    entropy: Entropy,
    outflows: Vec<Outflow>,
    inflows: Vec<Inflow>,
}

impl WalletHistory {
    pub fn new(wallet: Wallet, balance_units: u128, entropy: Entropy) -> Self {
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

    /// Hands over the logs up to `time`.
    pub fn take_blocks(&mut self, time: u64) -> SeedBlocks {
        let (outflows, inflows) = (std::mem::take(&mut self.outflows), std::mem::take(&mut self.inflows));
        SeedBlocks { wallet: self.wallet, head: block(time), outflows, inflows, balance_units: self.balance_units }
    }
}

fn block(timestamp: u64) -> Block {
    let number = timestamp / BLOCK_SECONDS;
    Block { number, hash: B256::left_padding_from(&number.to_be_bytes()), timestamp }
}
