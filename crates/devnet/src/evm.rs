//! Runs one transaction or call on revm, under Cancun's rules.

use alloy_primitives::U256;
use revm::{
    Context, ExecuteEvm, MainBuilder, MainContext,
    context::{
        BlockEnv, CfgEnv, TxEnv,
        result::{EVMError, ExecutionResult, ResultAndState},
    },
    primitives::hardfork::SpecId,
};

use crate::{ledger::Header, network::CHAIN_ID, state::View};

pub(crate) const BLOCK_GAS_LIMIT: u64 = 30_000_000;

/// Why a transaction cannot be run at all, as opposed to running and reverting.
pub(crate) type Invalid = EVMError<std::convert::Infallible>;

/// Runs a transaction and keeps its effects in `view`.
pub(crate) fn transact(view: &mut View, header: &Header, transaction: TxEnv) -> Result<ExecutionResult, Invalid> {
    let outcome = run(view, header, transaction, rules())?;
    view.apply(outcome.state);
    Ok(outcome.result)
}

/// Runs a call as `eth_call` does: from any sender, with no fee, and keeping no changes.
pub(crate) fn call(view: &View, header: &Header, call: TxEnv) -> Result<ExecutionResult, Invalid> {
    let mut rules = rules();
    rules.disable_nonce_check = true;
    rules.disable_base_fee = true;
    rules.disable_eip3607 = true;
    Ok(run(view, header, call, rules)?.result)
}

fn rules() -> CfgEnv {
    CfgEnv::new_with_spec(SpecId::CANCUN).with_chain_id(CHAIN_ID)
}

fn run(view: &View, header: &Header, transaction: TxEnv, rules: CfgEnv) -> Result<ResultAndState, Invalid> {
    let block = BlockEnv {
        number: U256::from(header.number),
        timestamp: U256::from(header.timestamp),
        basefee: header.base_fee,
        gas_limit: BLOCK_GAS_LIMIT,
        ..BlockEnv::default()
    };
    Context::mainnet().with_ref_db(view).with_cfg(rules).with_block(block).build_mainnet().transact(transaction)
}
