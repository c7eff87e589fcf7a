//! Whether a payment would settle now, by the chain's state and a simulated call.

use std::time::Duration;

use alloy_primitives::{Address, B256, Bytes, U64};
use alloy_sol_types::SolCall;
use bursar_chain::{ChainError, Hold, NonceQuery, RpcAnswer, RpcCall};
use bursar_chain::{ContractCall, Pricing, token::balanceOfCall, with_margin};
use bursar_scheme::permit2::abi::Token::allowanceCall;
use serde_json::json;
use tokio::time::timeout;

use crate::check::CheckedPayment;
use crate::config::Settings;
use crate::funds::{Funds, Promised};
use crate::network::NetworkState;
use crate::redemption::{SignedBy, redemption};
use crate::refusal::{Reason, Refusal};

const CHAIN_TIMEOUT: Duration = Duration::from_secs(10);

/// A payment that the chain would accept now. Only [`simulate`] makes one.
pub(crate) struct VerifiedPayment {
    pub(crate) hold: Hold,
    pub(crate) fingerprint: B256,
    pub(crate) charge_units: u128,
    /// `None` for a charge of zero, which needs no transaction.
    pub(crate) call: Option<ContractCall>,
    pub(crate) pricing: Pricing,
    pub(crate) unused_at_block: u64,
    pub(crate) funds: Funds,
    /// How many of the relayer's nonces were spent, read just after the payer's funds.
    pub(crate) mined_nonces: u64,
    _verified: (),
}

/// Requires the payment to stay valid for `margin` seconds from `now`.
pub(crate) async fn simulate(
    payment: &CheckedPayment,
    network: &NetworkState,
    settings: &Settings,
    now: u64,
    margin: u64,
) -> Result<VerifiedPayment, Refusal> {
    match timeout(CHAIN_TIMEOUT, ask_chain(payment, network, settings, now, margin)).await {
        Ok(verdict) => verdict,
        Err(_) => Ok(network.gas.record_answer(Err(ChainError::TimedOut))?),
    }
}

async fn ask_chain(
    payment: &CheckedPayment,
    network: &NetworkState,
    settings: &Settings,
    now: u64,
    margin: u64,
) -> Result<VerifiedPayment, Refusal> {
    // 1. It must be valid now, for this relayer, and through contracts that exist.
    let (instrument, relayer) = (payment.signed.instrument(), network.account.key.address);
    if instrument.facilitator().is_some_and(|named| named != relayer) {
        return Err(Reason::FacilitatorMismatch.because(format!("this facilitator's address is {relayer}")));
    }
    let pricing = network.gas.pricing().await?;
    let market = pricing.market;
    payment.in_window(now.max(market.head.timestamp), margin)?;
    let (redemption, signed_by) = redemption(payment, network, &settings.wallet_factories).await?;
    if let Some(contract) = network.missing_contract(instrument).await? {
        return Err(Reason::ProxyNotDeployed.because(format!("this chain has no contract at {contract}")));
    }

    // 2. One batch simulates the call and reads the state. The reads come last, so that they show why it failed.
    let (hold, charge_units) = (payment.hold(market.head.number), payment.charge_units);
    let owner = hold.payer;
    // A chain that mines on demand can have a newest block from before the payment became valid.
    let is_early = hold.valid_after >= market.head.timestamp;
    let block = if is_early { "pending" } else { "latest" };
    let simulation = json!([{"from": relayer, "to": redemption.callee, "data": redemption.calldata}, block]);
    let calls = [
        (charge_units > 0).then(|| RpcCall::new("eth_estimateGas", simulation)),
        Some(view(hold.asset, &balanceOfCall { owner })),
        instrument.allowance_spender().map(|spender| view(hold.asset, &allowanceCall { owner, spender })),
        Some(RpcCall::new("eth_getTransactionCount", json!([relayer, "latest"]))),
    ];
    let answers = network.chain.batch(&Vec::from_iter(calls.iter().flatten().cloned())).await;
    let mut answers = network.gas.record_answer(answers)?.into_iter();
    let [gas, Some(balance), allowance, Some(mined_nonces)] = calls.map(|call| call.and_then(|_| answers.next()))
    else {
        unreachable!("a batch has an answer for each call")
    };

    // 3. The nonce must be unspent, and the charge covered. A simulation that succeeds has shown the first.
    let funds = Funds {
        balance_units: balance.returned::<balanceOfCall>()?.saturating_to(),
        allowance_units: allowance.map(RpcAnswer::returned::<allowanceCall>).transpose()?.map(|it| it.saturating_to()),
    };
    let covered = funds.cover(charge_units, Promised::default());
    let has_passed = covered.is_ok() && gas.clone().is_some_and(|estimate| estimate.read::<U64>().is_ok());
    if !has_passed && is_spent(network, &hold).await? {
        return Err(Reason::NonceUsed.because("this authorization has been used or cancelled"));
    }
    covered?;

    // 4. The simulation must have succeeded. A charge of zero has none, so a contract wallet is asked directly.
    let call = match gas {
        Some(estimate) => {
            let gas_limit = gas_limit(estimate, is_early, signed_by, settings.max_gas)?;
            let call = ContractCall { callee: redemption.callee, calldata: redemption.calldata, gas_limit };
            network.gas.afford(&pricing, pricing.cost_wei(&call, pricing.going()))?;
            Some(call)
        }
        None if signed_by == SignedBy::Key => None,
        None => {
            let (hash, signature) = (payment.signed.signing_hash(&payment.asset), payment.signature.clone());
            if !network.chain.wallet_accepts(owner, hash, signature).await? {
                return Err(Reason::BadSignature.because("the payer's wallet does not accept the signature"));
            }
            None
        }
    };
    Ok(VerifiedPayment {
        hold,
        fingerprint: payment.fingerprint(),
        charge_units,
        call,
        pricing,
        unused_at_block: market.head.number,
        funds,
        mined_nonces: mined_nonces.read::<U64>()?.to(),
        _verified: (),
    })
}

async fn is_spent(network: &NetworkState, hold: &Hold) -> Result<bool, ChainError> {
    let nonce = NonceQuery::of(hold);
    let call = RpcCall::new("eth_call", json!([{"to": nonce.contract, "data": nonce.calldata}, "latest"]));
    let [answer] = network.chain.batch_array([call]).await?;
    nonce.is_spent(answer)
}

/// The gas to allow for a call, from the node's answer to its simulation.
fn gas_limit(estimate: RpcAnswer, is_early: bool, signed_by: SignedBy, max_gas: u64) -> Result<u64, Refusal> {
    let gas: u64 = match estimate.read::<U64>() {
        Err(ChainError::Rejected(rejection)) if rejection.is_revert() => {
            let reason = match signed_by {
                _ if is_early => Reason::NotYetValid,
                SignedBy::Key => Reason::SimulationFailed,
                SignedBy::Contract => Reason::BadSignature,
            };
            return Err(reason.because(format!("the chain refuses the payment: {}", rejection.message)));
        }
        gas => gas?.to(),
    };
    if gas > max_gas {
        return Err(
            Reason::SimulationFailed.because(format!("the payment needs {gas} gas, which is more than `maxGas`"))
        );
    }
    Ok(with_margin(gas))
}

fn view(token: Address, call: &impl SolCall) -> RpcCall {
    RpcCall::new("eth_call", json!([{"to": token, "data": Bytes::from(call.abi_encode())}, "latest"]))
}
