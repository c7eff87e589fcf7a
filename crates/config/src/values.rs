//! Gives loaded values to serde by the rules of Bursar's settings: every scalar is text until a type asks for a number,
//! `${NAME}` is replaced, a relative path starts at the file's folder, and a key with no value is not an absent key.

use std::{
    cell::RefCell,
    collections::BTreeMap,
    fmt,
    path::{Path, PathBuf},
};

use serde::de::{
    self, Deserializer, Error as _, IntoDeserializer, Visitor,
    value::{MapAccessDeserializer, MapDeserializer, SeqDeserializer},
};

use crate::{
    environment, file,
    problems::join,
    yaml::{Node, Value},
};

/// The file that the values come from.
pub(crate) struct Source<'a> {
    pub yaml: &'a str,
    pub folder: &'a Path,
    /// Collects the files and folders that the settings name, by key.
    pub files: RefCell<BTreeMap<String, PathBuf>>,
}

/// One value, as a `Deserializer`.
#[derive(Clone)]
pub(crate) struct Setting<'a> {
    pub node: &'a Node,
    pub path: String,
    pub source: &'a Source<'a>,
}

/// Serde's errors, reworded. A value of the wrong kind is never quoted, since it may be a secret in the wrong place.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(crate) struct Error(String);

impl de::Error for Error {
    fn custom<T: fmt::Display>(message: T) -> Self {
        Self(message.to_string())
    }

    fn invalid_type(_: de::Unexpected<'_>, expected: &dyn de::Expected) -> Self {
        Self(format!("expected {expected}"))
    }

    fn unknown_variant(_: &str, known: &'static [&'static str]) -> Self {
        Self(format!("expected one of: {}", known.join(", ")))
    }

    fn missing_field(key: &'static str) -> Self {
        Self(format!("`{key}` is missing"))
    }

    fn unknown_field(key: &str, known: &'static [&'static str]) -> Self {
        Self(match known.iter().min_by_key(|known| strsim::osa_distance(&known.to_lowercase(), &key.to_lowercase())) {
            Some(nearest) => format!("unknown key `{key}`; the nearest valid key is `{nearest}`"),
            None => format!("unknown key `{key}`; this section takes none"),
        })
    }
}

impl<'a> Setting<'a> {
    pub fn children(&self) -> impl Iterator<Item = (String, Self)> {
        self.node.children().map(|(key, node)| {
            let path = join(&self.path, &key);
            (key, Self { node, path, source: self.source })
        })
    }

    fn literal(&self) -> Option<&'a str> {
        let Value::Literal(bytes) = &self.node.value else { return None };
        self.source.yaml.get(bytes.clone())
    }

    fn text(&self, expected: &str) -> Result<String, Error> {
        match (&self.node.value, self.literal()) {
            (Value::Text(text), _) => environment::expand(text).map_err(Error),
            (_, Some("")) => Err(Error(format!("this key has no value; expected {expected}"))),
            (_, Some(literal)) => Ok(literal.to_owned()),
            (_, None) => Err(Error(format!("expected {expected}, on one line"))),
        }
    }

    fn parsed<T: std::str::FromStr>(&self, expected: &str) -> Result<T, Error> {
        self.text(expected)?.to_lowercase().parse().map_err(|_| Error(format!("expected {expected}")))
    }
}

macro_rules! whole_numbers {
    ($($method:ident $visit:ident $type:ty),*) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
            visitor.$visit(self.parsed(&format!("a whole number from {} to {}", <$type>::MIN, <$type>::MAX))?)
        }
    )*};
}

impl<'de> Deserializer<'de> for Setting<'_> {
    type Error = Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match (&self.node.value, self.literal()) {
            (Value::List(_), _) => self.deserialize_seq(visitor),
            (Value::Map(_), _) | (_, Some("")) => self.deserialize_map(visitor),
            (_, Some("null" | "~")) => visitor.visit_unit(),
            (_, Some("true" | "false")) => self.deserialize_bool(visitor),
            _ => self.deserialize_string(visitor),
        }
    }

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_bool(self.parsed("true or false")?)
    }

    whole_numbers!(
        deserialize_u8 visit_u8 u8, deserialize_u16 visit_u16 u16, deserialize_u32 visit_u32 u32,
        deserialize_u64 visit_u64 u64, deserialize_u128 visit_u128 u128,
        deserialize_i32 visit_i32 i32, deserialize_i64 visit_i64 i64
    );

    fn deserialize_str<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        self.deserialize_string(visitor)
    }

    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_string(self.text("a value")?)
    }

    /// Only a written `null` is absent: an empty `mcpAuthentication:` must not switch authentication off.
    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        if matches!(self.literal(), Some("null" | "~")) { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, name: &'static str, visitor: V) -> Result<V::Value, Error> {
        if name != file::SERDE_NAME {
            return visitor.visit_newtype_struct(self);
        }
        let path = self.source.folder.join(self.text("a path")?);
        self.source.files.borrow_mut().insert(self.path, path.clone());
        visitor.visit_newtype_struct(path.to_string_lossy().into_deserializer())
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        if !matches!(self.node.value, Value::List(_)) && !self.node.is_empty() {
            return Err(Error::custom("expected a list, such as [a, b]"));
        }
        SeqDeserializer::new(self.children().map(|(_, item)| item)).deserialize_any(visitor)
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        if !matches!(self.node.value, Value::Map(_)) && !self.node.is_empty() {
            return Err(Error::custom("expected `key: value` pairs"));
        }
        MapDeserializer::new(self.children()).deserialize_any(visitor)
    }

    /// Never from a list, which serde would assign to the fields by position.
    fn deserialize_struct<V: Visitor<'de>>(self, _: &str, _: &[&str], visitor: V) -> Result<V::Value, Error> {
        self.deserialize_map(visitor)
    }

    fn deserialize_enum<V: Visitor<'de>>(self, _: &str, words: &[&str], visitor: V) -> Result<V::Value, Error> {
        let expected = format!("one of: {}", words.join(", "));
        match &self.node.value {
            Value::Map(entries) if entries.len() != 1 => Err(Error(format!("expected exactly {expected}"))),
            Value::Map(_) => visitor.visit_enum(MapAccessDeserializer::new(MapDeserializer::new(self.children()))),
            _ => visitor.visit_enum(self.text(&expected)?.into_deserializer()),
        }
    }

    /// Refuses an unknown key even in a type that lacks `deny_unknown_fields`.
    fn deserialize_ignored_any<V: Visitor<'de>>(self, _: V) -> Result<V::Value, Error> {
        Err(Error::custom("unknown key"))
    }

    serde::forward_to_deserialize_any! {
        i8 i16 f32 f64 char bytes byte_buf unit unit_struct tuple tuple_struct identifier
    }
}

impl IntoDeserializer<'_, Error> for Setting<'_> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}
