//! Transactions, their receipts and their logs.

use std::collections::{BTreeMap, BTreeSet};

use alloy_primitives::{Address, B256, Bytes, U64, U256};
use alloy_sol_types::SolEvent;
use bursar_scheme::Obligation;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::block::quantity;
use crate::token::Transfer;
use crate::{Block, Chain, ChainError, GasCost, RpcAnswer, RpcCall};

/// An event that a contract emitted.
#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Log {
    /// The contract that emitted it.
    pub address: Address,
    pub(crate) topics: Vec<B256>,
    pub(crate) data: Bytes,
    #[serde(deserialize_with = "quantity")]
    pub(crate) block_number: u64,
    pub(crate) block_hash: B256,
    /// Newer nodes give it, which saves a call for the block.
    block_timestamp: Option<U64>,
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
    /// Its sender, who paid for the gas.
    pub from: Option<Address>,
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
    /// What its sender paid.
    #[serde(flatten)]
    pub cost: GasCost,
}

/// A transaction's destination and calldata.
#[derive(Clone, Debug, Deserialize)]
pub(crate) struct Transaction {
    pub hash: B256,
    pub to: Option<Address>,
    pub input: Bytes,
}

#[derive(Deserialize)]
struct BlockBody<T> {
    hash: B256,
    transactions: Vec<T>,
}

impl Log {
    pub(crate) fn position(&self) -> (u64, u64) {
        (self.block_number, self.log_index)
    }

    /// Its block, if the node gave the time.
    pub(crate) fn block(&self) -> Option<Block> {
        let timestamp = self.block_timestamp.filter(|time| !time.is_zero())?.to();
        Some(Block { number: self.block_number, hash: self.block_hash, timestamp })
    }

    /// The same log, with the time of the block that it is in.
    pub(crate) fn dated(self, block: &Block) -> Self {
        Self { block_timestamp: Some(U64::from(block.timestamp)), ..self }
    }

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
        self.batch(&Vec::from_iter(transactions.iter().map(receipt_by_hash))).await?.into_iter().map(mined).collect()
    }

    /// The receipts that the node gives. Anyone may have named these transactions, so one that it refuses is left out.
    pub async fn receipts_if_served(&self, transactions: &[B256]) -> Result<Vec<TransactionReceipt>, ChainError> {
        let answers = match self.batch(&Vec::from_iter(transactions.iter().map(receipt_by_hash))).await {
            // One that is too large even alone fails the whole batch.
            Err(ChainError::TooLarge) => {
                let mut answers = Vec::new();
                for transaction in transactions {
                    match self.batch(&[receipt_by_hash(transaction)]).await {
                        Err(ChainError::TooLarge) => {}
                        answer => answers.extend(answer?),
                    }
                }
                answers
            }
            answers => answers?,
        };
        Ok(answers.into_iter().filter_map(|answer| mined(answer).ok()?).collect())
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

    /// Fetches the transactions that wrote these logs. Several of one block cost one call.
    pub(crate) async fn transactions_of<'a>(
        &self,
        logs: impl Iterator<Item = &'a Log>,
    ) -> Result<BTreeMap<B256, Transaction>, ChainError> {
        let mut by_block = BTreeMap::<u64, BTreeSet<B256>>::new();
        for log in logs {
            by_block.entry(log.block_number).or_default().insert(log.transaction_hash);
        }
        let call = |(number, hashes): (&u64, &BTreeSet<B256>)| match hashes.first().filter(|_| hashes.len() == 1) {
            Some(hash) => RpcCall::new("eth_getTransactionByHash", json!([hash])).of_known_block(),
            None => block_body(*number, true),
        };
        let answers = self.batch(&Vec::from_iter(by_block.iter().map(call))).await?;
        let mut found = BTreeMap::new();
        for ((number, hashes), answer) in by_block.iter().zip(answers) {
            let given = match hashes.len() {
                1 => Vec::from_iter(answer.read::<Option<Transaction>>()?),
                _ => answer.read::<Option<BlockBody<Transaction>>>()?.map_or(Vec::new(), |it| it.transactions),
            };
            found.extend(given.into_iter().filter(|it| hashes.contains(&it.hash)).map(|it| (it.hash, it)));
            if !hashes.iter().all(|hash| found.contains_key(hash)) {
                return Err(ChainError::OutOfStep(*number));
            }
        }
        Ok(found)
    }

    /// The receipts of all of a block's transactions.
    pub(crate) async fn block_receipts(&self, block: &Block) -> Result<Vec<TransactionReceipt>, ChainError> {
        let call = RpcCall::new("eth_getBlockReceipts", json!([U64::from(block.number)]));
        let is_of_block = |receipt: &TransactionReceipt| receipt.block_hash == block.hash;
        // An empty list does not show which fork it is from, or that the node has kept the block's receipts.
        if let Ok(Some(receipts)) = self.ask::<Option<Vec<TransactionReceipt>>>(call).await
            && !receipts.is_empty()
            && receipts.iter().all(is_of_block)
        {
            return Ok(receipts);
        }
        let out_of_step = || ChainError::OutOfStep(block.number);
        let body = self.ask::<Option<BlockBody<B256>>>(block_body(block.number, false)).await?;
        let hashes = body.filter(|body| body.hash == block.hash).ok_or_else(out_of_step)?.transactions;
        let calls = hashes.iter().map(|hash| receipt_by_hash(hash).of_known_block());
        let receipts = self.ask_each::<Option<TransactionReceipt>>(calls.collect()).await?;
        receipts.into_iter().map(|receipt| receipt.filter(is_of_block).ok_or_else(out_of_step)).collect()
    }
}

fn block_body(number: u64, has_whole_transactions: bool) -> RpcCall {
    RpcCall::new("eth_getBlockByNumber", json!([U64::from(number), has_whole_transactions])).of_known_block()
}

fn receipt_by_hash(transaction: &B256) -> RpcCall {
    RpcCall::new("eth_getTransactionReceipt", json!([transaction]))
}

/// Some sequencers answer for a transaction that they have only promised, with zeros for the block's hash.
fn mined(answer: RpcAnswer) -> Result<Option<TransactionReceipt>, ChainError> {
    let receipt: Value = answer.read()?;
    let is_mined = !receipt["blockHash"].is_null() && receipt["blockHash"] != json!(B256::ZERO);
    is_mined.then(|| serde_json::from_value(receipt)).transpose().map_err(|it| ChainError::Malformed(it.to_string()))
}
