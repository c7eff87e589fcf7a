//! One way to pay: an element of `accepts`.

use alloy_primitives::{Address, U256};
use bursar_money::{Asset, Network};
use serde::Deserialize;
use serde_json::{Value, json};

use super::EXACT;
use crate::excerpt;
use crate::text::{address, decimal, typed};

/// An offer that is fully understood: `exact`, on an EVM network, by EIP-3009, to one payee.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Offer {
    /// The chain.
    pub network: Network,
    /// The token's contract.
    pub asset: Address,
    /// The payee.
    pub pay_to: Address,
    /// The price.
    pub amount_units: u128,
    /// How long the seller wants the payment to stay spendable.
    pub max_timeout_seconds: u64,
    /// When the seller settles.
    pub flow: Flow,
}

/// `extra.paymentFlow`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Flow {
    /// After the work.
    #[default]
    Authorization,
    /// Before it.
    Upfront,
}

/// Why an offer cannot be paid.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum UnsupportedOffer {
    /// Another scheme.
    #[error("the scheme {0} is not supported")]
    Scheme(String),
    /// Not an EVM network.
    #[error("the network {0} is not supported")]
    Network(String),
    /// A flow, transfer method or split that is not implemented.
    #[error("extra.{0} is {1}, which is not supported")]
    Extra(&'static str, String),
    /// The wrong shape.
    #[error("the offer cannot be read: {0}")]
    Malformed(String),
}

impl Offer {
    /// Reads a seller's offer. The token's domain in `extra` is ignored: only the asset table is believed.
    pub fn read(offer: &Value) -> Result<Self, UnsupportedOffer> {
        let shown = |value: &Value| excerpt(&value.to_string(), 64).into_owned();
        if offer["scheme"] != EXACT {
            return Err(UnsupportedOffer::Scheme(shown(&offer["scheme"])));
        }
        let network = offer["network"].as_str().and_then(|network| network.parse().ok());
        let network = network.ok_or_else(|| UnsupportedOffer::Network(shown(&offer["network"])))?;

        let extra = &offer["extra"];
        let unsupported = |key| Err(UnsupportedOffer::Extra(key, shown(&extra[key])));
        let flow = match &extra["paymentFlow"] {
            flow if flow.is_null() || flow == "authorization" => Flow::Authorization,
            flow if flow == "upfront" => Flow::Upfront,
            _ => return unsupported("paymentFlow"),
        };
        if !extra["assetTransferMethod"].is_null() && extra["assetTransferMethod"] != "eip3009" {
            return unsupported("assetTransferMethod");
        }
        if !extra["splits"].is_null() && extra["splits"] != json!([]) {
            return unsupported("splits");
        }

        let Fields { asset, pay_to, amount, max_timeout_seconds } =
            typed(offer).map_err(UnsupportedOffer::Malformed)?;
        let amount_units = amount.try_into().map_err(|_| UnsupportedOffer::Malformed("amount: too large".into()))?;
        Ok(Self { network, asset, pay_to, amount_units, max_timeout_seconds, flow })
    }

    /// The offer as a seller writes it. `asset` is the table's entry for its token, and gives the domain.
    pub fn to_json(&self, asset: &Asset) -> Value {
        let mut extra = json!({ "name": asset.name, "version": asset.version });
        if self.flow == Flow::Upfront {
            extra["paymentFlow"] = "upfront".into();
        }
        json!({
            "scheme": EXACT,
            "network": self.network,
            "amount": self.amount_units.to_string(),
            "asset": self.asset.to_string(),
            "payTo": self.pay_to.to_string(),
            "maxTimeoutSeconds": self.max_timeout_seconds,
            "extra": extra,
        })
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Fields {
    #[serde(with = "address")]
    asset: Address,
    #[serde(with = "address")]
    pay_to: Address,
    #[serde(with = "decimal")]
    amount: U256,
    max_timeout_seconds: u64,
}
