//! Everything that left a wallet, a range of blocks at a time.

use std::collections::BTreeSet;

use alloy_primitives::{Address, B256};
use alloy_sol_types::SolEvent;

use crate::instrument::READERS;
use crate::token::Transfer;
use crate::{Block, Chain, ChainError, Log, Transaction};

/// How far a scan steps back when its cursor's block has been reorganised away.
const REWIND_BLOCKS: u64 = 256;

/// The last block that has been scanned.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cursor {
    /// Its height.
    pub number: u64,
    /// Its hash, by which the next scan notices a reorganisation.
    pub hash: B256,
}

/// The result of scanning one range of blocks.
#[derive(Debug)]
pub struct Scan {
    /// What left, oldest first. After a reorganisation, outflows that were reported before may come again.
    pub outflows: Vec<Outflow>,
    /// Where to go on from. The scan has caught up once this is at the head.
    pub cursor: Cursor,
}

/// A transfer out of the wallet, or a cancellation by it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Outflow {
    /// The transaction that it happened in.
    pub transaction: B256,
    /// The block that it happened in.
    pub block: Block,
    /// Its place among the block's logs.
    pub log_index: u64,
    /// What happened.
    pub movement: Movement,
}

/// What an outflow did.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Movement {
    /// Tokens left.
    Transfer {
        /// Who received them.
        to: Address,
        /// How many, in the token's units.
        value: u128,
        /// The nonce of the authorization that moved them, if one did.
        nonce: Option<B256>,
    },
    /// An authorization was cancelled.
    Cancellation {
        /// Its nonce.
        nonce: B256,
    },
}

impl From<Block> for Cursor {
    fn from(block: Block) -> Self {
        Self { number: block.number, hash: block.hash }
    }
}

impl Chain {
    /// What left `wallet` in the blocks after the cursor: up to `head`, or as many as the provider serves at once.
    pub async fn scan(&self, token: Address, wallet: Address, after: Cursor, head: &Block) -> Result<Scan, ChainError> {
        if after.number >= head.number {
            return Ok(Scan { outflows: Vec::new(), cursor: after });
        }
        let events = READERS.iter().flat_map(|reader| reader.wallet_events());
        let topics =
            [[&Transfer::SIGNATURE_HASH].into_iter().chain(events).copied().collect(), vec![wallet.into_word()]];
        let (logs, last) = self.logs(token, &topics, after.number + 1, head.number).await?;

        let blocks = self.canonical_blocks(logs.iter().map(|log| log.block_number).collect()).await?;
        if self.block(after.number).await?.hash != after.hash {
            let cursor = self.block(after.number.saturating_sub(REWIND_BLOCKS)).await?.into();
            return Ok(Scan { outflows: Vec::new(), cursor });
        }

        // A transfer whose logs name no nonce may have one in its calldata.
        let with_previous = || logs.iter().enumerate().map(|(position, log)| (log, logs[..position].last()));
        let lacks_nonce = |(log, previous): &(&Log, _)| {
            matches!(movement(log, *previous, None), Some(Movement::Transfer { nonce: None, .. }))
        };
        let without_nonce: BTreeSet<_> =
            with_previous().filter(lacks_nonce).map(|(log, _)| log.transaction_hash).collect();
        let transactions = self.transactions(&without_nonce).await?;

        let mut outflows = Vec::new();
        for (log, previous) in with_previous() {
            let transaction = transactions.get(&log.transaction_hash);
            let is_complete = transaction.is_some() || !without_nonce.contains(&log.transaction_hash);
            let block = blocks.get(&log.block_hash).filter(|_| is_complete);
            let block = *block.ok_or(ChainError::OutOfStep(log.block_number))?;
            if let Some(movement) = movement(log, previous, transaction) {
                outflows.push(Outflow { transaction: log.transaction_hash, block, log_index: log.log_index, movement });
            }
        }
        Ok(Scan { outflows, cursor: last.into() })
    }
}

fn movement(log: &Log, previous: Option<&Log>, transaction: Option<&Transaction>) -> Option<Movement> {
    if let Some(nonce) = READERS.iter().find_map(|reader| reader.cancelled_nonce(log)) {
        return Some(Movement::Cancellation { nonce });
    }
    let Transfer { to, value, .. } = log.decode()?;
    let nonce = READERS.iter().find_map(|reader| reader.nonce_of(log, previous, transaction));
    // Any stranger can make a token log a transfer of nothing out of any wallet.
    (nonce.is_some() || !value.is_zero()).then(|| Movement::Transfer { to, value: value.saturating_to(), nonce })
}
