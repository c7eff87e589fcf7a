//! The canonical action: who calls what, and the payment that goes with it.
//!
//! Fields stand in the order of their JSON names, and hold no number that could be rounded, so that an action
//! serialises in RFC 8785 form as it is.

use alloy_primitives::{Address, B256};
use bursar_money::Network;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::text::decimal;

/// One call and its payment. Every role derives or receives this, and they compare [digests](Self::digest).
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Action {
    /// At what price.
    pub payment: Payment,
    /// Who asks.
    pub principal: Principal,
    /// For what.
    pub request: Request,
    /// Always [`VERSION`](crate::VERSION).
    pub v: u32,
}

impl Action {
    /// The `canonicalDigest`: SHA-256 of the action's RFC 8785 form.
    pub fn digest(&self) -> B256 {
        let canonical = serde_json::to_vec(self).expect("an action holds only strings and a small integer");
        B256::new(Sha256::digest(canonical).into())
    }
}

/// An agent. The same subject at another issuer is another agent.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Principal {
    /// The token's issuer.
    pub iss: String,
    /// The token's subject.
    pub sub: String,
}

/// A call, with its arguments reduced to a digest so that the signer and the evidence never hold them.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Request {
    /// The JSON-RPC method.
    pub method: String,
    /// The vendor's own name for the tool.
    pub name: String,
    /// Covers the parameters and forwarded headers, less what changes between retries.
    pub params_digest: B256,
    /// Where the call goes.
    pub url: String,
}

/// An EIP-3009 authorization, less the nonce, which is derived from the action that holds this.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Payment {
    /// In the token's smallest units.
    #[serde(with = "decimal")]
    pub amount: u128,
    /// The token's contract.
    pub asset: Address,
    /// The chain.
    pub network: Network,
    /// The payee.
    pub pay_to: Address,
    /// The wallet that pays.
    pub payer: Address,
    /// The x402 scheme.
    pub scheme: String,
    /// Unix seconds, exclusive.
    #[serde(with = "decimal")]
    pub valid_after: u64,
    /// Unix seconds, exclusive.
    #[serde(with = "decimal")]
    pub valid_before: u64,
}

impl Payment {
    /// Whether it only stands in for a payment: the call was refused before its vendor could state a price.
    pub fn is_unquoted(&self) -> bool {
        self.scheme.is_empty()
    }
}
