//! A wallet, and the range of blocks that evidence covers for it.

use alloy_primitives::Address;
use bursar_money::Network;
use bursar_receipt::Payment;
use serde::{Deserialize, Serialize};

/// One token in one account.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Wallet {
    /// The chain.
    pub network: Network,
    /// The token's contract.
    pub asset: Address,
    /// The account.
    pub payer: Address,
}

/// A wallet and a range of blocks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct WalletBlocks {
    /// The wallet.
    #[serde(flatten)]
    pub wallet: Wallet,
    /// `None` while its chain has never been read.
    pub blocks: Option<Blocks>,
}

/// The blocks after one height, up to and including another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Blocks {
    /// The block before the first.
    pub after: u64,
    /// The last block.
    pub through: u64,
}

impl Blocks {
    /// Whether the block at `height` is one of them.
    pub fn contains(self, height: u64) -> bool {
        self.after < height && height <= self.through
    }
}

impl From<&Payment> for Wallet {
    fn from(payment: &Payment) -> Self {
        Self { network: payment.network, asset: payment.asset, payer: payment.payer }
    }
}
