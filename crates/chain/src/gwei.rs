//! Amounts of ether as people write them.

use alloy_primitives::utils::{ParseUnits, Unit};
use serde::Deserialize;

pub(crate) const WEI_PER_GWEI: u128 = 1_000_000_000;

/// A price in gwei, such as `500` or `0.05`.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(try_from = "String")]
pub struct Gwei {
    /// The same in wei.
    pub wei: u128,
}

impl TryFrom<String> for Gwei {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let is_short_decimal = text.len() <= 24 && text.chars().all(|it| it.is_ascii_digit() || it == '.');
        match is_short_decimal.then(|| ParseUnits::parse_units(&text, Unit::GWEI)) {
            Some(Ok(ParseUnits::U256(wei))) if !wei.is_zero() => Ok(Self { wei: wei.saturating_to() }),
            _ => Err("expected a number of gwei above zero, such as 50 or 0.05"),
        }
    }
}

/// `wei` in whole coins, such as ETH.
pub fn in_coins(wei: u128) -> String {
    decimal(wei, Unit::ETHER)
}

/// `wei` in gwei.
pub fn in_gwei(wei: u128) -> String {
    decimal(wei, Unit::GWEI)
}

fn decimal(wei: u128, unit: Unit) -> String {
    ParseUnits::from(wei).format_units(unit).trim_end_matches('0').trim_end_matches('.').into()
}
