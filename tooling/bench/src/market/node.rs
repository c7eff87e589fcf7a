//! As much of JSON-RPC as reconciliation and the confirmation of sales need while every payment lands.

use alloy_primitives::{B256, Bytes, U64, U256};
use alloy_sol_types::{SolCall, SolEvent, SolValue, sol};
use anyhow::{Context, bail};
use axum::Json;
use bursar_chain::token::{Transfer, balanceOfCall};
use bursar_scheme::eip3009::abi::{AuthorizationUsed, authorizationStateCall};
use bursar_scheme::permit2::abi::Token::allowanceCall;
use serde::Deserialize;
use serde_json::{Value, json};

use super::chain::{self, Chain};
use crate::USDC;

sol! {
    struct Step { address target; bool mayFail; bytes input; }
    struct Outcome { bool succeeded; bytes output; }
    function aggregate3(Step[] steps) returns (Outcome[]);
}

pub fn answer(chain: &Chain, calls: &Value) -> Json<Value> {
    let one = |call: &Value| match result(chain, call["method"].as_str().unwrap_or_default(), &call["params"]) {
        Ok(result) => json!({ "jsonrpc": "2.0", "id": call["id"], "result": result }),
        Err(error) => {
            json!({ "jsonrpc": "2.0", "id": call["id"], "error": { "code": -32602, "message": error.to_string() } })
        }
    };
    Json(calls.as_array().map_or_else(|| one(calls), |batch| batch.iter().map(one).collect()))
}

fn result(chain: &Chain, method: &str, params: &Value) -> anyhow::Result<Value> {
    Ok(match method {
        "eth_chainId" => json!(U64::from(USDC.network.chain_id())),
        "eth_getBlockByNumber" => {
            let number = block_number(&params[0]);
            json!({ "number": U64::from(number), "timestamp": U64::from(number), "hash": block_hash(number) })
        }
        "eth_getBlockReceipts" => {
            chain.between(block_number(&params[0]), block_number(&params[0])).map(receipt).collect()
        }
        "eth_getLogs" => logs(chain, &Filter::deserialize(&params[0])?),
        "eth_getTransactionReceipt" => chain.find(B256::deserialize(&params[0])?).map_or(Value::Null, receipt),
        "eth_call" => {
            json!(view(chain, &Bytes::deserialize(&params[0]["data"])?, block_number(&params[1]))?)
        }
        _ => bail!("the benchmark's chain has no {method}"),
    })
}

/// The height that a number or a hash names. Every tag names the head.
fn block_number(name: &Value) -> u64 {
    let name = name.get("blockHash").or(name.get("blockNumber")).unwrap_or(name);
    U256::deserialize(name).map_or(Chain::head(), |number| number.to())
}

/// What the token, or Multicall3 around it, returns at a block.
fn view(chain: &Chain, input: &[u8], at: u64) -> anyhow::Result<Bytes> {
    let output = if let Ok(call) = aggregate3Call::abi_decode(input) {
        let run = |step: &Step| Ok(Outcome { succeeded: true, output: view(chain, &step.input, at)? });
        aggregate3Call::abi_encode_returns(&call.steps.iter().map(run).collect::<anyhow::Result<_>>()?)
    } else if let Ok(call) = balanceOfCall::abi_decode(input) {
        chain.balance(call.owner, at).abi_encode()
    } else if input.starts_with(&allowanceCall::SELECTOR) {
        U256::ZERO.abi_encode()
    } else {
        let call = authorizationStateCall::abi_decode(input).context("not a function of the token")?;
        chain.is_used(call.authorizer, call.nonce, at).abi_encode()
    };
    Ok(output.into())
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Filter {
    from_block: U64,
    to_block: U64,
    topics: Vec<Option<Vec<B256>>>,
}

fn logs(chain: &Chain, filter: &Filter) -> Value {
    let transfers = chain.between(filter.from_block.to(), filter.to_block.to());
    transfers.flat_map(|(place, transfer)| logs_of(place, transfer, &filter.topics)).collect()
}

fn receipt((place, transfer): (usize, &chain::Transfer)) -> Value {
    json!({
        "transactionHash": transfer.transaction(),
        "blockNumber": U64::from(transfer.block),
        "blockHash": block_hash(transfer.block),
        "status": "0x1",
        "logs": logs_of(place, transfer, &[]),
    })
}

/// Those of a transfer's two logs that have the `wanted` topics.
fn logs_of(place: usize, transfer: &chain::Transfer, wanted: &[Option<Vec<B256>>]) -> Vec<Value> {
    let admits = |(wanted, topic): (&Option<Vec<B256>>, &B256)| wanted.as_ref().is_none_or(|any| any.contains(topic));
    let (signed, from) = (&transfer.authorization, transfer.authorization.from.into_word());
    let used = ([AuthorizationUsed::SIGNATURE_HASH, from, signed.nonce], Vec::new());
    let moved = ([Transfer::SIGNATURE_HASH, from, signed.to.into_word()], signed.value.abi_encode());
    let mut logs = Vec::new();
    for (index, (topics, data)) in (2 * place..).zip([used, moved]) {
        if wanted.iter().zip(&topics).all(admits) {
            logs.push(json!({
                "address": USDC.address,
                "topics": topics,
                "data": Bytes::from(data),
                "blockNumber": U64::from(transfer.block),
                "blockHash": block_hash(transfer.block),
                "blockTimestamp": U64::from(transfer.block),
                "transactionHash": transfer.transaction(),
                "logIndex": U64::from(index),
            }));
        }
    }
    logs
}

fn block_hash(number: u64) -> B256 {
    U256::from(number).into()
}
