//! RFC 8785. `serde_json` already writes strings and small integers in that form, and several times faster than the
//! canonicaliser, so the canonicaliser is used only for other numbers.

use serde::{Serialize, Serializer};
use serde_json::Value;
use serde_json::value::RawValue;

/// The RFC 8785 form. It rounds some numbers: see [`has_inexact_number`](super::has_inexact_number).
pub fn canonical(value: &Value) -> Vec<u8> {
    Canonical::Value(value).to_vec()
}

/// Borrowed JSON, which serialises with its keys in order.
pub(crate) enum Canonical<'a> {
    Value(&'a Value),
    Object(Vec<(&'a str, Canonical<'a>)>),
}

const MAX_EXACT_INTEGER: u64 = 1 << 53;

impl<'a> Canonical<'a> {
    pub(crate) fn object(members: impl Iterator<Item = (&'a str, Self)>) -> Self {
        let mut members: Vec<_> = members.collect();
        members.sort_unstable_by(|(one, _), (other, _)| one.encode_utf16().cmp(other.encode_utf16()));
        Self::Object(members)
    }

    pub(crate) fn member((key, value): (&'a String, &'a Value)) -> (&'a str, Self) {
        (key, Self::Value(value))
    }

    pub(crate) fn to_vec(&self) -> Vec<u8> {
        serde_json::to_vec(self).expect("a JSON value has only finite numbers and string keys")
    }
}

impl Serialize for Canonical<'_> {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Object(members) => to.collect_map(members.iter().map(|(key, value)| (key, value))),
            Self::Value(Value::Object(members)) => Self::object(members.iter().map(Self::member)).serialize(to),
            Self::Value(Value::Array(elements)) => to.collect_seq(elements.iter().map(Self::Value)),
            Self::Value(Value::Number(number))
                if number.as_i64().is_none_or(|it| it.unsigned_abs() > MAX_EXACT_INTEGER) =>
            {
                let text = serde_json_canonicalizer::to_string(number).and_then(RawValue::from_string);
                text.map_err(serde::ser::Error::custom)?.serialize(to)
            }
            Self::Value(plain) => plain.serialize(to),
        }
    }
}
