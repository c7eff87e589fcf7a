//! Whether a payment would settle now, by the chain's state and a simulated call.

use std::time::Duration;

use alloy_primitives::{Address, B256, Bytes, U64};
use alloy_sol_types::SolCall;
use bursar_chain::token::balanceOfCall;
use bursar_chain::{Call, ChainError, Hold, MULTICALL, NonceQuery};
use bursar_scheme::Obligation;
use serde_json::json;
use tokio::time::timeout;

use crate::check::CheckedPayment;
use crate::config::Settings;
use crate::fees::Fees;
use crate::key::ContractCall;
use crate::network::NetworkState;
use crate::redemption::{has_code, redemption};
use crate::refusal::{Reason, Refusal};

const CHAIN_TIMEOUT: Duration = Duration::from_secs(10);
/// A storage slot that was filled in the simulation may be empty by the block, and filling it costs 20,000 more.
const SPARE_GAS: u64 = 25_000;

/// A payment that the token accepted in a simulation. Only [`simulate`] makes one.
pub(crate) struct VerifiedPayment {
    pub(crate) hold: Hold,
    pub(crate) fingerprint: B256,
    pub(crate) call: ContractCall,
    pub(crate) fees: Fees,
    pub(crate) unused_at_block: u64,
    /// How many of the relayer's nonces were spent, read just after the payer's balance.
    pub(crate) mined_nonces: u64,
    balance_units: u128,
}

impl VerifiedPayment {
    /// Refuses a payment that the payer's balance cannot cover on top of `promised_units`.
    pub(crate) fn covered_after(&self, promised_units: u128) -> Result<(), Refusal> {
        if promised_units.saturating_add(self.hold.max_units) > self.balance_units {
            return Err(Reason::InsufficientFunds.because("the payer's balance is promised to payments on their way"));
        }
        Ok(())
    }
}

/// Requires the payment to stay valid for `margin` seconds from `now`.
pub(crate) async fn simulate(
    payment: &CheckedPayment,
    network: &NetworkState,
    settings: &Settings,
    now: u64,
    margin: u64,
) -> Result<VerifiedPayment, Refusal> {
    timeout(CHAIN_TIMEOUT, ask_chain(payment, network, settings, now, margin))
        .await
        .map_err(|_| ChainError::TimedOut)?
}

async fn ask_chain(
    payment: &CheckedPayment,
    network: &NetworkState,
    settings: &Settings,
    now: u64,
    margin: u64,
) -> Result<VerifiedPayment, Refusal> {
    let market = network.market().await?;
    payment.in_window(now.max(market.head.timestamp), margin)?;
    let redemption = redemption(payment, &network.chain, &settings.wallet_factories).await?;

    let (hold, relayer) = (payment.hold(market.head.number), network.account.key.address);
    let Obligation { asset, payer: from, max_units: value, .. } = hold.obligation;
    let nonce = NonceQuery::of(&hold);
    // A chain that mines on demand can have a newest block from before the payment became valid.
    let is_early = hold.valid_after >= market.head.timestamp;
    let block = if is_early { "pending" } else { "latest" };
    let run = json!([{"from": relayer, "to": redemption.callee, "data": redemption.calldata}, block]);
    // The simulation comes first, so that the reads after it show whatever made it fail.
    let calls = [
        Call::new("eth_estimateGas", run),
        Call::new("eth_call", json!([{"to": nonce.contract, "data": nonce.calldata}, "latest"])),
        view(asset, &balanceOfCall { owner: from }),
        Call::new("eth_getTransactionCount", json!([relayer, "latest"])),
    ];
    let [gas, is_spent, balance, mined_nonces] = network.chain.together(calls).await?;

    if nonce.is_spent(is_spent)? {
        return Err(Reason::NonceUsed.because("this authorization has been used or cancelled"));
    }
    let balance_units = balance.returned::<balanceOfCall>()?.saturating_to();
    if balance_units < value {
        return Err(
            Reason::InsufficientFunds.because(format!("the payer holds less than {}", payment.asset.show(value)))
        );
    }
    let gas: u64 = match gas.read::<U64>() {
        Err(ChainError::Rejected(rejection)) if rejection.is_revert() => {
            let reason = match (is_early, redemption.is_recovered) {
                (true, _) => Reason::NotYetValid,
                (_, true) => Reason::SimulationFailed,
                (_, false) => Reason::BadSignature,
            };
            return Err(reason.because(format!("the token refuses the payment: {}", rejection.message)));
        }
        gas => gas?.to(),
    };
    if gas > settings.max_gas {
        return Err(
            Reason::SimulationFailed.because(format!("the payment needs {gas} gas, which is more than `maxGas`"))
        );
    }
    // A call to an address with no code succeeds, whatever it says.
    if redemption.callee == MULTICALL && !has_code(&network.chain, MULTICALL).await? {
        return Err(Reason::SimulationFailed.because("deploying the payer needs Multicall3, which this chain lacks"));
    }

    let gas_limit = gas.saturating_add(gas / 8 + SPARE_GAS);
    Ok(VerifiedPayment {
        hold,
        fingerprint: payment.fingerprint(),
        fees: market.affordable_fees(gas_limit, settings.max_fee_wei)?,
        call: ContractCall { callee: redemption.callee, calldata: redemption.calldata, gas_limit },
        unused_at_block: market.head.number,
        mined_nonces: mined_nonces.read::<U64>()?.to(),
        balance_units,
    })
}

fn view(token: Address, call: &impl SolCall) -> Call {
    Call::new("eth_call", json!([{"to": token, "data": Bytes::from(call.abi_encode())}, "latest"]))
}
