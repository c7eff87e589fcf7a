//! Logs, receipts and transactions, read within the provider's limits on ranges and results.

use std::collections::{BTreeMap, BTreeSet};

use alloy_primitives::{Address, B256, Bytes, U64, U256};
use alloy_sol_types::SolEvent;
use bursar_scheme::Obligation;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::block::{block_by_number, quantity};
use crate::token::Transfer;
use crate::{Block, Chain, ChainError, RpcCall};

/// An event that a contract emitted.
#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Log {
    pub(crate) address: Address,
    pub(crate) topics: Vec<B256>,
    pub(crate) data: Bytes,
    #[serde(deserialize_with = "quantity")]
    pub(crate) block_number: u64,
    pub(crate) block_hash: B256,
    /// The transaction that wrote it.
    pub transaction_hash: B256,
    #[serde(deserialize_with = "quantity")]
    pub(crate) log_index: u64,
}

/// What a mined transaction did.
#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct TransactionReceipt {
    /// The transaction.
    pub transaction_hash: B256,
    /// The height of its block.
    #[serde(deserialize_with = "quantity")]
    pub block_number: u64,
    /// The hash of its block.
    pub block_hash: B256,
    /// 1 if it succeeded, 0 if it reverted.
    #[serde(deserialize_with = "quantity")]
    pub status: u64,
    /// Its events, in order.
    pub logs: Vec<Log>,
}

/// A transaction's destination and calldata.
#[derive(Clone, Debug, Deserialize)]
pub(crate) struct Transaction {
    pub hash: B256,
    pub to: Option<Address>,
    pub input: Bytes,
}

impl Log {
    /// This log as an `E`, if it is one.
    pub fn decode<E: SolEvent>(&self) -> Option<E> {
        E::decode_raw_log(&self.topics, &self.data).ok()
    }
}

impl TransactionReceipt {
    /// Whether it succeeded and moved `units` from the obligation's payer to its payee.
    ///
    /// This does not check the nonce, so only the caller that built the transaction may take it as proof of payment.
    pub fn transfers(&self, obligation: &Obligation, units: u128) -> bool {
        let is_match = |Transfer { from, to, value }| {
            (from, to, value) == (obligation.payer, obligation.pay_to, U256::from(units))
        };
        self.status == 1
            && self.logs.iter().any(|log| log.address == obligation.asset && log.decode().is_some_and(is_match))
    }
}

impl Chain {
    /// Each transaction's receipt, if the node has one. Its block need not be final.
    pub async fn receipts(&self, transactions: &[B256]) -> Result<Vec<Option<TransactionReceipt>>, ChainError> {
        let calls = transactions.iter().map(|hash| RpcCall::new("eth_getTransactionReceipt", json!([hash])));
        // Base answers for a transaction that its sequencer has only promised, with zeros for the block's hash.
        let is_mined = |receipt: &Value| !receipt["blockHash"].is_null() && receipt["blockHash"] != json!(B256::ZERO);
        let read = |receipt: Value| is_mined(&receipt).then(|| serde_json::from_value(receipt)).transpose();
        let receipts = self.ask_each(calls.collect()).await?.into_iter().map(read);
        receipts.collect::<Result<_, _>>().map_err(|error| ChainError::Malformed(error.to_string()))
    }

    /// Fetches these transactions, leaving out any that the node lacks.
    pub(crate) async fn transactions(
        &self,
        hashes: &BTreeSet<B256>,
    ) -> Result<BTreeMap<B256, Transaction>, ChainError> {
        let calls = hashes.iter().map(|hash| RpcCall::new("eth_getTransactionByHash", json!([hash])));
        let found = self.ask_each::<Option<Transaction>>(calls.collect()).await?;
        Ok(found.into_iter().flatten().map(|transaction| (transaction.hash, transaction)).collect())
    }

    /// The matching logs of as many blocks of `from..=to` as the provider serves at once, and the last such block.
    /// A topic with no choices matches anything.
    pub(crate) async fn logs(
        &self,
        contract: Address,
        topics: &[Vec<B256>],
        from: u64,
        to: u64,
    ) -> Result<(Vec<Log>, Block), ChainError> {
        let range = &self.provider.log_range;
        let topics: Vec<_> = topics.iter().map(|any_of| (!any_of.is_empty()).then_some(any_of)).collect();
        loop {
            let size = range.get().min(to - from + 1);
            let last = from + size - 1;
            let filter = json!({"address": contract, "topics": topics, "fromBlock": U64::from(from), "toBlock": U64::from(last)});
            // A lagging node answers "no logs" for blocks that it lacks. To detect that, ask for the last block in the
            // same batch, which normally reaches the same backend.
            let logs =
                match self.batch_array([block_by_number(last), RpcCall::new("eth_getLogs", json!([filter]))]).await {
                    Ok([block, logs]) => {
                        let block = block.read::<Option<Block>>()?.ok_or(ChainError::OutOfStep(last))?;
                        logs.read::<Vec<Log>>().map(|logs| (logs, block))
                    }
                    Err(error) => Err(error),
                };
            match logs {
                Ok((mut logs, block)) => {
                    range.served(size);
                    logs.retain(|log| log.address == contract);
                    logs.sort_by_key(|log| (log.block_number, log.log_index));
                    return Ok((logs, block));
                }
                Err(ChainError::Rejected(_) | ChainError::TooLarge) if size > 1 => range.refused(size),
                // Not tried again here, since the provider may simply be down and each try is long.
                Err(ChainError::TimedOut) => {
                    range.refused(size);
                    return Err(ChainError::TimedOut);
                }
                Err(error) => return Err(error),
            }
        }
    }
}
