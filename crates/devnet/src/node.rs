//! Makes blocks.

use std::io;
use std::path::Path;
use std::time::{Duration, UNIX_EPOCH};

use alloy_consensus::{Transaction as _, TxEip1559};
use alloy_eips::Encodable2718;
use alloy_primitives::{Address, Bytes, TxKind, U256, address, keccak256};
use alloy_sol_types::{SolCall, sol};

use crate::contracts;
use crate::evm::{self, BLOCK_GAS_LIMIT};
use crate::journal::Journal;
use crate::ledger::{Block, Header, Ledger, Mined, SealedBlock};
use crate::limits::{Limits, Usage};
use crate::network::{CHAIN_ID, TOKEN};
use crate::pool::Pool;
use crate::state::{Changes, View};
use crate::transaction::Transaction;

/// Holds all the ether. Nobody has its key.
const FAUCET: Address = address!("0x000000000000000000000000000000000fa0ce70");
const FUNDING_WEI: u128 = 100 * 10u128.pow(18);
/// 0.01 gwei, about what Base charges when it is quiet.
const BASE_FEE_WEI: u64 = 10_000_000;

sol! { function mint(address to, uint256 value); }

pub(crate) struct Node {
    pub(crate) ledger: Ledger,
    pub(crate) pool: Pool,
    journal: Option<Journal>,
    /// Tells a block from the one that it replaces, which may have the same parent, time and contents.
    reorgs: u64,
    pub(crate) base_fee: u64,
    pub(crate) clock_lead: Duration,
    pub(crate) finality_lag: u64,
    pub(crate) limits: Limits,
    pub(crate) usage: Usage,
    pub(crate) paused: bool,
}

impl Node {
    pub(crate) fn open(folder: Option<&Path>) -> io::Result<Self> {
        let mut ledger = Ledger::default();
        let journal = folder.map(|folder| Journal::open(folder, &mut ledger)).transpose()?;
        let mut node = Self {
            ledger,
            pool: Pool::default(),
            journal,
            reorgs: 0,
            base_fee: BASE_FEE_WEI,
            clock_lead: Duration::ZERO,
            finality_lag: 0,
            limits: Limits::default(),
            usage: Usage::default(),
            paused: false,
        };
        node.install_contracts()?;
        Ok(node)
    }

    /// The height of the newest block that the request in hand can see.
    pub(crate) fn visible_height(&self) -> u64 {
        let lag = if self.usage.requests.is_multiple_of(2) { self.limits.lag_blocks } else { 0 };
        self.ledger.head().header.number.saturating_sub(lag)
    }

    /// Seals genesis. On a chain that an earlier release began, it seals a block that brings the contracts up to date.
    fn install_contracts(&mut self) -> io::Result<()> {
        let parent = (self.ledger.len() > 0).then(|| self.ledger.head().header);
        let mut state = self.ledger.state_at(parent.map_or(0, |parent| parent.number));
        let outdated: Vec<_> = contracts::all().filter(|(address, code)| state.code(*address) != *code).collect();
        if outdated.is_empty() {
            return Ok(());
        }
        for (address, code) in outdated {
            state.set_code(address, code);
        }
        let header = match parent {
            Some(parent) => self.header_after(&parent),
            None => {
                state.set_balance(FAUCET, U256::from(u128::MAX));
                Header { timestamp: self.now(), base_fee: self.base_fee, ..Header::default() }
            }
        };
        self.seal(&parent.unwrap_or_default(), header, Vec::new(), state.changes)
    }

    /// Mines the waiting transactions that can be mined. With none, it makes a block only if `even_if_empty`.
    pub(crate) fn mine(&mut self, even_if_empty: bool) -> io::Result<()> {
        let mut ready = self.pool.ready(&self.ledger.state(), self.base_fee);
        if ready.is_empty() && even_if_empty {
            self.build_block(self.ledger.head().header, &[])?;
        }
        while !ready.is_empty() {
            let taken = self.build_block(self.ledger.head().header, &ready)?;
            for transaction in ready.drain(..taken) {
                self.pool.remove(transaction.from, transaction.body.nonce());
            }
        }
        Ok(())
    }

    /// Gives `account` ether for gas and `units` of the token, in one block.
    pub(crate) fn fund(&mut self, account: Address, units: u128) -> io::Result<()> {
        let mint = mintCall { to: account, value: U256::from(units) }.abi_encode();
        let gas = TxEip1559 { to: account.into(), value: U256::from(FUNDING_WEI), ..TxEip1559::default() };
        self.impersonate(FAUCET, [gas, message(TOKEN.into(), mint.into())])
    }

    /// Mines a block of transactions from `sender`, whose key is not needed. Nonces and fees are filled in.
    pub(crate) fn impersonate<const N: usize>(&mut self, sender: Address, messages: [TxEip1559; N]) -> io::Result<()> {
        let complete = |(message, nonce)| {
            let max_fee_per_gas = self.base_fee.into();
            let unsigned = TxEip1559 { chain_id: CHAIN_ID, nonce, gas_limit: 5_000_000, max_fee_per_gas, ..message };
            Transaction::impersonating(sender, unsigned)
        };
        let nonces = self.ledger.state().account(sender).nonce..;
        let transactions: Vec<_> = messages.into_iter().zip(nonces).map(complete).collect();
        self.build_block(self.ledger.head().header, &transactions).map(drop)
    }

    /// Seals a block that changes the state without a transaction.
    pub(crate) fn edit_state(&mut self, edit: impl FnOnce(&mut View)) -> io::Result<()> {
        let (parent, mut state) = (self.ledger.head().header, self.ledger.state());
        edit(&mut state);
        self.seal(&parent, self.header_after(&parent), Vec::new(), state.changes)
    }

    /// Replaces the newest `depth` blocks with `depth + 1` empty ones.
    pub(crate) fn reorg(&mut self, depth: u64) -> io::Result<()> {
        let fork = self.ledger.head().header.number.saturating_sub(depth);
        self.reorgs += 1;
        for height in fork..=fork + depth {
            let parent = self.ledger.block(height).expect("the fork point, or the block just made").header;
            self.build_block(parent, &[])?;
        }
        Ok(())
    }

    /// Seals a block on `parent`, and returns how many of `candidates` it handled. Invalid ones are dropped.
    fn build_block(&mut self, parent: Header, candidates: &[Transaction]) -> io::Result<usize> {
        let header = self.header_after(&parent);
        let mut state = self.ledger.state_at(parent.number);
        let (mut transactions, mut gas_left, mut taken) = (Vec::new(), BLOCK_GAS_LIMIT, 0);
        while let Some(candidate) = candidates.get(taken).filter(|it| it.body.gas_limit() <= gas_left) {
            taken += 1;
            if !candidate.is_funded(&state) {
                tracing::warn!(transaction = %candidate.hash(), "dropped a transaction that its sender cannot pay for");
                continue;
            }
            match evm::transact(&mut state, &header, candidate.environment()) {
                Ok(result) => {
                    let l1_fee_wei = candidate.l1_fee_wei(&state);
                    state.set_balance(candidate.from, state.account(candidate.from).balance - l1_fee_wei);
                    gas_left -= result.tx_gas_used();
                    transactions.push(Mined {
                        hash: candidate.hash(),
                        from: candidate.from,
                        raw: candidate.body.encoded_2718().into(),
                        succeeded: result.is_success(),
                        gas_used: result.tx_gas_used(),
                        l1_fee_wei,
                        logs: if result.is_success() { result.into_logs().into() } else { Box::default() },
                    });
                }
                Err(reason) => {
                    tracing::warn!(transaction = %candidate.hash(), %reason, "dropped an invalid transaction")
                }
            }
        }
        self.seal(&parent, header, transactions, state.changes)?;
        Ok(taken)
    }

    fn header_after(&self, parent: &Header) -> Header {
        // Blocks may share a second, so that a burst of them does not push the chain's clock into the future.
        let timestamp = self.now().max(parent.timestamp);
        Header { number: parent.number + 1, timestamp, base_fee: self.base_fee, ..Header::default() }
    }

    fn seal(&mut self, parent: &Header, header: Header, transactions: Vec<Mined>, changes: Changes) -> io::Result<()> {
        let mut hashed = [&parent.hash[..], &header.timestamp.to_be_bytes(), &self.reorgs.to_be_bytes()].concat();
        transactions.iter().for_each(|mined| hashed.extend(mined.hash));
        let block = Block { header: Header { hash: keccak256(hashed), ..header }, transactions: transactions.into() };
        let sealed = SealedBlock { block, changes };
        if let Some(journal) = &mut self.journal {
            journal.append(&sealed)?;
        }
        self.ledger.push(sealed);
        Ok(())
    }

    fn now(&self) -> u64 {
        (UNIX_EPOCH.elapsed().unwrap_or_default() + self.clock_lead).as_secs()
    }
}

pub(crate) fn message(to: TxKind, input: Bytes) -> TxEip1559 {
    TxEip1559 { to, input, ..TxEip1559::default() }
}
