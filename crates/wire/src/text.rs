//! Strict text forms for numbers, addresses and bytes on the wire. The libraries' own parsers accept too much.

use alloy_primitives::{Address, B256, Bytes, U256, hex};
use serde::de::Error;
use serde::{Deserialize, Deserializer, Serializer};

use crate::excerpt;

/// A number below 2^256, as a decimal string.
#[allow(missing_docs)]
pub mod decimal {
    use super::*;

    pub fn serialize<S: Serializer>(number: &U256, to: S) -> Result<S::Ok, S::Error> {
        to.collect_str(number)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<U256, D::Error> {
        read(from, "an unsigned decimal string below 2^256", |text| {
            let digits_only = !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit());
            digits_only.then(|| U256::from_str_radix(text, 10).ok())?
        })
    }
}

/// An address, written with its checksum.
#[allow(missing_docs)]
pub mod address {
    use super::*;

    pub fn serialize<S: Serializer>(address: &Address, to: S) -> Result<S::Ok, S::Error> {
        to.collect_str(address)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Address, D::Error> {
        read(from, "an address: 0x and 40 hex digits", parse_address)
    }
}

/// Reads an address in either letter case, since peers do not agree on checksums.
pub fn parse_address(text: &str) -> Option<Address> {
    prefixed(text)?.parse().ok()
}

pub(crate) fn parse_word(text: &str) -> Option<B256> {
    prefixed(text)?.parse().ok()
}

/// Reads 32 bytes as hex.
pub fn word<'de, D: Deserializer<'de>>(from: D) -> Result<B256, D::Error> {
    read(from, "0x and 64 hex digits", parse_word)
}

/// Reads any number of bytes as hex.
pub fn bytes<'de, D: Deserializer<'de>>(from: D) -> Result<Bytes, D::Error> {
    read(from, "0x and pairs of hex digits", |text| hex::decode(prefixed(text)?).ok().map(Bytes::from))
}

fn prefixed(text: &str) -> Option<&str> {
    text.starts_with("0x").then_some(text)
}

/// The error does not repeat the value, which may be a signature.
fn read<'de, D: Deserializer<'de>, T>(
    from: D,
    expected: &str,
    parse: impl Fn(&str) -> Option<T>,
) -> Result<T, D::Error> {
    let text = String::deserialize(from).ok();
    text.and_then(|text| parse(&text)).ok_or_else(|| D::Error::custom(format_args!("expected {expected}")))
}

/// Reads a typed view of `value`. The error names the member that is wrong.
pub fn typed<'a, T: Deserialize<'a>>(value: &'a serde_json::Value) -> Result<T, String> {
    // Tracking the path is slow, so it is done only in a second pass, after an error.
    T::deserialize(value)
        .or_else(|_| serde_path_to_error::deserialize(value))
        .map_err(|error| excerpt(&error.to_string(), 200).into_owned())
}
