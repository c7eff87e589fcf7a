//! An object whose members can be changed one at a time while the others stay byte for byte.

use std::fmt;

use bytes::Bytes;
use indexmap::IndexMap;
use serde::de::{Deserializer, MapAccess, Visitor};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::{JsonError, strict::repeated_key};

/// One level of a JSON object. Its members are slices of the original bytes, so clones are cheap.
#[derive(Clone, Debug, Default)]
pub struct Object(IndexMap<String, Member>);

#[derive(Clone, Debug)]
enum Member {
    Raw(Bytes),
    /// Kept parsed, so that a large result is copied once and not once for each level.
    Object(Object),
}

impl Object {
    /// Splits an object into its members. A key that is repeated at this level is refused.
    pub fn parse(bytes: &Bytes) -> Result<Self, JsonError> {
        let mut parser = serde_json::Deserializer::from_slice(bytes);
        let object = parser.deserialize_map(Members(bytes))?;
        parser.end()?;
        Ok(object)
    }

    /// Whether there is such a member, even a null one.
    pub fn contains(&self, key: &str) -> bool {
        self.0.contains_key(key)
    }

    /// Whether there are no members.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// A member's bytes.
    pub fn raw(&self, key: &str) -> Option<Bytes> {
        Some(match self.0.get(key)? {
            Member::Raw(bytes) => bytes.clone(),
            Member::Object(object) => object.to_bytes(),
        })
    }

    /// A member, if it is there and has this type.
    pub fn read<T: for<'de> Deserialize<'de>>(&self, key: &str) -> Option<T> {
        serde_json::from_slice(&self.raw(key)?).ok()
    }

    /// A member that is an object.
    pub fn object(&self, key: &str) -> Option<Self> {
        match self.0.get(key)? {
            Member::Raw(bytes) => Self::parse(bytes).ok(),
            Member::Object(object) => Some(object.clone()),
        }
    }

    /// The elements of a member that is an array.
    pub fn elements(&self, key: &str) -> Option<Vec<Bytes>> {
        let array = self.raw(key)?;
        let elements: Vec<&RawValue> = serde_json::from_slice(&array).ok()?;
        Some(elements.iter().map(|element| array.slice_ref(element.get().as_bytes())).collect())
    }

    /// Replaces a member in its place, or adds it last.
    pub fn set(&mut self, key: &str, value: &(impl Serialize + ?Sized)) {
        let bytes = serde_json::to_vec(value).expect("wire types have only string keys");
        self.0.insert(key.to_owned(), Member::Raw(bytes.into()));
    }

    /// As [`Self::set`], with an object.
    pub fn set_object(&mut self, key: &str, object: Self) {
        self.0.insert(key.to_owned(), Member::Object(object));
    }

    /// Removes a member, and says whether there was one.
    pub fn remove(&mut self, key: &str) -> bool {
        self.0.shift_remove(key).is_some()
    }

    /// Keeps the members whose keys pass.
    pub fn retain(&mut self, mut keep: impl FnMut(&str) -> bool) {
        self.0.retain(|key, _| keep(key));
    }

    /// Changes MCP's `_meta` member, which is made if it is missing and dropped if it ends up empty.
    pub fn edit_meta(&mut self, edit: impl FnOnce(&mut Self)) {
        let mut meta = self.object("_meta").unwrap_or_default();
        edit(&mut meta);
        if meta.is_empty() {
            self.remove("_meta");
        } else {
            self.set_object("_meta", meta);
        }
    }

    /// The object as JSON.
    pub fn to_bytes(&self) -> Bytes {
        let mut json = Vec::with_capacity(self.size());
        self.write(&mut json);
        json.into()
    }

    fn size(&self) -> usize {
        let size = |member: &Member| match member {
            Member::Raw(bytes) => bytes.len(),
            Member::Object(object) => object.size(),
        };
        self.0.iter().map(|(key, member)| key.len() + r#""":,"#.len() + size(member)).sum::<usize>() + "{}".len()
    }

    fn write(&self, json: &mut Vec<u8>) {
        json.push(b'{');
        for (index, (key, member)) in self.0.iter().enumerate() {
            if index > 0 {
                json.push(b',');
            }
            serde_json::to_writer(&mut *json, key).expect("writing to memory cannot fail");
            json.push(b':');
            match member {
                Member::Raw(bytes) => json.extend_from_slice(bytes),
                Member::Object(object) => object.write(json),
            }
        }
        json.push(b'}');
    }
}

struct Members<'de>(&'de Bytes);

impl<'de> Visitor<'de> for Members<'de> {
    type Value = Object;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut source: A) -> Result<Object, A::Error> {
        // Room for the members of a JSON-RPC message, and for those that are added to it.
        let mut members = IndexMap::with_capacity(7);
        while let Some((key, value)) = source.next_entry::<String, &RawValue>()? {
            if members.contains_key(&key) {
                return Err(repeated_key(&key));
            }
            members.insert(key, Member::Raw(self.0.slice_ref(value.get().as_bytes())));
        }
        Ok(Object(members))
    }
}
