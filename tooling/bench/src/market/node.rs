//! As much of JSON-RPC as reconciliation and the confirmation of sales need while every payment lands.

use alloy_primitives::{B256, Bytes, U64, U256};
use alloy_sol_types::{SolCall, SolEvent, SolValue};
use anyhow::{Context, bail};
use axum::Json;
use bursar_chain::token::{Transfer, balanceOfCall};
use bursar_scheme::eip3009::abi::{AuthorizationUsed, authorizationStateCall};
use bursar_scheme::permit2::abi::Token::allowanceCall;
use serde::Deserialize;
use serde_json::{Value, json};

use super::chain::{self, Chain};
use crate::USDC;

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
            let number = U64::deserialize(&params[0]).map_or(Chain::head(), |number| number.to());
            json!({ "number": U64::from(number), "timestamp": U64::from(number), "hash": block_hash(number) })
        }
        "eth_getLogs" => logs(chain, &Filter::deserialize(&params[0])?),
        "eth_getTransactionReceipt" => chain.find(B256::deserialize(&params[0])?).map_or(Value::Null, receipt),
        "eth_call" => {
            let (data, at) = (Bytes::deserialize(&params[0]["data"])?, U256::deserialize(&params[1]["blockHash"])?);
            let output = if let Ok(call) = balanceOfCall::abi_decode(&data) {
                chain.balance(call.owner, at.to()).abi_encode()
            } else if data.starts_with(&allowanceCall::SELECTOR) {
                U256::ZERO.abi_encode()
            } else {
                let call = authorizationStateCall::abi_decode(&data).context("not a function of the token")?;
                chain.is_used(call.authorizer, call.nonce).abi_encode()
            };
            json!(Bytes::from(output))
        }
        _ => bail!("the benchmark's chain has no {method}"),
    })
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
