//! Exact decimal numbers.

use std::fmt;

/// The number `digits / 10^scale`, with no trailing zero after the point.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Decimal {
    digits: u128,
    scale: u32,
}

impl Decimal {
    /// The number `digits / 10^scale`.
    pub fn new(mut digits: u128, mut scale: u32) -> Self {
        while scale > 0 && digits.is_multiple_of(10) {
            digits /= 10;
            scale -= 1;
        }
        Self { digits, scale }
    }

    /// Reads `1000.5` or `1,000.5`. A comma anywhere but between thousands may be a decimal comma, and is refused.
    pub(crate) fn parse(text: &str) -> Option<Self> {
        let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
        if let Some((first, rest)) = whole.split_once(',') {
            let leads = (1..=3).contains(&first.len()) && !first.starts_with('0');
            if !leads || rest.split(',').any(|group| group.len() != 3) {
                return None;
            }
        }
        let whole = if whole.is_empty() && !fraction.is_empty() { "0" } else { whole };
        // Zeros at the end could overflow a number that fits without them.
        let fraction = fraction.trim_end_matches('0');
        let digits = whole.replace(',', "") + fraction;
        if !digits.bytes().all(|digit| digit.is_ascii_digit()) {
            return None;
        }
        Some(Self::new(digits.parse().ok()?, fraction.len().try_into().ok()?))
    }

    /// The number times `10^decimals`, if that is a whole number that fits.
    pub(crate) fn shifted(self, decimals: u32) -> Option<u128> {
        self.digits.checked_mul(10u128.checked_pow(decimals.checked_sub(self.scale)?)?)
    }

    pub(crate) fn scale(self) -> u32 {
        self.scale
    }
}

/// The precision, if given, is the least number of decimals to show. Nothing is ever rounded.
impl fmt::Display for Decimal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let scale = self.scale as usize;
        let digits = format!("{:0width$}", self.digits, width = scale + 1);
        let (whole, fraction) = digits.split_at(digits.len() - scale);
        match scale.max(f.precision().unwrap_or(0)) {
            0 => f.write_str(whole),
            shown => write!(f, "{whole}.{fraction:0<shown$}"),
        }
    }
}
