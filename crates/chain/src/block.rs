//! Blocks: the head at a finality, and the block at a height or a time.

use std::collections::{BTreeMap, BTreeSet};

use alloy_primitives::{B256, U64};
use serde::{Deserialize, Deserializer};
use serde_json::json;

use crate::{Chain, ChainError, RpcCall};

/// How far back the first of the blocks is that show a chain's rate.
const FIRST_STRIDE: u64 = 128;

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

/// The last block that has been read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cursor {
    /// Its height.
    pub number: u64,
    /// Its hash, by which a reorganisation is noticed.
    pub hash: B256,
}

impl From<Block> for Cursor {
    fn from(block: Block) -> Self {
        Self { number: block.number, hash: block.hash }
    }
}

impl Chain {
    /// The newest block of the configured finality.
    pub async fn head(&self) -> Result<Block, ChainError> {
        loop {
            let head: Option<Block> =
                self.ask(RpcCall::new("eth_getBlockByNumber", json!([self.finality, false]))).await?;
            let head = head.ok_or(ChainError::NoHead(self.finality))?;
            if !self.providers.should_pass_over(self.finality, head.number) {
                return Ok(head);
            }
        }
    }

    /// The block at a height that the chain is known to have reached.
    pub async fn block(&self, number: u64) -> Result<Block, ChainError> {
        let block = self.ask::<Option<Block>>(block_by_number(number)).await?;
        block.filter(|block| block.number == number).ok_or(ChainError::OutOfStep(number))
    }

    /// The newest block up to `head` that is older than `timestamp`, or else the first block of all.
    pub async fn block_before(&self, timestamp: u64, head: &Block) -> Result<Block, ChainError> {
        // Blocks come at a steady rate on most chains, so each guess is made from the times of two known blocks.
        let (mut older, mut newer) = (*head, *head);
        while older.timestamp >= timestamp && older.number > 0 {
            let blocks = head.number - older.number;
            let stride = match head.timestamp.checked_sub(older.timestamp).filter(|seconds| *seconds > 0) {
                Some(seconds) => scale(blocks, older.timestamp + 2 - timestamp, seconds).max(blocks / 4 + 1),
                None => blocks.saturating_mul(4).max(FIRST_STRIDE),
            };
            (newer, older) = (older, self.block(older.number.saturating_sub(stride)).await?);
        }
        for step in 1.. {
            if older.timestamp >= timestamp || older.number + 1 >= newer.number {
                break;
            }
            let (blocks, seconds) = (newer.number - older.number, newer.timestamp - older.timestamp);
            let guess = scale(blocks, 2 * (timestamp - older.timestamp) - 1, 2 * seconds);
            // Halving now and then bounds the search on a chain whose rate is not steady.
            let offset = if step % 4 == 0 { blocks / 2 } else { guess.clamp(1, blocks - 1) };
            match self.block(older.number + offset).await? {
                block if block.timestamp < timestamp => older = block,
                block => newer = block,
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
    RpcCall::new("eth_getBlockByNumber", json!([U64::from(number), false])).of_known_block()
}

/// `value × part ÷ whole`, rounded down.
pub(crate) fn scale(value: u64, part: u64, whole: u64) -> u64 {
    u64::try_from(u128::from(value) * u128::from(part) / u128::from(whole)).unwrap_or(u64::MAX)
}

pub(crate) fn quantity<'de, D: Deserializer<'de>>(deserializer: D) -> Result<u64, D::Error> {
    U64::deserialize(deserializer).map(|quantity| quantity.to())
}
