//! What budgets and limits count: millionths of a currency, whatever the token or network.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};

use crate::{decimal::Decimal, text::written_as_text};

/// A sum in a currency.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Value {
    /// What it is counted in.
    pub currency: Currency,
    /// Millionths of the currency. At most `i64::MAX`, so it fits a database column and two never overflow a `u64`.
    pub micros: u64,
}

/// A currency code of two to eight capitals or digits, such as `USD`.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Currency([u8; 8]);

/// The text is not a currency code.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("`{0}` is not a currency; write two to eight letters or digits, such as USD")]
pub struct CurrencyError(String);

impl Value {
    /// The number of decimals that a value keeps.
    pub const DECIMALS: u32 = 6;

    /// The largest limit that can be configured: 10^12 of the currency.
    pub const MAX_LIMIT_MICROS: u64 = 10u64.pow(18);

    /// The sum as a plain decimal with no currency, such as `0.0011`.
    pub fn decimal(self) -> String {
        format!("{:.2}", Decimal::new(self.micros.into(), Self::DECIMALS))
    }
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.currency {
            Currency::USD => write!(f, "${}", self.decimal()),
            other => write!(f, "{} {other}", self.decimal()),
        }
    }
}

impl Currency {
    /// The currency of `$`.
    pub const USD: Self = Self(*b"USD\0\0\0\0\0");
}

impl FromStr for Currency {
    type Err = CurrencyError;

    fn from_str(text: &str) -> Result<Self, CurrencyError> {
        if !(2..=8).contains(&text.len()) || !text.bytes().all(|letter| letter.is_ascii_alphanumeric()) {
            return Err(CurrencyError(text.to_owned()));
        }
        let mut code = [0; 8];
        code[..text.len()].copy_from_slice(text.as_bytes());
        code.make_ascii_uppercase();
        Ok(Self(code))
    }
}

impl fmt::Display for Currency {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(String::from_utf8_lossy(&self.0).trim_end_matches('\0'))
    }
}

impl fmt::Debug for Currency {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

written_as_text!(Currency, "A currency code, such as USD.");
