//! What a transaction can do, and its calldata.

use alloy_primitives::{Address, Bytes};
use alloy_sol_types::SolCall;
use bursar_scheme::eip3009::{self, abi::transferWithAuthorization_0Call};
use bursar_scheme::permit2::{self, SettleCall};

use super::authorization::{NonceKey, Signed};
use super::token::{ASSET, MULTICALL, REFUNDER, Step, aggregate3Call};

#[derive(Clone, Debug)]
pub enum Operation {
    /// `sender` redeems an authorization for `units`.
    Redeem { signed: Signed, units: u128, sender: Address },
    /// The owner makes a nonce unusable: the token's `cancelAuthorization`, or Permit2's `invalidateUnorderedNonces`.
    Cancel(NonceKey),
    /// A plain transfer, of as much of `units` as there is.
    Move { from: Address, to: Address, units: u128 },
    /// Sets how much of the owner's balance Permit2 may take.
    Approve { owner: Address, units: u128 },
    /// A transaction that only uses up a nonce of the facilitator's account.
    Nothing,
    /// Several redemptions through Multicall3, of which each fails alone.
    Batch(Vec<Operation>),
}

impl Operation {
    /// Reads a call of the facilitator's.
    pub fn decode(sender: Address, callee: Address, input: &[u8]) -> Self {
        if callee == MULTICALL {
            let steps = aggregate3Call::abi_decode(input).expect("the model of Multicall3 has one function").steps;
            assert!(steps.len() == 1 || steps.iter().all(|step| step.mayFail), "one payment could fail the others");
            return Self::Batch(steps.iter().map(|step| Self::decode(MULTICALL, step.target, &step.input)).collect());
        }
        if let Some(SettleCall { permit, signature, units }) = SettleCall::decode(callee, input) {
            return Self::Redeem {
                signed: Signed { authorization: permit.into(), signature },
                units: units.to(),
                sender,
            };
        }
        if callee != ASSET.address {
            return Self::Nothing;
        }
        let call = transferWithAuthorization_0Call::abi_decode(input).expect("every payer here is a key");
        let transferWithAuthorization_0Call { from, to, value, nonce, v, r, s, .. } = call;
        let (valid_after, valid_before) = (call.validAfter, call.validBefore);
        let authorization = eip3009::Transfer { from, to, value, valid_after, valid_before, nonce }.into();
        let signature = r.into_iter().chain(s).chain([v]).collect();
        Self::Redeem { signed: Signed { authorization, signature }, units: value.to(), sender }
    }

    pub fn is_refund(&self) -> bool {
        matches!(self, Self::Redeem { signed, .. } if signed.authorization.from == REFUNDER.address)
    }

    pub fn steps(&self) -> &[Self] {
        if let Self::Batch(steps) = self { steps } else { std::slice::from_ref(self) }
    }

    /// The contract that it calls, and its input. The input is left empty unless it redeems, since no role decodes others.
    pub fn encode(&self) -> (Address, Bytes) {
        match self {
            Self::Redeem { signed, units, .. } => {
                let message = signed.authorization.message();
                let call = message.redemption(ASSET.address, *units, signed.signature.clone(), true);
                (call.callee, call.calldata)
            }
            Self::Cancel(NonceKey { is_permit2: true, .. }) => (permit2::ADDRESS, Bytes::new()),
            Self::Cancel(_) | Self::Move { .. } | Self::Approve { .. } => (ASSET.address, Bytes::new()),
            Self::Nothing => (Address::ZERO, Bytes::new()),
            Self::Batch(steps) => {
                let steps = steps.iter().map(Self::encode).map(|(target, input)| Step { target, mayFail: true, input });
                (MULTICALL, aggregate3Call { steps: steps.collect() }.abi_encode().into())
            }
        }
    }
}
