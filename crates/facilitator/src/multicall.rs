//! Several calls in one transaction, through Multicall3.

use alloy_primitives::{Address, Bytes};
use alloy_sol_types::{SolCall, sol};
use bursar_chain::{Chain, ChainError, ContractCall, MULTICALL, RpcCall};
use serde_json::json;

sol! {
    struct Step { address target; bool mayFail; bytes input; }
    function aggregate3(Step[] steps);
}

pub(crate) fn calldata(steps: Vec<Step>) -> Bytes {
    aggregate3Call { steps }.abi_encode().into()
}

/// One transaction for all of `calls`, in which each may fail alone. A single call is made directly.
///
/// The batch is never estimated. It succeeds even when its calls run out of gas, so a node could answer with a limit
/// at which they do. It gets the sum of their own limits, in which each one's 21,000 covers Multicall3's work.
pub(crate) fn combine(calls: &[&ContractCall]) -> ContractCall {
    if let [only] = calls {
        return (*only).clone();
    }
    let step = |call: &&ContractCall| Step { target: call.callee, mayFail: true, input: call.calldata.clone() };
    ContractCall {
        callee: MULTICALL,
        calldata: calldata(calls.iter().map(step).collect()),
        gas_limit: calls.iter().map(|call| call.gas_limit).sum(),
    }
}

/// A call to an address with no code succeeds and does nothing, so a contract is looked for before it is called.
pub(crate) async fn has_code(chain: &Chain, address: Address) -> Result<bool, ChainError> {
    Ok(!chain.ask::<Bytes>(code_call(address)).await?.is_empty())
}

pub(crate) fn code_call(address: Address) -> RpcCall {
    RpcCall::new("eth_getCode", json!([address, "latest"]))
}
