//! What left a wallet and what came into it, as the token's logs show.

use std::collections::{BTreeMap, BTreeSet};

use alloy_primitives::{Address, B256};
use alloy_sol_types::SolEvent;

use crate::instrument::READERS;
use crate::logs::LogFilter;
use crate::token::Transfer;
use crate::{Block, Chain, ChainError, Log, TokenAccount, Transaction};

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

/// A transfer into the wallet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Inflow {
    /// The transaction that it happened in.
    pub transaction: B256,
    /// The block that it happened in.
    pub block: Block,
    /// Its place among the block's logs.
    pub log_index: u64,
    /// Who sent the tokens.
    pub from: Address,
    /// How many, in the token's units. Never zero.
    pub value: u128,
}

/// The flows of one wallet that have been found so far, by block and log index.
pub(crate) struct Flows {
    account: TokenAccount,
    pub outflows: BTreeMap<(u64, u64), Outflow>,
    pub inflows: BTreeMap<(u64, u64), Inflow>,
}

impl TokenAccount {
    pub(crate) fn outflow_filter(self) -> LogFilter {
        let events = READERS.iter().flat_map(|reader| reader.wallet_events()).chain([&Transfer::SIGNATURE_HASH]);
        LogFilter { contract: self.token, topics: vec![events.copied().collect(), vec![self.owner.into_word()]] }
    }

    pub(crate) fn inflow_filter(self) -> LogFilter {
        let topics = vec![vec![Transfer::SIGNATURE_HASH], Vec::new(), vec![self.owner.into_word()]];
        LogFilter { contract: self.token, topics }
    }
}

impl Movement {
    /// The nonce that it used or cancelled.
    pub fn nonce(self) -> Option<B256> {
        match self {
            Self::Transfer { nonce, .. } => nonce,
            Self::Cancellation { nonce } => Some(nonce),
        }
    }

    fn units(self) -> u128 {
        match self {
            Self::Transfer { value, .. } => value,
            Self::Cancellation { .. } => 0,
        }
    }
}

impl Flows {
    pub(crate) fn new(account: TokenAccount) -> Self {
        Self { account, outflows: BTreeMap::new(), inflows: BTreeMap::new() }
    }

    /// What came in less what left, up to and including a block.
    pub(crate) fn net_through(&self, number: u64) -> i128 {
        let last = (number, u64::MAX);
        let gains = self.inflows.range(..=last).map(|(_, it)| signed(it.value));
        let losses = self.outflows.range(..=last).map(|(_, it)| -signed(it.movement.units()));
        gains.chain(losses).fold(0, i128::saturating_add)
    }

    pub(crate) fn nonces(&self) -> BTreeSet<B256> {
        self.outflows.values().filter_map(|it| it.movement.nonce()).collect()
    }

    pub(crate) fn keep_blocks(&mut self, is_kept: impl Fn(u64) -> bool) {
        self.outflows.retain(|(number, _), _| is_kept(*number));
        self.inflows.retain(|(number, _), _| is_kept(*number));
    }

    /// Adds the wallet's flows among `logs`.
    pub(crate) async fn add(&mut self, chain: &Chain, mut logs: Vec<Log>) -> Result<(), ChainError> {
        logs.sort_by_key(Log::position);
        logs.dedup_by_key(|log| log.position());
        let (leaving, arriving) = (self.account.outflow_filter(), self.account.inflow_filter());
        let leaving: Vec<_> =
            logs.iter().filter(|log| leaving.matches(log) && !self.outflows.contains_key(&log.position())).collect();
        let arriving: Vec<_> = logs.iter().filter(|log| arriving.matches(log)).collect();

        let undated = leaving.iter().chain(&arriving).filter(|log| log.block().is_none());
        let blocks = chain.canonical_blocks(undated.map(|log| log.block_number).collect()).await?;
        let block_of = |log: &Log| {
            log.block().or_else(|| blocks.get(&log.block_hash).copied()).ok_or(ChainError::OutOfStep(log.block_number))
        };

        // A transfer whose logs name no nonce may have one in its calldata.
        let with_previous = || leaving.iter().enumerate().map(|(at, log)| (*log, leaving[..at].last().copied()));
        let lacks_nonce = |log, previous| movement(log, previous, None).is_some_and(|it| it.nonce().is_none());
        let without_nonce = with_previous().filter(|(log, previous)| lacks_nonce(log, *previous));
        let transactions = chain.transactions_of(without_nonce.map(|(log, _)| log)).await?;

        for (log, previous) in with_previous() {
            let (transaction, log_index) = (log.transaction_hash, log.log_index);
            if let Some(movement) = movement(log, previous, transactions.get(&transaction)) {
                self.outflows
                    .insert(log.position(), Outflow { transaction, block: block_of(log)?, log_index, movement });
            }
        }
        for log in arriving {
            let Some(Transfer { from, value, .. }) = log.decode().filter(|it: &Transfer| !it.value.is_zero()) else {
                continue;
            };
            let (transaction, log_index, value) = (log.transaction_hash, log.log_index, value.saturating_to());
            self.inflows.insert(log.position(), Inflow { transaction, block: block_of(log)?, log_index, from, value });
        }
        Ok(())
    }
}

pub(crate) fn signed(units: u128) -> i128 {
    i128::try_from(units).unwrap_or(i128::MAX)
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
