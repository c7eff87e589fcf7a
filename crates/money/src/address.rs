//! Addresses as operators write them.

use std::{fmt, str::FromStr};

use alloy_primitives::Address;

use crate::text::written_as_text;

/// An address from a configuration file or a command line. Mixed case is a checksum, and is verified.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ConfiguredAddress(pub Address);

/// Why text is not an address. Neither variant repeats the text, which may be a key pasted in the wrong place.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum AddressError {
    /// It is not `0x` and 40 hex digits.
    #[error("an address is 0x followed by 40 hex digits")]
    Shape,
    /// Its capitals do not match EIP-55.
    #[error("this address has a wrong checksum, so it may hold a typing mistake; copy it again from the wallet")]
    Checksum,
}

impl FromStr for ConfiguredAddress {
    type Err = AddressError;

    fn from_str(text: &str) -> Result<Self, AddressError> {
        let text = text.trim();
        let digits = text.strip_prefix("0x").filter(|digits| digits.len() == 40).ok_or(AddressError::Shape)?;
        let address: Address = digits.parse().map_err(|_| AddressError::Shape)?;
        let has_capitals = digits.bytes().any(|digit| digit.is_ascii_uppercase());
        if has_capitals && address.to_checksum(None) != text {
            return Err(AddressError::Checksum);
        }
        Ok(Self(address))
    }
}

impl fmt::Display for ConfiguredAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl From<ConfiguredAddress> for Address {
    fn from(configured: ConfiguredAddress) -> Self {
        configured.0
    }
}

written_as_text!(ConfiguredAddress, "An EVM address, in lower case or checksummed.");
