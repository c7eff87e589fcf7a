//! Parsing that refuses what other parsers would read differently.

use std::fmt;

use bytes::Bytes;
use serde::de::{DeserializeSeed, Deserializer, Error, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;
use serde_json::{Map, Value, map::Entry};

use super::check::{Depth, check};
use super::key::{RESERVED_KEY, repeated_key, reserved_key};
use super::size::too_many_values;
use super::{JsonError, MAX_VALUES, Raw};

/// Parses one JSON value that repeats no key, nests at most `max_depth` levels and holds at most [`MAX_VALUES`].
pub fn parse(bytes: &[u8], max_depth: u8) -> Result<Value, JsonError> {
    Ok(build(bytes, max_depth, None, &mut Progress { values: 0, max_values: MAX_VALUES, raw: Vec::new() })?)
}

/// The members of an object that are left out of the tree. No key may be named at two levels.
pub(crate) struct RawMembers {
    pub keys: &'static [&'static str],
    /// The same for the object that is one of its other members.
    pub within: Option<(&'static str, &'static RawMembers)>,
}

/// A tree, and the members that were left out of it.
pub(crate) struct Outline {
    pub tree: Value,
    /// How many values the tree holds.
    pub values: usize,
    pub raw: Vec<(&'static str, Raw)>,
}

/// As [`parse`], but the members that `raw` names are only checked, and may hold any number of values.
pub(crate) fn parse_outline(
    bytes: &Bytes,
    max_depth: u8,
    max_values: usize,
    raw: &'static RawMembers,
) -> Result<Outline, JsonError> {
    let mut progress = Progress { values: 0, max_values, raw: Vec::new() };
    // A member is checked on its own, so only a check of the whole says where in the text a fault is.
    let locate = |error| check(bytes, Depth::up_to(max_depth)).err().unwrap_or(error);
    let tree = build(bytes, max_depth, Some(raw), &mut progress).map_err(locate)?;
    let raw = progress.raw.into_iter().map(|(key, member)| (key, Raw::checked(bytes.slice_ref(member))));
    Ok(Outline { tree, values: progress.values, raw: raw.collect() })
}

fn build<'de>(
    bytes: &'de [u8],
    max_depth: u8,
    raw: Option<&'static RawMembers>,
    progress: &mut Progress<'de>,
) -> serde_json::Result<Value> {
    let mut parser = serde_json::Deserializer::from_slice(bytes);
    let value = Strict { depth: Depth::up_to(max_depth), raw, progress }.deserialize(&mut parser)?;
    parser.end()?;
    Ok(value)
}

struct Progress<'de> {
    values: usize,
    max_values: usize,
    raw: Vec<(&'static str, &'de [u8])>,
}

struct Strict<'a, 'de> {
    depth: Depth,
    raw: Option<&'static RawMembers>,
    progress: &'a mut Progress<'de>,
}

impl<'de> DeserializeSeed<'de> for Strict<'_, 'de> {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, parser: D) -> Result<Value, D::Error> {
        self.progress.values += 1;
        if self.progress.values > self.progress.max_values {
            return Err(too_many_values(self.progress.max_values));
        }
        parser.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Strict<'_, 'de> {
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
        let (depth, mut elements) = (self.depth.deeper()?, Vec::new());
        while let Some(element) = source.next_element_seed(Strict { depth, raw: None, progress: self.progress })? {
            elements.push(element);
        }
        Ok(Value::Array(elements))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut source: A) -> Result<Value, A::Error> {
        let (depth, mut members) = (self.depth.deeper()?, Map::new());
        while let Some(key) = source.next_key::<String>()? {
            if key == RESERVED_KEY {
                return Err(reserved_key());
            }
            if let Some(&key) = self.raw.and_then(|raw| raw.keys.iter().find(|known| **known == key)) {
                if self.progress.raw.iter().any(|(seen, _)| *seen == key) {
                    return Err(repeated_key(key));
                }
                let member = source.next_value::<&RawValue>()?.get().as_bytes();
                check(member, depth).map_err(Error::custom)?;
                self.progress.raw.push((key, member));
                continue;
            }
            let raw = self.raw.and_then(|raw| raw.within).filter(|(name, _)| *name == key).map(|(_, raw)| raw);
            match members.entry(key) {
                Entry::Occupied(member) => return Err(repeated_key(member.key())),
                Entry::Vacant(member) => {
                    member.insert(source.next_value_seed(Strict { depth, raw, progress: self.progress })?)
                }
            };
        }
        Ok(members.into())
    }
}
