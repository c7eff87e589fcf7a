//! JSON that has passed the strict checks, and is kept as the text that it came in.

use std::borrow::Cow;
use std::fmt;

use bytes::Bytes;
use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::Value;
use serde_json::value::RawValue;

use super::check::{Depth, check};
use super::key::Key;
use super::{Canonical, JsonError, Token, scan};

/// One value of any size, which takes no memory beyond its text. Each method reads the text again. Clones share it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Raw(Bytes);

impl Raw {
    /// Accepts one JSON value that repeats no key and nests at most `max_depth` levels.
    pub fn parse(bytes: Bytes, max_depth: u8) -> Result<Self, JsonError> {
        check(&bytes, Depth::up_to(max_depth))?;
        Ok(Self(bytes.slice_ref(bytes.trim_ascii())))
    }

    /// `bytes` must have passed the same checks, and have no space around them.
    pub(crate) fn checked(bytes: Bytes) -> Self {
        Self(bytes)
    }

    /// The value as it was written.
    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    /// Whether it is an object.
    pub fn is_object(&self) -> bool {
        self.0.starts_with(b"{")
    }

    /// Whether it is `null`.
    pub fn is_null(&self) -> bool {
        self.0 == "null"
    }

    /// Its text, if it is a string.
    pub fn text(&self) -> Option<Cow<'_, str>> {
        serde_json::from_slice(&self.0).ok().map(|Key(text)| text)
    }

    /// Its value, unless it is an array or an object.
    pub fn scalar(&self) -> Option<Value> {
        if self.is_object() || self.0.starts_with(b"[") { None } else { serde_json::from_slice(&self.0).ok() }
    }

    /// A member, if this is an object that has it.
    pub fn get(&self, key: &str) -> Option<Self> {
        let mut found = None;
        self.each_member(|name, member| found = found.take().or(Some(member).filter(|_| name == key)));
        found
    }

    /// Visits each member, if this is an object.
    pub fn each_member(&self, mut visit: impl FnMut(&str, Self)) {
        each_member(&self.0, |key, member| visit(key, Self(self.0.slice_ref(member))));
    }

    /// The objects within it and their keys, at every depth, in one pass.
    pub fn tokens(&self) -> impl Iterator<Item = Token<'_>> {
        scan::tokens(&self.0)
    }

    /// The RFC 8785 form.
    pub fn canonical(&self) -> Vec<u8> {
        Canonical::Checked(&self.0).to_vec()
    }

    pub(super) fn bytes(&self) -> &Bytes {
        &self.0
    }
}

impl From<&Value> for Raw {
    fn from(value: &Value) -> Self {
        Self(value.to_string().into())
    }
}

/// Visits each member of an object with no strict check, and says whether `json` is one.
pub(crate) fn each_member<'a>(json: &'a [u8], visit: impl FnMut(&str, &'a [u8])) -> bool {
    let mut parser = serde_json::Deserializer::from_slice(json);
    parser.deserialize_map(EachMember(visit)).and_then(|()| parser.end()).is_ok()
}

struct EachMember<Visit>(Visit);

impl<'de, Visit: FnMut(&str, &'de [u8])> Visitor<'de> for EachMember<Visit> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut source: A) -> Result<(), A::Error> {
        while let Some((Key(key), member)) = source.next_entry::<Key, &RawValue>()? {
            self.0(&key, member.get().as_bytes());
        }
        Ok(())
    }
}
