//! The message that a payer signs, and its form in a payment.

use alloy_primitives::{Address, B256, U256};
use alloy_sol_types::{SolStruct, eip712_domain};
use bursar_money::Network;
use bursar_wire::text::{address, decimal};
use serde::{Deserialize, Serialize};

use super::abi::{ADDRESS, exact_message as exact, upto_message as upto};
use super::proxy::Proxy;

/// Lets a proxy transfer `amount` of `token`, or for `upto` any part of it, from `owner` to `to`, once.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "PermitJson", into = "PermitJson")]
pub struct Permit {
    /// The spender.
    pub proxy: Proxy,
    /// The payer.
    pub owner: Address,
    /// The payee.
    pub to: Address,
    /// The token's contract.
    pub token: Address,
    /// In the token's smallest units.
    pub amount: U256,
    /// Permit2 lets an owner use each nonce once, whatever the token.
    pub nonce: U256,
    /// Unix seconds, inclusive.
    pub valid_after: U256,
    /// Unix seconds, inclusive.
    pub deadline: U256,
}

impl Permit {
    pub(crate) fn signing_hash(&self, network: Network) -> B256 {
        let Self { proxy, to, token, amount, nonce, valid_after, deadline, .. } = *self;
        let domain = eip712_domain! { name: "Permit2", chain_id: network.chain_id(), verifying_contract: ADDRESS, };
        let spender = proxy.address();
        match proxy {
            Proxy::Exact => {
                let (permitted, witness) =
                    (exact::TokenPermissions { token, amount }, exact::Witness { to, validAfter: valid_after });
                exact::PermitWitnessTransferFrom { permitted, spender, nonce, deadline, witness }
                    .eip712_signing_hash(&domain)
            }
            Proxy::Upto { facilitator } => {
                let (permitted, witness) = (
                    upto::TokenPermissions { token, amount },
                    upto::Witness { to, facilitator, validAfter: valid_after },
                );
                upto::PermitWitnessTransferFrom { permitted, spender, nonce, deadline, witness }
                    .eip712_signing_hash(&domain)
            }
        }
    }
}

/// `permit2Authorization`.
#[derive(Serialize, Deserialize)]
struct PermitJson {
    #[serde(with = "address")]
    from: Address,
    permitted: Permitted,
    #[serde(with = "address")]
    spender: Address,
    #[serde(with = "decimal")]
    nonce: U256,
    #[serde(with = "decimal")]
    deadline: U256,
    witness: Witness,
}

#[derive(Serialize, Deserialize)]
struct Permitted {
    #[serde(with = "address")]
    token: Address,
    #[serde(with = "decimal")]
    amount: U256,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Witness {
    #[serde(with = "address")]
    to: Address,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    facilitator: Option<Facilitator>,
    #[serde(with = "decimal")]
    valid_after: U256,
}

#[derive(Serialize, Deserialize)]
struct Facilitator(#[serde(with = "address")] Address);

impl TryFrom<PermitJson> for Permit {
    type Error = String;

    fn try_from(PermitJson { from, permitted, spender, nonce, deadline, witness }: PermitJson) -> Result<Self, String> {
        let (Permitted { token, amount }, Witness { to, facilitator, valid_after }) = (permitted, witness);
        let proxy = match (spender, facilitator) {
            (Proxy::EXACT, None) => Proxy::Exact,
            (Proxy::UPTO, Some(Facilitator(facilitator))) => Proxy::Upto { facilitator },
            (Proxy::EXACT | Proxy::UPTO, _) => {
                return Err("the witness names a facilitator for `upto`, and only then".into());
            }
            _ => return Err(format!("the spender {spender} is not one of x402's proxies")),
        };
        Ok(Self { proxy, owner: from, to, token, amount, nonce, valid_after, deadline })
    }
}

impl From<Permit> for PermitJson {
    fn from(Permit { proxy, owner, to, token, amount, nonce, valid_after, deadline }: Permit) -> Self {
        let facilitator = match proxy {
            Proxy::Exact => None,
            Proxy::Upto { facilitator } => Some(Facilitator(facilitator)),
        };
        let (permitted, witness) = (Permitted { token, amount }, Witness { to, facilitator, valid_after });
        Self { from: owner, permitted, spender: proxy.address(), nonce, deadline, witness }
    }
}
