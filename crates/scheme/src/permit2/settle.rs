//! Calls of a proxy's `settle`. No log names the nonce that a settlement uses, so only this calldata can.

use alloy_primitives::{Address, Bytes, U256};
use alloy_sol_types::{SolCall, SolInterface};

use super::abi::{Exact, PermitTransferFrom, TokenPermissions, Upto};
use super::permit::Permit;
use super::proxy::Proxy;

/// A call that asks a proxy to transfer `units` under a permit.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SettleCall {
    /// What was signed.
    pub permit: Permit,
    /// The owner's signature.
    pub signature: Bytes,
    /// The charge. For `exact` it is the permit's amount.
    pub units: U256,
}

impl SettleCall {
    /// Reads a transaction's destination and input. Like the contracts, it ignores bytes after the arguments.
    pub fn decode(callee: Address, input: &[u8]) -> Option<Self> {
        let (proxy, to, valid_after, permit, units, owner, signature) = match callee {
            Proxy::EXACT => {
                let (Exact::ExactCalls::settle(Exact::settleCall { permit, owner, witness, signature })
                | Exact::ExactCalls::settleWithPermit(Exact::settleWithPermitCall {
                    permit,
                    owner,
                    witness,
                    signature,
                    ..
                })) = Exact::ExactCalls::abi_decode(input).ok()?;
                let units = permit.permitted.amount;
                (Proxy::Exact, witness.to, witness.validAfter, permit, units, owner, signature)
            }
            Proxy::UPTO => {
                let (Upto::UptoCalls::settle(Upto::settleCall { permit, amount, owner, witness, signature })
                | Upto::UptoCalls::settleWithPermit(Upto::settleWithPermitCall {
                    permit,
                    amount,
                    owner,
                    witness,
                    signature,
                    ..
                })) = Upto::UptoCalls::abi_decode(input).ok()?;
                let proxy = Proxy::Upto { facilitator: witness.facilitator };
                (proxy, witness.to, witness.validAfter, permit, amount, owner, signature)
            }
            _ => return None,
        };
        let PermitTransferFrom { permitted: TokenPermissions { token, amount }, nonce, deadline } = permit;
        let permit = Permit { proxy, owner, to, token, amount, nonce, valid_after, deadline };
        Some(Self { permit, signature, units })
    }

    pub(crate) fn calldata(self) -> Vec<u8> {
        let Permit { proxy, owner, to, token, amount, nonce, valid_after, deadline } = self.permit;
        let permit = PermitTransferFrom { permitted: TokenPermissions { token, amount }, nonce, deadline };
        let signature = self.signature;
        match proxy {
            Proxy::Exact => {
                let witness = Exact::Witness { to, validAfter: valid_after };
                Exact::settleCall { permit, owner, witness, signature }.abi_encode()
            }
            Proxy::Upto { facilitator } => {
                let witness = Upto::Witness { to, facilitator, validAfter: valid_after };
                Upto::settleCall { permit, amount: self.units, owner, witness, signature }.abi_encode()
            }
        }
    }
}
