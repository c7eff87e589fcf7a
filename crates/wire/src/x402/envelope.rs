//! The part of a buyer's payment that is the same for every scheme. Its `payload` is not read here.

use alloy_primitives::{Address, U256};
use bursar_money::Network;
use http::HeaderMap;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{VERSION, header, identifier, secret};
use crate::mcp::{Message, meta};
use crate::text::{decimal, parse_address, typed};

/// A payment of the right shape. Nothing in it has been checked. It holds a signature, so it has no `Debug`.
#[derive(Clone)]
pub struct Envelope {
    /// The offer that the buyer says it took.
    pub accepted: Accepted,
    /// Its `payment-identifier` id.
    pub id: Option<String>,
    /// The secret that it echoes from its challenge.
    pub secret: Option<String>,
    /// All of it as the buyer wrote it, for the facilitator.
    pub json: Value,
}

/// The echoed offer. Network, asset and payee stay as text, so that an unknown value is reported as a mismatch and
/// not as a malformed payment.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Accepted {
    /// The x402 scheme.
    pub scheme: String,
    network: String,
    asset: String,
    pay_to: String,
    /// In the token's smallest units.
    #[serde(with = "decimal")]
    pub amount: U256,
    /// As the seller stated it, if the buyer is honest.
    pub max_timeout_seconds: u64,
}

/// Why a payment cannot be looked at further.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum PaymentError {
    /// `x402Version` is not 2.
    #[error("x402Version must be {VERSION}")]
    UnsupportedVersion,
    /// Anything else.
    #[error("{0}")]
    Malformed(String),
}

impl Envelope {
    /// Reads a payment of version 2.
    pub fn read(json: Value) -> Result<Self, PaymentError> {
        if !json.is_object() {
            return Err(PaymentError::Malformed("a payment is a JSON object".into()));
        }
        if json["x402Version"] != VERSION {
            return Err(PaymentError::UnsupportedVersion);
        }
        // Serde's derived code would also accept an array for each of these.
        if let Some(member) = ["accepted", "payload"].into_iter().find(|member| !json[member].is_object()) {
            return Err(PaymentError::Malformed(format!("{member}: expected an object")));
        }
        let Fields { accepted } = typed(&json).map_err(PaymentError::Malformed)?;
        let id = identifier::read(&json["extensions"]).map_err(PaymentError::Malformed)?;
        let secret = secret::read(&json["extensions"]).map_err(PaymentError::Malformed)?;
        Ok(Self { accepted, id, secret, json })
    }

    /// The payment that a request carries, in `PAYMENT-SIGNATURE`, in `_meta` or the same in both. In `_meta` it is
    /// an object, or Base64 text as Cloudflare's client writes it.
    pub fn carried(headers: &HeaderMap, message: &Message) -> Result<Option<Self>, PaymentError> {
        Self::in_either(headers, message.meta(meta::PAYMENT))
    }

    /// The payment of a request that is not MCP.
    pub fn in_headers(headers: &HeaderMap) -> Result<Option<Self>, PaymentError> {
        Self::in_either(headers, None)
    }

    fn in_either(headers: &HeaderMap, in_meta: Option<&Value>) -> Result<Option<Self>, PaymentError> {
        let in_header = headers.get(header::PAYMENT_SIGNATURE).map(header::decode).transpose();
        let in_header = in_header.map_err(|cause| PaymentError::Malformed(format!("PAYMENT-SIGNATURE: {cause}")))?;
        let in_meta = in_meta.map(|payment| match payment {
            Value::String(text) => header::decode(text),
            other => Ok(other.clone()),
        });
        let in_meta = in_meta.transpose();
        let in_meta = in_meta.map_err(|cause| PaymentError::Malformed(format!("the payment in _meta: {cause}")))?;
        match (in_header, in_meta) {
            (Some(one), Some(other)) if one != other => {
                Err(PaymentError::Malformed("the payments in PAYMENT-SIGNATURE and in _meta differ".into()))
            }
            (Some(payment), _) | (None, Some(payment)) => Self::read(payment).map(Some),
            (None, None) if headers.contains_key(header::X_PAYMENT) => Err(PaymentError::UnsupportedVersion),
            (None, None) => Ok(None),
        }
    }

    /// Writes a payment that echoes the seller's offer. `id` is added if `extensions` advertise `payment-identifier`.
    pub fn write<'a, P: Serialize>(
        offer: &'a Value,
        resource: Option<&'a Value>,
        extensions: Option<&'a Value>,
        payload: P,
        id: &str,
    ) -> impl Serialize + use<'a, P> {
        let extensions = extensions.map(|extensions| identifier::with_id(extensions, id));
        OutgoingEnvelope { x402_version: VERSION, accepted: offer, payload, resource, extensions }
    }
}

impl Accepted {
    /// The chain, if it is an EVM network.
    pub fn network(&self) -> Option<Network> {
        self.network.parse().ok()
    }

    /// The token's contract, if it is an address.
    pub fn asset(&self) -> Option<Address> {
        parse_address(&self.asset)
    }

    /// The payee, if it is an address.
    pub fn pay_to(&self) -> Option<Address> {
        parse_address(&self.pay_to)
    }
}

/// Whether a request has a header that a seller might take for a payment, readable or not.
pub fn has_payment_header(headers: &HeaderMap) -> bool {
    headers.contains_key(header::PAYMENT_SIGNATURE) || headers.contains_key(header::X_PAYMENT)
}

/// Whether a request holds anything that a seller might take for a payment, readable or not.
pub fn has_payment_material(headers: &HeaderMap, message: &Message) -> bool {
    let in_meta = message.param("_meta").and_then(Value::as_object).into_iter().flatten().any(|(key, value)| {
        !value.is_null() && key.get(..5).is_some_and(|start| ["x402/", "x402."].contains(&&*start.to_ascii_lowercase()))
    });
    in_meta || has_payment_header(headers)
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct OutgoingEnvelope<'a, P> {
    x402_version: u64,
    accepted: &'a Value,
    payload: P,
    #[serde(skip_serializing_if = "Option::is_none")]
    resource: Option<&'a Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    extensions: Option<Value>,
}

#[derive(Deserialize)]
struct Fields {
    accepted: Accepted,
}
