//! The methods that wallets, facilitators and Bursar's own roles call.

use alloy_primitives::{Address, B256, Bytes, U64, U256};
use alloy_sol_types::{Revert, SolError};
use revm::context::{TxEnv, result::ExecutionResult};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    block::{find_block, require_block, require_state},
    error::RpcError,
    filter,
    params::Params,
    render,
};
use crate::{
    evm::{self, BLOCK_GAS_LIMIT},
    network::CHAIN_ID,
    node::Node,
    transaction::Transaction,
};

const SUGGESTED_TIP_WEI: u64 = 1_000_000;
const MAX_FEE_HISTORY_BLOCKS: u64 = 1024;

pub(super) fn call(node: &mut Node, method: &str, params: Params) -> Result<Value, RpcError> {
    let ledger = &node.ledger;
    let state_at =
        |position| require_state(node, &params.0[position]).map(|block| ledger.state_at(block.header.number));
    let position_of = |hash| ledger.position_of(hash).filter(|(block, _)| block.header.number <= node.visible_height());
    let with_transactions = || params.get::<Option<bool>>(1).map(Option::unwrap_or_default);
    Ok(match method {
        "web3_clientVersion" => json!(concat!("bursar-devnet/", env!("CARGO_PKG_VERSION"))),
        "net_version" => json!(CHAIN_ID.to_string()),
        "eth_chainId" => json!(U64::from(CHAIN_ID)),
        "eth_blockNumber" => json!(U64::from(node.visible_height())),
        "eth_getBlockByNumber" | "eth_getBlockByHash" => {
            let with_transactions = with_transactions()?;
            json!(find_block(node, &params.0[0])?.map(|block| render::block(ledger, block, with_transactions)))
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
            let transaction = Transaction::recover(&params.get::<Bytes>(0)?).map_err(RpcError::refused)?;
            let hash = transaction.hash();
            node.pool.admit(transaction, &node.ledger.state()).map_err(RpcError::refused)?;
            json!(hash)
        }
        "eth_getTransactionByHash" => {
            let hash = params.get(0)?;
            let mined = position_of(hash).map(|(block, index)| render::mined(block, index));
            json!(mined.or_else(|| node.pool.find(hash).map(render::transaction)))
        }
        "eth_getTransactionReceipt" => {
            position_of(params.get(0)?).map_or(Value::Null, |(block, index)| render::receipt(block, index))
        }
        "eth_getBlockReceipts" => find_block(node, &params.0[0])?.map_or(Value::Null, |block| {
            (0..block.transactions.len()).map(|index| render::receipt(block, index)).collect()
        }),
        "eth_getLogs" => filter::logs(node, params.get(0)?)?,

        _ => return Err(RpcError::new(-32601, format!("the method {method} does not exist"))),
    })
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

fn simulate(node: &Node, params: Params) -> Result<ExecutionResult, RpcError> {
    let (request, header) = (params.get::<CallRequest>(0)?, require_state(node, &params.0[1])?.header);
    let call = TxEnv {
        caller: request.from.unwrap_or_default(),
        kind: request.to.into(),
        value: request.value.unwrap_or_default(),
        data: request.input.or(request.data).unwrap_or_default(),
        gas_limit: request.gas.map_or(BLOCK_GAS_LIMIT, |gas| BLOCK_GAS_LIMIT.min(gas.to())),
        chain_id: Some(CHAIN_ID),
        ..TxEnv::default()
    };
    match evm::call(&node.ledger.state_at(header.number), &header, call).map_err(RpcError::refused)? {
        ExecutionResult::Revert { output, .. } => {
            let reason = Revert::abi_decode(&output).map(|revert| format!(": {}", revert.reason)).unwrap_or_default();
            Err(RpcError { code: 3, message: format!("execution reverted{reason}"), data: Some(output) })
        }
        ExecutionResult::Halt { reason, .. } => Err(RpcError::refused(reason)),
        success => Ok(success),
    }
}

/// The base fee here does not follow demand, so every block reports itself as idle and tipping the suggested tip.
fn fee_history(node: &Node, params: Params) -> Result<Value, RpcError> {
    let end = require_block(node, &params.0[1])?.header.number + 1;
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
