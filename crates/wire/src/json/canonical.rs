//! RFC 8785. `serde_json` already writes strings and small integers in that form, and several times faster than the
//! canonicaliser, so the canonicaliser is used only for other numbers.

use std::borrow::Cow;
use std::cmp::Ordering;
use std::fmt;
use std::ops::Range;

use serde::Serialize;
use serde::de::{DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::{Number, Value};

use super::key::Key;

/// The RFC 8785 form. It rounds some numbers: see [`has_inexact_number`](super::has_inexact_number).
pub fn canonical(value: &Value) -> Vec<u8> {
    Canonical::Value(value).to_vec()
}

/// Borrowed JSON, which is written with its keys in order.
pub(crate) enum Canonical<'a> {
    Value(&'a Value),
    /// Text that has passed the strict checks.
    Checked(&'a [u8]),
    Object(Vec<(&'a str, Canonical<'a>)>),
}

const MAX_EXACT_INTEGER: u64 = 1 << 53;

impl<'a> Canonical<'a> {
    pub(crate) fn object(members: impl Iterator<Item = (&'a str, Self)>) -> Self {
        let mut members: Vec<_> = members.collect();
        members.sort_unstable_by(|(one, _), (other, _)| key_order(one, other));
        Self::Object(members)
    }

    pub(crate) fn member((key, value): (&'a String, &'a Value)) -> (&'a str, Self) {
        (key, Self::Value(value))
    }

    pub(crate) fn to_vec(&self) -> Vec<u8> {
        let mut json = Vec::with_capacity(256);
        self.write(&mut json);
        json
    }

    fn write(&self, json: &mut Vec<u8>) {
        match self {
            Self::Object(members) => {
                json.push(b'{');
                for (key, value) in members {
                    write_plain(key, json);
                    json.push(b':');
                    value.write(json);
                    json.push(b',');
                }
                close(b'}', json);
            }
            Self::Value(Value::Object(members)) => Self::object(members.iter().map(Self::member)).write(json),
            Self::Value(Value::Array(elements)) => {
                json.push(b'[');
                for element in elements {
                    Self::Value(element).write(json);
                    json.push(b',');
                }
                close(b']', json);
            }
            Self::Value(Value::Number(number)) => write_number(number, json),
            Self::Value(plain) => write_plain(plain, json),
            Self::Checked(text) => {
                json.reserve(text.len());
                let mut parser = serde_json::Deserializer::from_slice(text);
                Rewrite { json, members: &mut Vec::new() }.deserialize(&mut parser).expect("it has been checked");
            }
        }
    }
}

fn key_order(one: &str, other: &str) -> Ordering {
    one.encode_utf16().cmp(other.encode_utf16())
}

fn write_plain(value: &(impl Serialize + ?Sized), json: &mut Vec<u8>) {
    serde_json::to_writer(json, value).expect("writing to memory cannot fail");
}

fn write_number(number: &Number, json: &mut Vec<u8>) {
    if number.as_i64().is_some_and(|whole| whole.unsigned_abs() <= MAX_EXACT_INTEGER) {
        return write_plain(number, json);
    }
    serde_json_canonicalizer::to_writer(number, json).expect("a JSON number is finite");
}

/// Ends an array or an object, each of whose entries was written with a comma after it.
fn close(bracket: u8, json: &mut Vec<u8>) {
    json.pop_if(|last| *last == b',');
    json.push(bracket);
}

/// Writes the canonical form of a text as it is parsed, with no tree. An object's members are written as they come,
/// and put in order when it ends.
struct Rewrite<'a, 'de> {
    json: &'a mut Vec<u8>,
    /// The members of the objects that are open, and where each was written.
    members: &'a mut Vec<(Cow<'de, str>, Range<usize>)>,
}

impl<'de> DeserializeSeed<'de> for Rewrite<'_, 'de> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, parser: D) -> Result<(), D::Error> {
        parser.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Rewrite<'_, 'de> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("JSON")
    }

    fn visit_unit<E>(self) -> Result<(), E> {
        write_plain(&(), self.json);
        Ok(())
    }

    fn visit_bool<E>(self, value: bool) -> Result<(), E> {
        write_plain(&value, self.json);
        Ok(())
    }

    fn visit_i64<E>(self, value: i64) -> Result<(), E> {
        write_number(&value.into(), self.json);
        Ok(())
    }

    fn visit_u64<E>(self, value: u64) -> Result<(), E> {
        write_number(&value.into(), self.json);
        Ok(())
    }

    fn visit_f64<E>(self, value: f64) -> Result<(), E> {
        Canonical::Value(&value.into()).write(self.json);
        Ok(())
    }

    fn visit_str<E>(self, value: &str) -> Result<(), E> {
        write_plain(value, self.json);
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut source: A) -> Result<(), A::Error> {
        let Self { json, members } = self;
        json.push(b'[');
        while source.next_element_seed(Rewrite { json, members })?.is_some() {
            json.push(b',');
        }
        close(b']', json);
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut source: A) -> Result<(), A::Error> {
        let Self { json, members } = self;
        json.push(b'{');
        let (start, first) = (json.len(), members.len());
        while let Some(Key(key)) = source.next_key()? {
            let from = json.len() - start;
            write_plain(&key, json);
            json.push(b':');
            source.next_value_seed(Rewrite { json, members })?;
            json.push(b',');
            members.push((key, from..json.len() - start));
        }
        let own = &mut members[first..];
        if !own.is_sorted_by(|(one, _), (other, _)| key_order(one, other).is_le()) {
            own.sort_unstable_by(|(one, _), (other, _)| key_order(one, other));
            let unsorted = json.split_off(start);
            own.iter().for_each(|(_, place)| json.extend_from_slice(&unsorted[place.clone()]));
        }
        members.truncate(first);
        close(b'}', json);
        Ok(())
    }
}
