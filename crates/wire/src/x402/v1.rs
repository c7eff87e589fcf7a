//! x402 version 1, as far as a buyer needs it. Networks go by name, and a payment does not echo its offer.

use alloy_primitives::Bytes;
use bursar_money::Network;
use serde::Deserialize;
use serde_json::{Value, json};

use super::payment::Payload;
use super::{Offer, PaymentError, UnsupportedOffer};
use crate::text::typed;
use crate::{Authorization, excerpt};

/// Its `x402Version`.
pub const VERSION: u64 = 1;

/// A payment of the right shape. It does not name its token: only the signature's domain does.
#[derive(Clone)]
pub struct Payment {
    /// The x402 scheme.
    pub scheme: String,
    /// The chain.
    pub network: Network,
    /// What was signed.
    pub authorization: Authorization,
    /// The payer's.
    pub signature: Bytes,
}

impl Payment {
    /// Reads a payment of the `exact` scheme's EIP-3009 form.
    pub fn read(json: &Value) -> Result<Self, PaymentError> {
        #[derive(Deserialize)]
        struct Fields {
            scheme: String,
            payload: Payload,
        }
        let network = network_of(json).filter(|_| json["x402Version"] == VERSION);
        let network =
            network.ok_or_else(|| PaymentError::Malformed("it is not of version 1 on a known network".into()))?;
        let Fields { scheme, payload: Payload { authorization, signature } } =
            typed(json).map_err(PaymentError::Malformed)?;
        Ok(Self { scheme, network, authorization, signature })
    }

    /// Writes a payment of a seller's `offer`.
    pub fn write(offer: &Value, authorization: &Authorization, signature: &[u8]) -> Value {
        let payload = json!({ "signature": Bytes::copy_from_slice(signature), "authorization": authorization });
        json!({ "x402Version": VERSION, "scheme": offer["scheme"], "network": offer["network"], "payload": payload })
    }
}

/// Whether an offer that could be read is of this version. Version 2 takes no network by name, and this no other.
pub fn is_offer(offer: &Value) -> bool {
    network_of(offer).is_some()
}

pub(super) fn read_offer(offer: &Value) -> Result<Offer, UnsupportedOffer> {
    let unknown = || UnsupportedOffer::Network(excerpt(&offer["network"].to_string(), 64).into_owned());
    let network = network_of(offer).ok_or_else(unknown)?;
    let mut renamed = offer.clone();
    (renamed["network"], renamed["amount"]) = (json!(network), offer["maxAmountRequired"].clone());
    Offer::read(&renamed)
}

fn network_of(object: &Value) -> Option<Network> {
    let (_, chain_id) = NETWORKS.iter().find(|(name, _)| object["network"] == *name)?;
    format!("eip155:{chain_id}").parse().ok()
}

const NETWORKS: [(&str, u64); 17] = [
    ("abstract", 2741),
    ("abstract-testnet", 11_124),
    ("arbitrum", 42_161),
    ("avalanche", 43_114),
    ("avalanche-fuji", 43_113),
    ("base", 8453),
    ("base-sepolia", 84_532),
    ("educhain", 41_923),
    ("ethereum", 1),
    ("iotex", 4689),
    ("peaq", 3338),
    ("polygon", 137),
    ("polygon-amoy", 80_002),
    ("sei", 1329),
    ("sei-testnet", 1328),
    ("sepolia", 11_155_111),
    ("story", 1514),
];
