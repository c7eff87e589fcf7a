//! Amounts, networks, addresses and the asset table.
//!
//! Money has three forms, and no float touches any of them: an [`Amount`] is what a person wrote, `u128` units are
//! what a token moves, and a [`Value`] is what a budget counts.

mod address;
mod amount;
mod asset;
mod decimal;
mod network;
mod per_currency;
mod text;
mod value;

pub use address::{AddressError, ConfiguredAddress};
pub use alloy_primitives::Address;
pub use amount::{Amount, AmountError};
pub use asset::{Asset, AssetError, AssetRef, Assets, DeclaredAsset};
pub use decimal::Decimal;
pub use network::{Network, NetworkError};
pub use per_currency::PerCurrency;
pub use value::{Currency, CurrencyError, Value};
