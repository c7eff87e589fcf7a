//! The call that redeems a payment, which depends on whether the payer is a key or a contract wallet, deployed or not.

use alloy_primitives::{Address, Bytes};
use alloy_sol_types::{SolCall, SolValue, sol};
use bursar_chain::{Call, Chain, ChainError, MULTICALL};
use serde_json::json;

use crate::check::CheckedPayment;
use crate::refusal::{Reason, Refusal};

const ERC6492_SUFFIX: [[u8; 2]; 16] = [[0x64, 0x92]; 16];

sol! {
    struct Step { address target; bool mayFail; bytes input; }
    function aggregate3(Step[] steps);
}

pub(crate) struct Redemption {
    pub(crate) callee: Address,
    pub(crate) calldata: Bytes,
    /// Whether the signature is already known to be the payer's. A contract wallet's is checked by the simulation.
    pub(crate) is_recovered: bool,
}

pub(crate) async fn redemption(
    payment: &CheckedPayment,
    chain: &Chain,
    factories: &[Address],
) -> Result<Redemption, Refusal> {
    let (from, token, signature) = (payment.signed.payer(), payment.asset.address, &payment.signature);
    let redeem = |signature, is_by_key| {
        payment.signed.redemption(token, payment.signed.amount().saturating_to(), signature, is_by_key).calldata
    };
    let recovered = payment.signed.signer(&payment.asset, signature);
    if recovered == Ok(from) {
        return Ok(Redemption { callee: token, calldata: redeem(signature.clone(), true), is_recovered: true });
    }

    let transfer = |signature| redeem(signature, false);
    let is_deployed = has_code(chain, from).await?;
    let (callee, calldata) = match signature.strip_suffix(ERC6492_SUFFIX.as_flattened()) {
        None if is_deployed => (token, transfer(signature.clone())),
        None => {
            let message =
                recovered.map_or_else(|error| error.to_string(), |_| "the signature is not the payer's".into());
            return Err(Reason::BadSignature.because(message));
        }
        Some(wrapper) => {
            let (factory, deployment, inner) = <(Address, Bytes, Bytes)>::abi_decode_params(wrapper)
                .map_err(|_| Reason::BadSignature.because("the ERC-6492 wrapper cannot be read"))?;
            if is_deployed {
                (token, transfer(inner))
            } else if factories.contains(&factory) {
                // One transaction does both, so a wallet is never deployed at our cost for a payment that fails.
                // Deploying may fail, since another payment of the same wallet's may get there first.
                let deploy = Step { target: factory, mayFail: true, input: deployment };
                let pay = Step { target: token, mayFail: false, input: transfer(inner) };
                (MULTICALL, aggregate3Call { steps: vec![deploy, pay] }.abi_encode().into())
            } else {
                let message = format!("the payer is not deployed, and {factory} is not among `walletFactories`");
                return Err(Reason::FactoryNotAllowed.because(message));
            }
        }
    };
    Ok(Redemption { callee, calldata, is_recovered: false })
}

pub(crate) async fn has_code(chain: &Chain, address: Address) -> Result<bool, ChainError> {
    Ok(!chain.ask::<Bytes>(Call::new("eth_getCode", json!([address, "latest"]))).await?.is_empty())
}
