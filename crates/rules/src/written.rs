//! Converts JSON straight from its text. What a name does not read is passed over, and takes no memory.

use std::collections::HashMap;
use std::fmt;

use cel::common::types::{CelBool, CelList, CelMap, CelMapKey, CelNull};
use cel::common::value::Val;
use serde::de::{DeserializeSeed, Deserializer, Error, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::Number;

use crate::cost::MAP_STEPS;
use crate::steps::{Steps, number};

/// The part of `json` that lies on `path`. It takes the same steps as a tree of the same value would.
pub(crate) fn convert(json: &[u8], path: &[String], is_test: bool, steps: &mut Steps) -> Option<Box<dyn Val>> {
    Written { path, is_test, steps }.deserialize(&mut serde_json::Deserializer::from_slice(json)).ok()
}

struct Written<'a> {
    path: &'a [String],
    is_test: bool,
    steps: &'a mut Steps,
}

fn within_limit<T, E: Error>(counted: Option<T>) -> Result<T, E> {
    counted.ok_or_else(|| E::custom("no steps are left"))
}

impl<'de> DeserializeSeed<'de> for Written<'_> {
    type Value = Box<dyn Val>;

    fn deserialize<D: Deserializer<'de>>(self, parser: D) -> Result<Self::Value, D::Error> {
        within_limit::<_, D::Error>(self.steps.count(1))?;
        if self.is_test && self.path.is_empty() {
            parser.deserialize_ignored_any(IgnoredAny)?;
            return Ok(Box::new(CelNull));
        }
        parser.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Written<'_> {
    type Value = Box<dyn Val>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("JSON")
    }

    fn visit_unit<E>(self) -> Result<Self::Value, E> {
        Ok(Box::new(CelNull))
    }

    fn visit_bool<E>(self, value: bool) -> Result<Self::Value, E> {
        Ok(Box::new(CelBool::from(value)))
    }

    fn visit_i64<E>(self, value: i64) -> Result<Self::Value, E> {
        Ok(number(&value.into()))
    }

    fn visit_u64<E>(self, value: u64) -> Result<Self::Value, E> {
        Ok(number(&value.into()))
    }

    fn visit_f64<E: Error>(self, value: f64) -> Result<Self::Value, E> {
        Number::from_f64(value).as_ref().map(number).ok_or_else(|| E::custom("the number is not finite"))
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<Self::Value, E> {
        Ok(Box::new(within_limit::<_, E>(self.steps.text(text))?))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut source: A) -> Result<Self::Value, A::Error> {
        let (Self { path, is_test, steps }, mut elements) = (self, Vec::new());
        if path.is_empty() {
            while let Some(element) = source.next_element_seed(Written { path, is_test, steps })? {
                elements.push(element);
            }
        } else {
            // A list has no fields, so a longer name is an error whatever the list holds.
            IgnoredAny.visit_seq(source)?;
        }
        Ok(Box::new(CelList::from(elements)))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut source: A) -> Result<Self::Value, A::Error> {
        let (Self { path, is_test, steps }, mut fields) = (self, HashMap::new());
        within_limit::<_, A::Error>(steps.count(MAP_STEPS))?;
        while let Some(name) = source.next_key::<String>()? {
            if path.first().is_some_and(|wanted| *wanted != name) {
                source.next_value::<IgnoredAny>()?;
                continue;
            }
            let key = CelMapKey::String(within_limit::<_, A::Error>(steps.text(&name))?);
            fields.insert(
                key,
                source.next_value_seed(Written { path: path.get(1..).unwrap_or_default(), is_test, steps })?,
            );
        }
        Ok(Box::new(CelMap::from(fields)))
    }
}
