//! The call that redeems a payment, which depends on whether the payer is a key or a contract wallet, deployed or not.

use alloy_primitives::{Address, Bytes};
use alloy_sol_types::SolValue;
use bursar_chain::MULTICALL;
use bursar_scheme::Redemption;

use crate::check::CheckedPayment;
use crate::multicall::{self, Step, has_code};
use crate::network::NetworkState;
use crate::refusal::{Reason, Refusal};

const ERC6492_SUFFIX: [[u8; 2]; 16] = [[0x64, 0x92]; 16];

/// What signed a payment.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum SignedBy {
    /// The payer's key. The signature has been checked.
    Key,
    /// Perhaps the payer's contract. Only running that contract shows whether it accepts the signature.
    Contract,
}

pub(crate) async fn redemption(
    payment: &CheckedPayment,
    network: &NetworkState,
    factories: &[Address],
) -> Result<(Redemption, SignedBy), Refusal> {
    let CheckedPayment { asset, signed, signature, charge_units, .. } = payment;
    let redeem = |signature, by| (signed.redemption(asset.address, *charge_units, signature, by == SignedBy::Key), by);
    if payment.is_signed_by_key {
        return Ok(redeem(signature.clone(), SignedBy::Key));
    }

    let is_deployed = has_code(&network.chain, signed.payer()).await?;
    let Some(wrapper) = signature.strip_suffix(ERC6492_SUFFIX.as_flattened()) else {
        if is_deployed {
            return Ok(redeem(signature.clone(), SignedBy::Contract));
        }
        let recovered = signed.signer(asset, signature);
        let message = recovered.map_or_else(|error| error.to_string(), |_| "the signature is not the payer's".into());
        return Err(Reason::BadSignature.because(message));
    };
    let (factory, deployment, inner) = <(Address, Bytes, Bytes)>::abi_decode_params(wrapper)
        .map_err(|_| Reason::BadSignature.because("the ERC-6492 wrapper cannot be read"))?;
    let (payment, by) = redeem(inner, SignedBy::Contract);
    if is_deployed {
        return Ok((payment, by));
    }

    if signed.instrument().needs_allowance() {
        return Err(
            Reason::AllowanceRequired.because("the payer's wallet must be deployed, and give Permit2 an allowance")
        );
    }
    if !factories.contains(&factory) {
        let message = format!("the payer is not deployed, and {factory} is not among `walletFactories`");
        return Err(Reason::FactoryNotAllowed.because(message));
    }
    if !network.has_contract(MULTICALL).await? {
        return Err(Reason::SimulationFailed.because("deploying the payer needs Multicall3, which this chain lacks"));
    }
    // One transaction does both, so a wallet is never deployed at our cost for a payment that fails.
    // Deploying may fail, since another payment of the same wallet's may get there first.
    let deploy = Step { target: factory, mayFail: true, input: deployment };
    let pay = Step { target: payment.callee, mayFail: false, input: payment.calldata };
    Ok((Redemption { callee: MULTICALL, calldata: multicall::calldata(vec![deploy, pay]) }, by))
}
