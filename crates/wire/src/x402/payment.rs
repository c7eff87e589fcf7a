//! A buyer's payment, which the specification calls `PaymentPayload`.

use alloy_primitives::{Address, Bytes, U256};
use bursar_money::Network;
use http::HeaderMap;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{VERSION, header, identifier, secret};
use crate::Authorization;
use crate::mcp::{Message, meta};
use crate::text::{bytes, decimal, parse_address, typed};

/// A payment of the right shape. Nothing in it has been checked. It holds a signature, so it has no `Debug`.
#[derive(Clone)]
pub struct Payment {
    /// The offer that the buyer says it took.
    pub accepted: Accepted,
    /// What was signed.
    pub authorization: Authorization,
    /// 65 bytes from a key, or anything from a contract wallet.
    pub signature: Bytes,
    /// Its `payment-identifier` id.
    pub id: Option<String>,
    /// The secret that it echoes from its challenge.
    pub secret: Option<String>,
    /// All of it as the buyer wrote it, for the facilitator.
    pub json: Value,
}

/// The echoed offer. Its names stay text, so that an unknown one is a wrong network or asset, and not a wrong shape.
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

impl Payment {
    /// Reads a payment of the `exact` scheme's EIP-3009 form.
    pub fn read(json: Value) -> Result<Self, PaymentError> {
        if !json.is_object() {
            return Err(PaymentError::Malformed("a payment is a JSON object".into()));
        }
        if json["x402Version"] != VERSION {
            return Err(PaymentError::UnsupportedVersion);
        }
        // A derived reader would also take an array for each of these.
        let (accepted, payload) = (&json["accepted"], &json["payload"]);
        for (path, part) in
            [("accepted", accepted), ("payload", payload), ("payload.authorization", &payload["authorization"])]
        {
            if !part.is_object() {
                return Err(PaymentError::Malformed(format!("{path}: expected an object")));
            }
        }
        let Fields { accepted, payload: Payload { authorization, signature } } =
            typed(&json).map_err(PaymentError::Malformed)?;
        let id = identifier::read(&json["extensions"]).map_err(PaymentError::Malformed)?;
        let secret = secret::read(&json["extensions"]).map_err(PaymentError::Malformed)?;
        Ok(Self { accepted, authorization, signature, id, secret, json })
    }

    /// The payment that a request carries, in `PAYMENT-SIGNATURE`, in `_meta` or alike in both.
    pub fn carried(headers: &HeaderMap, message: &Message) -> Result<Option<Self>, PaymentError> {
        let in_header = headers.get(header::PAYMENT_SIGNATURE).map(header::decode).transpose();
        let in_header = in_header.map_err(|cause| PaymentError::Malformed(format!("PAYMENT-SIGNATURE: {cause}")))?;
        match (in_header, message.meta(meta::PAYMENT)) {
            (Some(one), Some(other)) if one != *other => {
                Err(PaymentError::Malformed("the payments in PAYMENT-SIGNATURE and in _meta differ".into()))
            }
            (Some(payment), _) => Self::read(payment).map(Some),
            (None, Some(payment)) => Self::read(payment.clone()).map(Some),
            (None, None) if headers.contains_key(header::X_PAYMENT) => Err(PaymentError::UnsupportedVersion),
            (None, None) => Ok(None),
        }
    }

    /// Writes a payment that echoes the seller's words. `id` is added if `extensions` advertise `payment-identifier`.
    pub fn write(
        offer: &Value,
        resource: Option<&Value>,
        extensions: Option<&Value>,
        authorization: &Authorization,
        signature: &[u8],
        id: &str,
    ) -> Value {
        json!(Self::draft(offer, resource, extensions, authorization, signature, id))
    }

    /// What [`Self::write`] gives, ready to be serialised with no copy of the seller's words.
    pub fn draft<'a>(
        offer: &'a Value,
        resource: Option<&'a Value>,
        extensions: Option<&'a Value>,
        authorization: &'a Authorization,
        signature: &[u8],
        id: &str,
    ) -> impl Serialize + use<'a> {
        let payload = DraftPayload { signature: Bytes::copy_from_slice(signature), authorization };
        let extensions = extensions.map(|extensions| identifier::filled(extensions, id));
        Draft { x402_version: VERSION, accepted: offer, payload, resource, extensions }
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
struct Draft<'a> {
    x402_version: u64,
    accepted: &'a Value,
    payload: DraftPayload<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    resource: Option<&'a Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    extensions: Option<Value>,
}

#[derive(Serialize)]
struct DraftPayload<'a> {
    signature: Bytes,
    authorization: &'a Authorization,
}

#[derive(Deserialize)]
struct Fields {
    accepted: Accepted,
    payload: Payload,
}

#[derive(Deserialize)]
pub(super) struct Payload {
    pub authorization: Authorization,
    #[serde(deserialize_with = "bytes")]
    pub signature: Bytes,
}
