//! Blocks, transactions, receipts and logs in JSON-RPC's shapes.

use alloy_consensus::{Transaction as _, TxEnvelope};
use alloy_eips::{Decodable2718, Typed2718};
use alloy_primitives::{Address, B64, B256, Bloom, Log, U64, U128};
use serde_json::{Value, json};

use crate::{
    evm::BLOCK_GAS_LIMIT,
    ledger::{Block, Ledger, Mined},
    transaction::Transaction,
};

/// The devnet builds no tries, so the roots that clients expect to find are zero.
pub(super) fn block(ledger: &Ledger, block: &Block, whole_transactions: bool) -> Value {
    let header = &block.header;
    let parent = header.number.checked_sub(1).and_then(|height| ledger.block(height));
    let transaction =
        |(index, it): (usize, &Mined)| if whole_transactions { mined(block, index) } else { json!(it.hash) };
    json!({
        "number": U64::from(header.number),
        "hash": header.hash,
        "parentHash": parent.map_or(B256::ZERO, |parent| parent.header.hash),
        "timestamp": U64::from(header.timestamp),
        "baseFeePerGas": U64::from(header.base_fee),
        "gasLimit": U64::from(BLOCK_GAS_LIMIT),
        "gasUsed": gas_used(&block.transactions),
        "transactions": block.transactions.iter().enumerate().map(transaction).collect::<Value>(),
        "logsBloom": bloom(&block.transactions),
        "miner": Address::ZERO, "difficulty": "0x0", "nonce": B64::ZERO, "mixHash": B256::ZERO, "extraData": "0x",
        "stateRoot": B256::ZERO, "transactionsRoot": B256::ZERO, "receiptsRoot": B256::ZERO,
        "sha3Uncles": B256::ZERO, "uncles": [],
    })
}

pub(super) fn transaction(transaction: &Transaction) -> Value {
    let (body, signature) = (&transaction.body, transaction.body.signature());
    let parity = U64::from(signature.v());
    let eip155 = |chain_id: u64| U64::from(chain_id * 2 + 35) + parity;
    json!({
        "hash": transaction.hash(),
        "type": U64::from(body.ty()),
        "chainId": body.chain_id().map(U64::from),
        "from": transaction.from,
        "to": body.to(),
        "nonce": U64::from(body.nonce()),
        "value": body.value(),
        "input": body.input(),
        "gas": U64::from(body.gas_limit()),
        "gasPrice": U128::from(body.max_fee_per_gas()),
        "maxFeePerGas": U128::from(body.max_fee_per_gas()),
        "maxPriorityFeePerGas": U128::from(body.priority_fee_or_price()),
        "v": body.chain_id().filter(|_| body.is_legacy()).map_or(parity, eip155), "r": signature.r(), "s": signature.s(),
        "blockNumber": null, "blockHash": null, "transactionIndex": null,
    })
}

pub(super) fn mined(block: &Block, index: usize) -> Value {
    with_position(transaction(&decode(&block.transactions[index])), block, index)
}

pub(super) fn receipt(block: &Block, index: usize) -> Value {
    let mined = &block.transactions[index];
    let body = decode(mined).body;
    let own_logs = block.logs().enumerate().filter(|(_, (owner, _))| *owner == index);
    let mut receipt = json!({
        "transactionHash": mined.hash,
        "type": U64::from(body.ty()),
        "status": U64::from(mined.succeeded),
        "from": mined.from,
        "to": body.to(),
        "contractAddress": body.is_create().then(|| mined.from.create(body.nonce())),
        "gasUsed": U64::from(mined.gas_used),
        "cumulativeGasUsed": gas_used(&block.transactions[..=index]),
        "effectiveGasPrice": U128::from(body.effective_gas_price(Some(block.header.base_fee))),
        "logsBloom": bloom(&block.transactions[index..=index]),
    });
    if !mined.l1_fee_wei.is_zero() {
        receipt["l1Fee"] = json!(mined.l1_fee_wei);
    }
    receipt["logs"] = own_logs.map(|(log_index, (_, it))| log(block, index, log_index, it)).collect();
    with_position(receipt, block, index)
}

pub(super) fn log(block: &Block, index: usize, log_index: usize, log: &Log) -> Value {
    let log = json!({
        "address": log.address,
        "topics": log.topics(),
        "data": log.data.data,
        "logIndex": U64::from(log_index),
        "transactionHash": block.transactions[index].hash,
        "blockTimestamp": U64::from(block.header.timestamp),
        "removed": false,
    });
    with_position(log, block, index)
}

fn with_position(mut object: Value, block: &Block, index: usize) -> Value {
    object["blockNumber"] = json!(U64::from(block.header.number));
    object["blockHash"] = json!(block.header.hash);
    object["transactionIndex"] = json!(U64::from(index));
    object
}

fn decode(mined: &Mined) -> Transaction {
    let body = TxEnvelope::decode_2718_exact(&mined.raw).expect("the node encoded it");
    Transaction { from: mined.from, body }
}

fn gas_used(transactions: &[Mined]) -> U64 {
    U64::from(transactions.iter().map(|mined| mined.gas_used).sum::<u64>())
}

fn bloom(transactions: &[Mined]) -> Bloom {
    transactions.iter().flat_map(|mined| &mined.logs).collect()
}
