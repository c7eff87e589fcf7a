//! What a seller and a facilitator say to each other. Reasons are free text, since facilitators each have their own.

use std::collections::BTreeMap;

use alloy_primitives::{Address, B256};
use bursar_money::Network;
use http::HeaderMap;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{VERSION, header};
use crate::mcp::{Reply, meta};
use crate::text::parse_word;

/// The `errorReason` of a transaction that was sent and is not yet mined. It is not a failure.
pub const SETTLEMENT_PENDING: &str = "settlement_pending";

/// The body of `/verify` and of `/settle`.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Submission<Payment = Value, Offer = Value> {
    /// Some sellers leave it out; the payment has its own.
    pub x402_version: Option<u64>,
    /// The buyer's payment.
    pub payment_payload: Payment,
    /// The seller's own offer.
    pub payment_requirements: Offer,
}

/// The answer of `/verify`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Verdict {
    /// Whether the payment would settle now.
    pub is_valid: bool,
    /// Why not, as a code.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub invalid_reason: Option<String>,
    /// Why not, as a sentence.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub invalid_message: Option<String>,
    /// Whose payment it is.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub payer: Option<String>,
}

/// The answer of `/settle`, which a seller also passes on to the buyer.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Settlement {
    /// False does not prove that nothing moved.
    pub success: bool,
    /// Why not, as a code.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error_reason: Option<String>,
    /// Why not, as a sentence.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error_message: Option<String>,
    /// Whose payment it is.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub payer: Option<String>,
    /// The transaction's hash, or empty.
    #[serde(default, deserialize_with = "or_default")]
    pub transaction: String,
    /// The chain.
    #[serde(default, deserialize_with = "or_default")]
    pub network: String,
    /// The units that were charged, for a metered scheme.
    #[serde(default, skip_serializing_if = "Option::is_none", deserialize_with = "string_or_none")]
    pub amount: Option<String>,
}

/// The answer of `/supported`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Supported {
    /// What it settles.
    pub kinds: Vec<Kind>,
    /// The extensions that it implements.
    #[serde(default, deserialize_with = "or_default")]
    pub extensions: Vec<String>,
    /// The addresses that it sends from, by network or by a pattern such as `eip155:*`.
    #[serde(default, deserialize_with = "or_default")]
    pub signers: BTreeMap<String, Vec<String>>,
    /// Bursar's addition: the only payees that it settles for, if it has such a list.
    #[serde(rename = "bursar/payees", default, skip_serializing_if = "Option::is_none")]
    pub payees: Option<Vec<Address>>,
}

/// One scheme on one network.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Kind {
    /// The version of x402.
    pub x402_version: u64,
    /// The scheme.
    pub scheme: String,
    /// The chain.
    pub network: String,
    /// What a seller must copy into its offers, such as `facilitatorAddress`.
    #[serde(default, skip_serializing_if = "Value::is_null")]
    pub extra: Value,
}

impl Submission {
    /// The JSON of one: a buyer's `payment`, to be checked against the seller's `offer`.
    pub fn write(payment: &impl Serialize, offer: &Value) -> Vec<u8> {
        let submission =
            Submission { x402_version: Some(VERSION), payment_payload: payment, payment_requirements: offer };
        serde_json::to_vec(&submission).expect("wire types have only string keys")
    }
}

impl Settlement {
    /// The payment was made. The transaction may be unknown to a seller that learned of it from the chain's state.
    pub fn paid(network: Network, payer: Address, transaction: Option<B256>) -> Self {
        Self {
            success: true,
            payer: Some(payer.to_string()),
            transaction: transaction.map(|hash| hash.to_string()).unwrap_or_default(),
            network: network.to_string(),
            ..Self::default()
        }
    }

    /// The payment may yet be made.
    pub fn pending(network: Network, payer: Address, transaction: Option<B256>) -> Self {
        Self {
            success: false,
            error_reason: Some(SETTLEMENT_PENDING.into()),
            ..Self::paid(network, payer, transaction)
        }
    }

    /// What a seller says of the settlement, in the result's `_meta` or else in either version's header.
    pub fn reported(headers: &HeaderMap, reply: Option<&Reply>) -> Option<Self> {
        let read = |report: Value| serde_json::from_value(report).ok();
        let in_meta = reply.and_then(|reply| read(reply.meta(meta::PAYMENT_RESPONSE)?));
        let in_header = headers.get(header::PAYMENT_RESPONSE).or(headers.get(header::X_PAYMENT_RESPONSE));
        in_meta.or_else(|| read(header::decode(in_header?).ok()?))
    }

    /// Whether the outcome is still open.
    pub fn is_pending(&self) -> bool {
        !self.success && self.error_reason.as_deref() == Some(SETTLEMENT_PENDING)
    }

    /// The transaction, if a hash was given.
    pub fn transaction_hash(&self) -> Option<B256> {
        parse_word(&self.transaction)
    }
}

/// Ignores a value that is not a string. The member is only displayed, so it must not make a settlement unreadable.
fn string_or_none<'de, D: serde::Deserializer<'de>>(from: D) -> Result<Option<String>, D::Error> {
    Ok(Value::deserialize(from)?.as_str().map(str::to_owned))
}

/// Optional members may be null.
fn or_default<'de, D: serde::Deserializer<'de>, T: Default + Deserialize<'de>>(from: D) -> Result<T, D::Error> {
    Option::deserialize(from).map(Option::unwrap_or_default)
}
