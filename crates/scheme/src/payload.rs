//! A buyer's payment: x402's envelope, and the signed message inside it.

use alloy_primitives::{Address, Bytes};
use bursar_wire::text::{bytes, parse_address, typed};
use bursar_wire::x402::{Accepted, Envelope, PaymentError};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::Authorization;
use crate::eip3009::Transfer;
use crate::permit2::Permit;

/// A payment of the right shape. Nothing in it has been checked. It holds a signature, so it has no `Debug`.
#[derive(Clone)]
pub struct PaymentPayload {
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

impl PaymentPayload {
    /// Reads a payment of x402 version 2.
    pub fn read(json: Value) -> Result<Self, PaymentError> {
        Self::open(Envelope::read(json)?)
    }

    /// The payer that a payment names, even one that cannot be read as a whole.
    pub fn named_payer(json: &Value) -> Option<Address> {
        let payer_in = |member| json["payload"][member]["from"].as_str().and_then(parse_address);
        payer_in("authorization").or_else(|| payer_in("permit2Authorization"))
    }

    /// The spender that a payment names. [`PaymentPayload::read`] refuses an unknown one as malformed.
    pub fn named_spender(json: &Value) -> Option<Address> {
        json["payload"]["permit2Authorization"]["spender"].as_str().and_then(parse_address)
    }

    /// Reads the `payload` of an envelope.
    pub fn open(Envelope { accepted, id, secret, json }: Envelope) -> Result<Self, PaymentError> {
        let (authorization, signature) = read_signed(&json)?;
        Ok(Self { accepted, authorization, signature, id, secret, json })
    }
}

impl Authorization {
    /// The `payload` of a payment that carries this message.
    pub fn payload(self, signature: &[u8]) -> impl Serialize + use<> {
        #[derive(Serialize)]
        struct Payload {
            signature: Bytes,
            #[serde(flatten)]
            authorization: Authorization,
        }
        Payload { signature: Bytes::copy_from_slice(signature), authorization: self }
    }
}

/// The message and the signature in a payment's `payload`, in either version of x402.
pub(crate) fn read_signed(payment: &Value) -> Result<(Authorization, Bytes), PaymentError> {
    #[derive(Deserialize)]
    struct Payment {
        payload: Payload,
    }

    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Payload {
        authorization: Option<Transfer>,
        permit2_authorization: Option<Permit>,
        #[serde(deserialize_with = "bytes")]
        signature: Bytes,
    }

    // Serde's derived code would also accept an array for each of these, which other software would read differently.
    for path in [
        "",
        "/authorization",
        "/permit2Authorization",
        "/permit2Authorization/permitted",
        "/permit2Authorization/witness",
    ] {
        if payment["payload"].pointer(path).is_some_and(Value::is_array) {
            return Err(PaymentError::Malformed(format!("payload{}: expected an object", path.replace('/', "."))));
        }
    }
    let Payment { payload } = typed(payment).map_err(PaymentError::Malformed)?;
    match (payload.authorization, payload.permit2_authorization) {
        (Some(transfer), None) => Ok((Authorization::Eip3009(transfer), payload.signature)),
        (None, Some(permit)) => Ok((Authorization::Permit2(permit), payload.signature)),
        _ => Err(PaymentError::Malformed("payload: expected either `authorization` or `permit2Authorization`".into())),
    }
}
