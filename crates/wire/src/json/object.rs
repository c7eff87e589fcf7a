//! An object whose members can be changed one at a time while the others stay byte for byte.

use std::fmt;

use bytes::Bytes;
use indexmap::IndexMap;
use serde::de::{Deserializer, Error, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::key::repeated_key;
use super::{JsonError, Raw};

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
    /// The most members that an object is split into. Each takes far more memory than its text may.
    pub const MAX_MEMBERS: usize = 1024;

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

    /// A member, if it is there, has this type and holds at most [`MAX_VALUES`](super::MAX_VALUES).
    pub fn read<T: for<'de> Deserialize<'de>>(&self, key: &str) -> Option<T> {
        super::read(&self.raw(key)?).ok()
    }

    /// A member that is an object.
    pub fn object(&self, key: &str) -> Option<Self> {
        match self.0.get(key)? {
            Member::Raw(bytes) => Self::parse(bytes).ok(),
            Member::Object(object) => Some(object.clone()),
        }
    }

    /// Whether a member is an object that cannot be split, and so might hold anything.
    pub fn is_opaque(&self, key: &str) -> bool {
        matches!(self.0.get(key), Some(Member::Raw(bytes)) if bytes.starts_with(b"{") && Self::parse(bytes).is_err())
    }

    /// Visits each element of a member, and says whether that is an array.
    pub fn each_element(&self, key: &str, mut visit: impl FnMut(Bytes)) -> bool {
        let Some(array) = self.raw(key) else { return false };
        let elements = Elements(|element: &RawValue| visit(array.slice_ref(element.get().as_bytes())));
        serde_json::Deserializer::from_slice(&array).deserialize_seq(elements).is_ok()
    }

    /// Adds a last element to a member, if that is an array.
    pub fn push(&mut self, key: &str, element: &impl Serialize) {
        let Some(Member::Raw(array)) = self.0.get_mut(key) else { return };
        let Some(open) = array.strip_suffix(b"]").map(<[u8]>::trim_ascii_end) else { return };
        let comma: &[u8] = if open == b"[" { b"" } else { b"," };
        let element = serde_json::to_vec(element).expect("wire types have only string keys");
        *array = [open, comma, &element, b"]"].concat().into();
    }

    /// Replaces a member in its place, or adds it last.
    pub fn set(&mut self, key: &str, value: &(impl Serialize + ?Sized)) {
        let bytes = serde_json::to_vec(value).expect("wire types have only string keys");
        self.0.insert(key.to_owned(), Member::Raw(bytes.into()));
    }

    /// As [`Self::set`], with JSON that is already written.
    pub fn set_raw(&mut self, key: &str, value: &Raw) {
        self.0.insert(key.to_owned(), Member::Raw(value.bytes().clone()));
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
            if members.len() == Object::MAX_MEMBERS {
                return Err(Error::custom(format_args!("an object has over {} members", Object::MAX_MEMBERS)));
            }
            members.insert(key, Member::Raw(self.0.slice_ref(value.get().as_bytes())));
        }
        Ok(Object(members))
    }
}

struct Elements<Visit>(Visit);

impl<'de, Visit: FnMut(&'de RawValue)> Visitor<'de> for Elements<Visit> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an array")
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut source: A) -> Result<(), A::Error> {
        while let Some(element) = source.next_element()? {
            self.0(element);
        }
        Ok(())
    }
}

impl From<Object> for Raw {
    fn from(object: Object) -> Self {
        Self::checked(object.to_bytes())
    }
}
