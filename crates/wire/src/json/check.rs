//! The strict rules, checked in one pass that keeps nothing but the keys of the objects that are open.

use std::borrow::Cow;
use std::fmt;

use serde::de::{DeserializeSeed, Deserializer, Error, MapAccess, SeqAccess, Visitor};

use super::key::{Key, repeated_key};

/// How deep a value lies, and how deep it may.
#[derive(Clone, Copy)]
pub(super) struct Depth {
    level: u8,
    max: u8,
}

impl Depth {
    pub(super) fn up_to(max: u8) -> Self {
        Self { level: 0, max }
    }

    pub(super) fn deeper<E: Error>(self) -> Result<Self, E> {
        if self.level == self.max {
            return Err(E::custom(format_args!("the JSON depth limit of {} is exceeded", self.max)));
        }
        Ok(Self { level: self.level + 1, ..self })
    }
}

/// Checks that `bytes` are one JSON value that repeats no key and stays within the depth.
pub(super) fn check(bytes: &[u8], depth: Depth) -> serde_json::Result<()> {
    let mut parser = serde_json::Deserializer::from_slice(bytes);
    Check { depth, keys: &mut Vec::new() }.deserialize(&mut parser)?;
    parser.end()
}

struct Check<'a, 'de> {
    depth: Depth,
    keys: &'a mut Vec<Cow<'de, str>>,
}

impl<'de> DeserializeSeed<'de> for Check<'_, 'de> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, parser: D) -> Result<(), D::Error> {
        parser.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Check<'_, 'de> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("JSON")
    }

    fn visit_unit<E>(self) -> Result<(), E> {
        Ok(())
    }

    fn visit_bool<E>(self, _: bool) -> Result<(), E> {
        Ok(())
    }

    fn visit_i64<E>(self, _: i64) -> Result<(), E> {
        Ok(())
    }

    fn visit_u64<E>(self, _: u64) -> Result<(), E> {
        Ok(())
    }

    fn visit_f64<E>(self, _: f64) -> Result<(), E> {
        Ok(())
    }

    fn visit_str<E>(self, _: &str) -> Result<(), E> {
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut source: A) -> Result<(), A::Error> {
        let depth = self.depth.deeper()?;
        while source.next_element_seed(Check { depth, keys: self.keys })?.is_some() {}
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut source: A) -> Result<(), A::Error> {
        let (depth, first) = (self.depth.deeper()?, self.keys.len());
        while let Some(Key(key)) = source.next_key()? {
            self.keys.push(key);
            source.next_value_seed(Check { depth, keys: self.keys })?;
        }
        let own = &mut self.keys[first..];
        own.sort_unstable();
        if let Some(pair) = own.windows(2).find(|pair| pair[0] == pair[1]) {
            return Err(repeated_key(&pair[0]));
        }
        self.keys.truncate(first);
        Ok(())
    }
}
