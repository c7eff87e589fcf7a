//! Parsing that refuses what other parsers would read differently.

use std::fmt;

use serde::de::{DeserializeSeed, Deserializer, Error, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value, map::Entry};

use super::JsonError;

/// Parses one JSON value that repeats no key and nests at most `max_depth` levels.
pub fn parse(bytes: &[u8], max_depth: u8) -> Result<Value, JsonError> {
    let mut parser = serde_json::Deserializer::from_slice(bytes);
    let value = Strict { depth: 0, max_depth }.deserialize(&mut parser)?;
    parser.end()?;
    Ok(value)
}

pub(super) fn repeated_key<E: Error>(key: &str) -> E {
    E::custom(format_args!("the key {:?} is repeated", crate::excerpt(key, 64)))
}

#[derive(Clone, Copy)]
struct Strict {
    depth: u8,
    max_depth: u8,
}

impl Strict {
    fn deeper<E: Error>(self) -> Result<Self, E> {
        if self.depth == self.max_depth {
            return Err(E::custom(format_args!("the JSON depth limit of {} is exceeded", self.max_depth)));
        }
        Ok(Self { depth: self.depth + 1, ..self })
    }
}

impl<'de> DeserializeSeed<'de> for Strict {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, parser: D) -> Result<Value, D::Error> {
        parser.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Strict {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("JSON")
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_bool<E>(self, value: bool) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_i64<E>(self, value: i64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_u64<E>(self, value: u64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_f64<E>(self, value: f64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_str<E>(self, value: &str) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut source: A) -> Result<Value, A::Error> {
        let inner = self.deeper()?;
        let mut elements = Vec::new();
        while let Some(element) = source.next_element_seed(inner)? {
            elements.push(element);
        }
        Ok(elements.into())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut source: A) -> Result<Value, A::Error> {
        let inner = self.deeper()?;
        let mut members = Map::new();
        while let Some(key) = source.next_key::<String>()? {
            match members.entry(key) {
                Entry::Occupied(member) => return Err(repeated_key(member.key())),
                Entry::Vacant(member) => member.insert(source.next_value_seed(inner)?),
            };
        }
        Ok(members.into())
    }
}
