//! An object's key, borrowed from the text unless it has an escape.

use std::borrow::Cow;
use std::fmt;

use serde::de::{Deserialize, Deserializer, Error, Visitor};

/// `serde_json` reads the text under this key as JSON of its own, which no limit or check would have seen.
pub(super) const RESERVED_KEY: &str = "$serde_json::private::RawValue";

pub(super) struct Key<'de>(pub Cow<'de, str>);

impl<'de> Deserialize<'de> for Key<'de> {
    fn deserialize<D: Deserializer<'de>>(parser: D) -> Result<Self, D::Error> {
        parser.deserialize_str(KeyVisitor).map(Self)
    }
}

pub(super) fn repeated_key<E: Error>(key: &str) -> E {
    E::custom(format_args!("the key {:?} is repeated", crate::excerpt(key, 64)))
}

pub(super) fn reserved_key<E: Error>() -> E {
    E::custom(format_args!("the key {RESERVED_KEY:?} is reserved"))
}

struct KeyVisitor;

impl<'de> Visitor<'de> for KeyVisitor {
    type Value = Cow<'de, str>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a string")
    }

    fn visit_borrowed_str<E>(self, key: &'de str) -> Result<Self::Value, E> {
        Ok(key.into())
    }

    fn visit_str<E>(self, key: &str) -> Result<Self::Value, E> {
        Ok(key.to_owned().into())
    }
}
