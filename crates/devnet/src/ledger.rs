//! The canonical chain: its blocks, their transactions, and the state after each.

use std::collections::HashMap;

use alloy_primitives::{Address, B256, Bytes, Log, U256};
use serde::{Deserialize, Serialize};

use crate::state::{Changes, State, View};

#[derive(Default)]
pub(crate) struct Ledger {
    blocks: Vec<Block>,
    heights: HashMap<B256, u64>,
    /// Each transaction's height, and its position in that block.
    positions: HashMap<B256, (u64, usize)>,
    state: State,
}

#[derive(Deserialize, Serialize)]
pub(crate) struct Block {
    pub(crate) header: Header,
    pub(crate) transactions: Box<[Mined]>,
}

#[derive(Clone, Copy, Default, Deserialize, Serialize)]
pub(crate) struct Header {
    pub(crate) number: u64,
    pub(crate) hash: B256,
    pub(crate) timestamp: u64,
    pub(crate) base_fee: u64,
}

/// A transaction and what it did.
#[derive(Deserialize, Serialize)]
pub(crate) struct Mined {
    pub(crate) hash: B256,
    pub(crate) from: Address,
    pub(crate) raw: Bytes,
    pub(crate) succeeded: bool,
    pub(crate) gas_used: u64,
    #[serde(default, skip_serializing_if = "U256::is_zero")]
    pub(crate) l1_fee_wei: U256,
    pub(crate) logs: Box<[Log]>,
}

/// A block with its effects: all that is needed to add it without running it again.
#[derive(Deserialize, Serialize)]
pub(crate) struct SealedBlock {
    pub(crate) block: Block,
    pub(crate) changes: Changes,
}

impl Ledger {
    /// Makes the block the head. One at a height that is already taken replaces every block from there on.
    pub(crate) fn push(&mut self, SealedBlock { block, changes }: SealedBlock) {
        let height = block.header.number;
        if height < self.len() {
            self.blocks.truncate(height as usize);
            self.heights.retain(|_, at| *at < height);
            self.positions.retain(|_, (at, _)| *at < height);
            self.state.forget_from(height);
        }
        self.heights.insert(block.header.hash, height);
        self.positions
            .extend(block.transactions.iter().enumerate().map(|(index, mined)| (mined.hash, (height, index))));
        self.state.apply(height, changes);
        self.blocks.push(block);
    }

    pub(crate) fn len(&self) -> u64 {
        self.blocks.len() as u64
    }

    pub(crate) fn head(&self) -> &Block {
        self.blocks.last().expect("a node starts by sealing genesis")
    }

    pub(crate) fn block(&self, height: u64) -> Option<&Block> {
        self.blocks.get(usize::try_from(height).ok()?)
    }

    pub(crate) fn block_with_hash(&self, hash: B256) -> Option<&Block> {
        self.block(*self.heights.get(&hash)?)
    }

    pub(crate) fn position_of(&self, transaction: B256) -> Option<(&Block, usize)> {
        let (height, index) = *self.positions.get(&transaction)?;
        Some((self.block(height)?, index))
    }

    pub(crate) fn state_at(&self, height: u64) -> View<'_> {
        self.state.at(height)
    }

    pub(crate) fn state(&self) -> View<'_> {
        self.state_at(self.head().header.number)
    }
}

impl Block {
    /// Every log with its transaction's position, in the order that gives each its `logIndex`.
    pub(crate) fn logs(&self) -> impl Iterator<Item = (usize, &Log)> {
        self.transactions.iter().enumerate().flat_map(|(index, mined)| mined.logs.iter().map(move |log| (index, log)))
    }
}
