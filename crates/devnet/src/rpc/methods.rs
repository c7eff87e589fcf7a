//! The methods that wallets, facilitators and Bursar's own roles call.

use alloy_primitives::{Address, B256, Bytes, U64, U256};
use alloy_sol_types::{Revert, SolError};
use revm::context::{TxEnv, result::ExecutionResult};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Fault, Params, filter, render};
use crate::{
    CHAIN_ID,
    evm::{self, BLOCK_GAS_LIMIT},
    ledger::Block,
    node::Node,
    transaction::Transaction,
};

const SUGGESTED_TIP_WEI: u64 = 1_000_000;
const MAX_FEE_HISTORY_BLOCKS: u64 = 1024;

pub(super) fn call(node: &mut Node, method: &str, params: Params) -> Result<Value, Fault> {
    let ledger = &node.ledger;
    let state_at = |position| existing(node, &params.0[position]).map(|block| ledger.state_at(block.header.number));
    let whole = || params.get::<Option<bool>>(1).map(Option::unwrap_or_default);
    Ok(match method {
        "web3_clientVersion" => json!(concat!("bursar-devnet/", env!("CARGO_PKG_VERSION"))),
        "net_version" => json!(CHAIN_ID.to_string()),
        "eth_chainId" => json!(U64::from(CHAIN_ID)),
        "eth_blockNumber" => json!(U64::from(ledger.head().header.number)),
        "eth_getBlockByNumber" | "eth_getBlockByHash" => {
            let whole = whole()?;
            json!(find(node, &params.0[0])?.map(|block| render::block(ledger, block, whole)))
        }

        "eth_getBalance" => json!(state_at(1)?.account(params.get(0)?).balance),
        "eth_getCode" => json!(state_at(1)?.code(params.get(0)?)),
        "eth_getStorageAt" => json!(B256::from(state_at(2)?.slot(params.get(0)?, params.get(1)?))),
        "eth_getTransactionCount" if params.0[1] == "pending" => {
            json!(U64::from(node.pool.next_nonce(params.get(0)?, &ledger.state())))
        }
        "eth_getTransactionCount" => json!(U64::from(state_at(1)?.account(params.get(0)?).nonce)),
        "eth_call" => json!(simulate(node, params)?.into_output()),
        // A call can pass on only 63/64 of its gas, and refunds come too late to be spent: hence the margin.
        "eth_estimateGas" => {
            let spent = simulate(node, params)?.gas().total_gas_spent();
            json!(U64::from((spent + spent / 8).min(BLOCK_GAS_LIMIT)))
        }

        "eth_gasPrice" => json!(U64::from(node.base_fee.saturating_add(SUGGESTED_TIP_WEI))),
        "eth_maxPriorityFeePerGas" => json!(U64::from(SUGGESTED_TIP_WEI)),
        "eth_feeHistory" => fee_history(node, params)?,

        "eth_sendRawTransaction" => {
            let transaction = Transaction::recover(&params.get::<Bytes>(0)?).map_err(Fault::refused)?;
            let hash = transaction.hash();
            node.pool.admit(transaction, &node.ledger.state()).map_err(Fault::refused)?;
            json!(hash)
        }
        "eth_getTransactionByHash" => {
            let hash = params.get(0)?;
            let mined = ledger.place_of(hash).map(|(block, index)| render::mined(block, index));
            json!(mined.or_else(|| node.pool.find(hash).map(render::transaction)))
        }
        "eth_getTransactionReceipt" => {
            ledger.place_of(params.get(0)?).map_or(Value::Null, |(block, index)| render::receipt(block, index))
        }
        "eth_getLogs" => filter::logs(node, params.get(0)?)?,

        _ => return Err(Fault::new(-32601, format!("the method {method} does not exist"))),
    })
}

/// The block that a tag, a height, a hash or an EIP-1898 object names, if the chain has it.
fn find<'a>(node: &'a Node, name: &Value) -> Result<Option<&'a Block>, Fault> {
    let (ledger, head) = (&node.ledger, node.ledger.head().header.number);
    let name = name.get("blockHash").or(name.get("blockNumber")).unwrap_or(name);
    let invalid = |_| Fault::new(-32602, "not a block's tag, number or hash");
    Ok(match name.as_str() {
        _ if name.is_null() => ledger.block(head),
        Some("latest" | "pending") => ledger.block(head),
        Some("safe" | "finalized") => ledger.block(head.saturating_sub(node.finality_lag)),
        Some("earliest") => ledger.block(0),
        Some(hash) if hash.len() == 66 => ledger.block_with_hash(B256::deserialize(name).map_err(invalid)?),
        _ => ledger.block(U64::deserialize(name).map_err(invalid)?.to()),
    })
}

pub(super) fn existing<'a>(node: &'a Node, name: &Value) -> Result<&'a Block, Fault> {
    find(node, name)?.ok_or_else(|| Fault::refused("header not found"))
}

#[derive(Deserialize)]
struct CallRequest {
    from: Option<Address>,
    to: Option<Address>,
    gas: Option<U64>,
    value: Option<U256>,
    data: Option<Bytes>,
    input: Option<Bytes>,
}

fn simulate(node: &Node, params: Params) -> Result<ExecutionResult, Fault> {
    let (request, header) = (params.get::<CallRequest>(0)?, existing(node, &params.0[1])?.header);
    let call = TxEnv {
        caller: request.from.unwrap_or_default(),
        kind: request.to.into(),
        value: request.value.unwrap_or_default(),
        data: request.input.or(request.data).unwrap_or_default(),
        gas_limit: request.gas.map_or(BLOCK_GAS_LIMIT, |gas| BLOCK_GAS_LIMIT.min(gas.to())),
        chain_id: Some(CHAIN_ID),
        ..TxEnv::default()
    };
    match evm::call(&node.ledger.state_at(header.number), &header, call).map_err(Fault::refused)? {
        ExecutionResult::Revert { output, .. } => {
            let reason = Revert::abi_decode(&output).map(|revert| format!(": {}", revert.reason)).unwrap_or_default();
            Err(Fault { code: 3, message: format!("execution reverted{reason}"), data: Some(output) })
        }
        ExecutionResult::Halt { reason, .. } => Err(Fault::refused(reason)),
        success => Ok(success),
    }
}

/// The base fee here does not follow demand, so every block reports itself as idle and tipping the suggested tip.
fn fee_history(node: &Node, params: Params) -> Result<Value, Fault> {
    let end = existing(node, &params.0[1])?.header.number + 1;
    let oldest = end.saturating_sub(MAX_FEE_HISTORY_BLOCKS.min(params.get::<U64>(0)?.to()));
    let percentiles = params.get::<Option<Vec<Value>>>(2)?.unwrap_or_default().len().min(100);
    let base_fee = |height| U64::from(node.ledger.block(height).map_or(node.base_fee, |block| block.header.base_fee));
    let count = (end - oldest) as usize;
    Ok(json!({
        "oldestBlock": U64::from(oldest),
        "baseFeePerGas": (oldest..=end).map(base_fee).collect::<Vec<_>>(),
        "gasUsedRatio": vec![0; count],
        "reward": vec![vec![U64::from(SUGGESTED_TIP_WEI); percentiles]; count],
    }))
}
