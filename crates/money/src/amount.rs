//! Amounts as people write them: `$0.02`, `0.02 USDC` or `20000 units`.

use std::{fmt, str::FromStr};

use crate::{Asset, Currency, Value, decimal::Decimal, text::written_as_text};

/// A written amount. It has a value only in terms of an asset: see [`Amount::units_of`] or [`Amount::value_in`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Amount(Written);

/// Why an amount cannot be read, or cannot be used where it stands.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum AmountError {
    /// A number with no unit.
    #[error("`{0}` has no unit: write `${0}` for dollars, or `{0} units` for the token's smallest units")]
    Bare(String),
    /// Not one of the three forms.
    #[error("`{0}` is not an amount: write it like `$0.02`, `0.02 USDC` or `20000 units`, with a point for decimals")]
    Unreadable(String),
    /// `1,500 USDC` is one and a half in much of the world.
    #[error("the comma in `{0}` could mark thousands or decimals: leave it out, or write a point for decimals")]
    AmbiguousComma(String),
    /// It names a currency or token other than the asset's.
    #[error("{amount} is not an amount of {assets}")]
    OtherCurrency {
        /// The amount.
        amount: Amount,
        /// The assets on offer.
        assets: String,
    },
    /// It has different values in different listed assets.
    #[error("{0} is worth different sums in the listed assets: write it in a currency, like `$0.02`")]
    AmbiguousAsset(Amount),
    /// It has more decimals than the token or a budget can count.
    #[error("{0} has more than {1} decimals")]
    TooFine(Amount, u32),
    /// It is too large to count.
    #[error("{0} is too large")]
    TooLarge(Amount),
}

impl Amount {
    /// A number of a token's smallest units.
    pub const fn units(units: u128) -> Self {
        Self(Written::Units(units))
    }

    /// The number, if it is written in units.
    pub const fn as_units(&self) -> Option<u128> {
        if let Written::Units(units) = self.0 { Some(units) } else { None }
    }

    /// The exact number of `asset`'s smallest units, as a price needs.
    pub fn units_of(&self, asset: &Asset) -> Result<u128, AmountError> {
        match &self.0 {
            Written::Units(units) => Ok(*units),
            Written::Named(number, name) if asset.has_symbol_or_currency(name) => {
                self.shift(*number, asset.decimals.into())
            }
            Written::Named(..) => Err(self.other_currency(&[asset])),
        }
    }

    /// Its value as a limit on spending any of `assets`. Units finer than a millionth round down.
    pub fn value_in(&self, assets: &[&Asset]) -> Result<Value, AmountError> {
        let mut values = Vec::new();
        for asset in assets {
            let micros = match &self.0 {
                Written::Units(units) => asset.micros_rounded_down(*units),
                Written::Named(number, name) if asset.has_symbol_or_currency(name) => {
                    self.shift(*number, Value::DECIMALS)?
                }
                Written::Named(..) => continue,
            };
            let micros = u64::try_from(micros).ok().filter(|micros| *micros <= Value::MAX_LIMIT_MICROS);
            let micros = micros.ok_or_else(|| AmountError::TooLarge(self.clone()))?;
            values.push(Value { currency: asset.currency, micros });
        }
        values.dedup();
        match values[..] {
            [value] => Ok(value),
            [] => Err(self.other_currency(assets)),
            _ => Err(AmountError::AmbiguousAsset(self.clone())),
        }
    }

    fn shift(&self, number: Decimal, decimals: u32) -> Result<u128, AmountError> {
        if number.scale() > decimals {
            return Err(AmountError::TooFine(self.clone(), decimals));
        }
        number.shifted(decimals).ok_or_else(|| AmountError::TooLarge(self.clone()))
    }

    fn other_currency(&self, assets: &[&Asset]) -> AmountError {
        let names: Vec<String> = assets.iter().map(|asset| format!("{asset} ({})", asset.currency)).collect();
        let assets = if names.is_empty() { "any listed asset".to_owned() } else { names.join(" or ") };
        AmountError::OtherCurrency { amount: self.clone(), assets }
    }
}

impl FromStr for Amount {
    type Err = AmountError;

    fn from_str(text: &str) -> Result<Self, AmountError> {
        let text = text.trim();
        let unreadable = || AmountError::Unreadable(text.to_owned());
        if let Some(dollars) = text.strip_prefix('$') {
            let number = Decimal::parse(dollars.trim_start()).ok_or_else(unreadable)?;
            return Ok(Self(Written::Named(number, Currency::USD.to_string())));
        }
        let (digits, name) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
        let number = Decimal::parse(digits.trim_end()).ok_or_else(unreadable)?;
        match name.to_uppercase().as_str() {
            "" => Err(AmountError::Bare(text.to_owned())),
            // `1.000 units` is a thousand in much of the world, and units have no fractions.
            "UNIT" | "UNITS" if digits.contains('.') => Err(unreadable()),
            "UNIT" | "UNITS" => number.shifted(0).map(Self::units).ok_or_else(unreadable),
            _ if digits.matches([',', '.']).eq([","]) => Err(AmountError::AmbiguousComma(text.to_owned())),
            name if name.contains(char::is_whitespace) => Err(unreadable()),
            name => Ok(Self(Written::Named(number, name.to_owned()))),
        }
    }
}

impl fmt::Display for Amount {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Written::Units(units) => write!(f, "{units} units"),
            Written::Named(number, name) if name == "USD" => write!(f, "${number:.2}"),
            Written::Named(number, name) => write!(f, "{number} {name}"),
        }
    }
}

written_as_text!(Amount, "An amount with its unit: $0.02, 0.02 USDC or 20000 units.");

#[derive(Clone, Debug, PartialEq, Eq)]
enum Written {
    Units(u128),
    /// A number of a currency or of a token, named in capitals.
    Named(Decimal, String),
}
