//! Blocks: the head at a finality, and the block at a height or a time.

use std::collections::{BTreeMap, BTreeSet};

use alloy_primitives::{B256, U64};
use serde::{Deserialize, Deserializer};
use serde_json::json;

use crate::{Chain, ChainError, RpcCall};

/// A block's height, hash and time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
pub struct Block {
    /// Its height.
    #[serde(deserialize_with = "quantity")]
    pub number: u64,
    /// Its hash.
    pub hash: B256,
    /// Seconds since the Unix epoch, by the chain's clock.
    #[serde(deserialize_with = "quantity")]
    pub timestamp: u64,
}

impl Chain {
    /// The newest block of the configured finality.
    pub async fn head(&self) -> Result<Block, ChainError> {
        let head: Option<Block> = self.ask(RpcCall::new("eth_getBlockByNumber", json!([self.finality, false]))).await?;
        head.ok_or(ChainError::NoHead(self.finality))
    }

    /// The block at a height that the chain is known to have reached.
    pub async fn block(&self, number: u64) -> Result<Block, ChainError> {
        self.ask::<Option<Block>>(block_by_number(number)).await?.ok_or(ChainError::OutOfStep(number))
    }

    /// The newest block up to `head` that is older than `timestamp`, or else the first block of all.
    pub async fn block_before(&self, timestamp: u64, head: &Block) -> Result<Block, ChainError> {
        // The time is usually recent, and old blocks may be pruned. So step backwards first, and then bisect.
        let (mut older, mut newer, mut stride) = (*head, *head, 16);
        while older.timestamp >= timestamp && older.number > 0 {
            newer = older;
            older = self.block(older.number.saturating_sub(stride)).await?;
            stride = stride.saturating_mul(4);
        }
        while older.timestamp < timestamp && older.number + 1 < newer.number {
            match self.block(older.number.midpoint(newer.number)).await? {
                middle if middle.timestamp < timestamp => older = middle,
                middle => newer = middle,
            }
        }
        Ok(older)
    }

    /// The node's blocks at these heights, keyed by hash. A hash that is absent is not known to be canonical.
    pub(crate) async fn canonical_blocks(&self, numbers: BTreeSet<u64>) -> Result<BTreeMap<B256, Block>, ChainError> {
        let blocks = self.ask_each::<Option<Block>>(numbers.into_iter().map(block_by_number).collect()).await?;
        Ok(blocks.into_iter().flatten().map(|block| (block.hash, block)).collect())
    }
}

pub(crate) fn block_by_number(number: u64) -> RpcCall {
    RpcCall::new("eth_getBlockByNumber", json!([U64::from(number), false]))
}

pub(crate) fn quantity<'de, D: Deserializer<'de>>(deserializer: D) -> Result<u64, D::Error> {
    U64::deserialize(deserializer).map(|quantity| quantity.to())
}
