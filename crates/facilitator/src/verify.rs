//! Whether a payment would settle now, by the chain's state and a trial run.

use std::time::Duration;

use alloy_primitives::{Address, B256, Bytes, U64};
use alloy_sol_types::SolCall;
use bursar_chain::token::balanceOfCall;
use bursar_chain::{Call, ChainError, Hold, MULTICALL, NonceQuery};
use bursar_scheme::Obligation;
use bursar_store::Tx;
use serde_json::json;
use tokio::time::timeout;

use crate::check::Checked;
use crate::fees::Fees;
use crate::journal::Settlement;
use crate::key::Errand;
use crate::lane::Lane;
use crate::payer::{has_code, redemption};
use crate::refusal::{Reason, Refusal};
use crate::{Facilitator, Settings};

/// The seller has yet to do the work and settle. The official facilitators ask for the same.
const MARGIN_SECONDS: u64 = 6;
const CHAIN_PATIENCE: Duration = Duration::from_secs(10);
/// A storage slot that was filled at the trial may be empty by the block, and filling it costs 20,000 more.
const SPARE_GAS: u64 = 25_000;

/// A payment that the token accepted in a trial run. Only [`Facilitator::try_out`] makes one.
pub(crate) struct Verified {
    pub(crate) authorization: Hold,
    pub(crate) fingerprint: B256,
    pub(crate) errand: Errand,
    pub(crate) fees: Fees,
    pub(crate) unused_at_block: u64,
    /// How many of the relayer's nonces were spent, read just after the payer's balance.
    pub(crate) mined_nonces: u64,
    balance_units: u128,
}

impl Facilitator {
    pub(crate) async fn verify(&self, payment: &Checked, settings: &Settings) -> Result<(), Refusal> {
        let lane = self.lane(payment)?;
        let verified = self.try_out(payment, lane, settings, MARGIN_SECONDS).await?;

        // The chain does not show what is still on its way there.
        let (account, max_pending) = (lane.account.clone(), settings.max_pending);
        let judge = move |tx: &mut Tx| {
            if Settlement::holding(tx, account.network, &verified.authorization)?.is_some() {
                return Ok(Err(Reason::NonceUsed.because("this authorization has already been submitted")));
            }
            Ok(account.room_for(tx, &verified, max_pending)?.map(drop))
        };
        let verdict = self.store.read(judge).await?;
        if verdict.as_ref().is_err_and(|refusal| refusal.reason == Reason::Unavailable) {
            // The queue looks full, which an idle tender should know about.
            lane.wake.notify_one();
        }
        verdict
    }

    /// Requires the payment to stay valid for `margin` more seconds.
    pub(crate) async fn try_out(
        &self,
        payment: &Checked,
        lane: &Lane,
        settings: &Settings,
        margin: u64,
    ) -> Result<Verified, Refusal> {
        let trial = trial(payment, lane, settings, self.host.clock.seconds(), margin);
        timeout(CHAIN_PATIENCE, trial).await.map_err(|_| ChainError::TimedOut)?
    }
}

impl Verified {
    /// Refuses a payment that the payer's balance cannot cover on top of `promised_units`.
    pub(crate) fn covered_after(&self, promised_units: u128) -> Result<(), Refusal> {
        if promised_units.saturating_add(self.authorization.max_units) > self.balance_units {
            return Err(Reason::InsufficientFunds.because("the payer's balance is promised to payments on their way"));
        }
        Ok(())
    }
}

async fn trial(
    payment: &Checked,
    lane: &Lane,
    settings: &Settings,
    now: u64,
    margin: u64,
) -> Result<Verified, Refusal> {
    let market = lane.market().await?;
    payment.in_window(now.max(market.head.timestamp), margin)?;
    let redemption = redemption(payment, &lane.chain, &settings.wallet_factories).await?;

    let (authorization, relayer) = (payment.authorization(market.head.number), lane.account.key.address);
    let Obligation { asset, payer: from, max_units: value, .. } = authorization.obligation;
    let nonce = NonceQuery::of(&authorization);
    // A chain that mines on demand can have a newest block from before the payment became valid.
    let is_early = authorization.valid_after >= market.head.timestamp;
    let block = if is_early { "pending" } else { "latest" };
    let run = json!([{"from": relayer, "to": redemption.callee, "data": redemption.calldata}, block]);
    // The run comes first, so that the reads after it show whatever made it fail.
    let calls = [
        Call::new("eth_estimateGas", run),
        Call::new("eth_call", json!([{"to": nonce.contract, "data": nonce.calldata}, "latest"])),
        view(asset, &balanceOfCall { owner: from }),
        Call::new("eth_getTransactionCount", json!([relayer, "latest"])),
    ];
    let [gas, is_spent, balance, mined_nonces] = lane.chain.together(calls).await?;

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
    if redemption.callee == MULTICALL && !has_code(&lane.chain, MULTICALL).await? {
        return Err(Reason::SimulationFailed.because("deploying the payer needs Multicall3, which this chain lacks"));
    }

    let gas_limit = gas.saturating_add(gas / 8 + SPARE_GAS);
    Ok(Verified {
        authorization,
        fingerprint: payment.fingerprint(),
        fees: market.afford(gas_limit, settings.max_fee_wei)?,
        errand: Errand { callee: redemption.callee, calldata: redemption.calldata, gas_limit },
        unused_at_block: market.head.number,
        mined_nonces: mined_nonces.read::<U64>()?.to(),
        balance_units,
    })
}

fn view(token: Address, call: &impl SolCall) -> Call {
    Call::new("eth_call", json!([{"to": token, "data": Bytes::from(call.abi_encode())}, "latest"]))
}
