//! The tokens that Bursar knows, each with the EIP-712 domain that it signs under.

use std::{fmt, str::FromStr};

use alloy_primitives::{Address, address};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::{ConfiguredAddress, Currency, Network, Value, decimal::Decimal, text::written_as_text};

/// An EIP-3009 token on one network.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Asset {
    /// The network that it is on.
    pub network: Network,
    /// Its contract.
    pub address: Address,
    /// What the configuration calls it.
    pub symbol: String,
    /// The `name` of its EIP-712 domain.
    pub name: String,
    /// The `version` of its EIP-712 domain.
    pub version: String,
    /// One token is `10^decimals` units.
    pub decimals: u8,
    /// The currency that this token is pegged to, one for one.
    pub currency: Currency,
}

/// The asset table: built-in USDC and whatever the configuration declares. Nothing a vendor says changes it.
#[derive(Clone, Debug)]
pub struct Assets(Vec<Asset>);

/// A name for an asset in the table, written `NETWORK/SYMBOL` or `NETWORK/ADDRESS`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct AssetRef {
    /// The part before the slash.
    pub network: Network,
    /// The part after it.
    pub symbol: String,
}

/// An entry of the `assets:` section: a token that is not built in.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct DeclaredAsset {
    /// The token's contract.
    pub address: ConfiguredAddress,
    /// The `name` of its EIP-712 domain.
    pub name: String,
    /// The `version` of its EIP-712 domain.
    pub version: String,
    /// One token is 10^decimals units.
    pub decimals: u8,
    /// The currency that this token is pegged to one for one, such as USD.
    pub currency: Currency,
}

/// Why an asset cannot be named or declared.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum AssetError {
    /// The text is not `NETWORK/SYMBOL`.
    #[error("`{0}` is not an asset; write NETWORK/SYMBOL, such as eip155:8453/USDC")]
    Unreadable(String),
    /// The table has no such asset.
    #[error("{0} is not built in; declare it under `assets:` with its address, name, version, decimals and currency")]
    Unknown(AssetRef),
    /// Its symbol or address is taken on that network.
    #[error("this symbol or address already belongs to {0}")]
    Taken(String),
    /// More decimals than a `u128` leaves room for.
    #[error("a token may have at most {MAX_DECIMALS} decimals")]
    Decimals,
}

impl Asset {
    /// What a payment of `units` counts as. It rounds up, and a sum too large to store counts as more than any limit.
    pub fn value_of(&self, units: u128) -> Value {
        let (up, down) = self.micros_per_unit();
        let micros = i64::try_from(units.saturating_mul(up).div_ceil(down)).unwrap_or(i64::MAX);
        Value { currency: self.currency, micros: micros.unsigned_abs() }
    }

    /// `units` for people to read, such as `0.0011 USDC`.
    pub fn show(&self, units: u128) -> String {
        format!("{} {}", self.decimal(units), self.symbol)
    }

    /// `units` as an exact number of tokens, and so of the currency, such as `0.0011`.
    pub fn decimal(&self, units: u128) -> String {
        format!("{:.2}", Decimal::new(units, self.decimals.into()))
    }

    pub(crate) fn micros_rounded_down(&self, units: u128) -> u128 {
        let (up, down) = self.micros_per_unit();
        units.saturating_mul(up) / down
    }

    pub(crate) fn has_symbol_or_currency(&self, name: &str) -> bool {
        self.symbol.to_uppercase() == name || self.currency.to_string() == name
    }

    /// As a numerator and a denominator, one of which is 1.
    fn micros_per_unit(&self) -> (u128, u128) {
        let decimals = u32::from(self.decimals);
        (10u128.pow(Value::DECIMALS.saturating_sub(decimals)), 10u128.pow(decimals.saturating_sub(Value::DECIMALS)))
    }
}

impl fmt::Display for Asset {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.network, self.symbol)
    }
}

impl Assets {
    /// USDC on Ethereum, Polygon, Base, Arbitrum, Avalanche and Base Sepolia.
    pub fn built_in() -> Self {
        let usdc = |(chain_id, address, name): (u64, Address, &str)| Asset {
            network: Network::new(chain_id),
            address,
            symbol: "USDC".to_owned(),
            name: name.to_owned(),
            version: "2".to_owned(),
            decimals: 6,
            currency: Currency::USD,
        };
        Self(USDC.map(usdc).into())
    }

    /// Adds a token. A declaration cannot replace an entry, so a built-in domain stays pinned.
    pub fn declare(&mut self, reference: &AssetRef, declared: &DeclaredAsset) -> Result<(), AssetError> {
        let DeclaredAsset { address, name, version, decimals, currency } = declared.clone();
        if let Some(taken) = self.resolve(reference).ok().or(self.find(reference.network, address.0)) {
            return Err(AssetError::Taken(taken.to_string()));
        }
        if decimals > MAX_DECIMALS {
            return Err(AssetError::Decimals);
        }
        let AssetRef { network, symbol } = reference.clone();
        self.0.push(Asset { network, address: address.0, symbol, name, version, decimals, currency });
        Ok(())
    }

    /// The asset that a configuration names.
    pub fn resolve(&self, reference: &AssetRef) -> Result<&Asset, AssetError> {
        let address = reference.symbol.parse::<ConfiguredAddress>().ok().map(Address::from);
        self.iter()
            .filter(|asset| asset.network == reference.network)
            .find(|asset| asset.symbol.eq_ignore_ascii_case(&reference.symbol) || Some(asset.address) == address)
            .ok_or_else(|| AssetError::Unknown(reference.clone()))
    }

    /// The asset that terms or a payment name.
    pub fn find(&self, network: Network, address: Address) -> Option<&Asset> {
        self.iter().find(|asset| asset.network == network && asset.address == address)
    }

    /// Every asset, built-in ones first.
    pub fn iter(&self) -> impl Iterator<Item = &Asset> {
        self.0.iter()
    }
}

impl FromStr for AssetRef {
    type Err = AssetError;

    fn from_str(text: &str) -> Result<Self, AssetError> {
        text.trim()
            .split_once('/')
            .filter(|(_, symbol)| !symbol.is_empty())
            .and_then(|(network, symbol)| Some(Self { network: network.parse().ok()?, symbol: symbol.to_owned() }))
            .ok_or_else(|| AssetError::Unreadable(text.to_owned()))
    }
}

impl fmt::Display for AssetRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.network, self.symbol)
    }
}

written_as_text!(AssetRef, "An asset as NETWORK/SYMBOL, such as eip155:8453/USDC.");

const MAX_DECIMALS: u8 = 24;

/// Chain id, contract and domain name. The name differs between chains, and a wrong one makes every signature invalid.
const USDC: [(u64, Address, &str); 6] = [
    (1, address!("0xA0b86991c6218b36c1d19D4a2e9Eb0cE3606eB48"), "USD Coin"),
    (137, address!("0x3c499c542cEF5E3811e1192ce70d8cC03d5c3359"), "USD Coin"),
    (8453, address!("0x833589fCD6eDb6E08f4c7C32D4f71b54bdA02913"), "USD Coin"),
    (42161, address!("0xaf88d065e77c8cC2239327C5EDb3A432268e5831"), "USD Coin"),
    (43114, address!("0xB97EF9Ef8734C71904D8002F8b6Bc66Dd9c48a6E"), "USD Coin"),
    (84532, address!("0x036CbD53842c5426634e7929541eC2318f3dCF7e"), "USDC"),
];
