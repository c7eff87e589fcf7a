//! Feeds the tree to serde, noting unknown keys and passing over values already found wrong.

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet},
    fmt,
    path::{Path, PathBuf},
};

use serde::de::{self, Deserializer, IntoDeserializer, Visitor, value::MapAccessDeserializer};

use crate::{
    environment, file,
    problems::{Problems, join},
    tree::Node,
};

/// What one pass over the tree shares.
pub(crate) struct Pass<'a> {
    pub(crate) folder: &'a Path,
    /// Paths that an earlier pass found wrong.
    pub(crate) wrong: &'a BTreeSet<String>,
    /// Paths that a misspelt key probably meant, whose absence needs no second message.
    pub(crate) meant: RefCell<BTreeSet<String>>,
    pub(crate) problems: RefCell<&'a mut Problems>,
    /// The files and folders that the settings name, by key.
    pub(crate) files: RefCell<&'a mut BTreeMap<String, PathBuf>>,
}

pub(crate) struct Cursor<'a, 'p> {
    pub(crate) node: &'a Node,
    pub(crate) path: String,
    pub(crate) pass: &'a Pass<'p>,
}

#[derive(Debug, Default, thiserror::Error)]
#[error("{message}")]
pub(crate) struct Error {
    pub(crate) message: String,
    /// The innermost value that was being read.
    pub(crate) path: Option<String>,
    /// The required key, if that is what was wrong.
    pub(crate) missing: Option<&'static str>,
}

impl de::Error for Error {
    fn custom<T: fmt::Display>(message: T) -> Self {
        Self { message: message.to_string(), ..Self::default() }
    }

    fn missing_field(key: &'static str) -> Self {
        Self { missing: Some(key), ..Self::custom(format!("`{key}` is missing")) }
    }

    fn duplicate_field(key: &'static str) -> Self {
        Self::custom(format!("`{key}` is given twice, under two of its names"))
    }

    fn unknown_variant(word: &str, known: &'static [&'static str]) -> Self {
        Self::custom(format!("`{word}` is not one of: {}", known.join(", ")))
    }

    /// Leaves the value out, since it may be a secret in the wrong place.
    fn invalid_type(_: de::Unexpected<'_>, expected: &dyn de::Expected) -> Self {
        Self::custom(format!("expected {expected}"))
    }
}

impl<'a, 'p> Cursor<'a, 'p> {
    fn child(&self, key: &str, node: &'a Node) -> Option<Self> {
        let path = join(&self.path, key);
        (!self.pass.wrong.contains(&path)).then_some(Self { node, path, pass: self.pass })
    }

    fn text(&self, expected: &str) -> Result<String, Error> {
        match self.node {
            Node::Scalar { text, .. } => environment::expand(text).map_err(de::Error::custom),
            Node::Empty => Err(de::Error::custom(format!("this key has no value; expected {expected}"))),
            Node::List(_) | Node::Map(_) => Err(de::Error::custom(format!("expected {expected}, on one line"))),
        }
    }

    fn parsed<T: std::str::FromStr>(&self, expected: &str) -> Result<T, Error> {
        self.text(expected)?.parse().map_err(|_| de::Error::custom(format!("expected {expected}")))
    }

    fn is_null(&self) -> bool {
        matches!(self.node, Node::Scalar { text, quoted: false } if text == "null" || text == "~")
    }

    /// The map's entries. With `known`, any other key is recorded as a problem and passed over.
    fn entries(&self, known: Option<&[&str]>) -> Result<Entries<'a, 'p>, Error> {
        let entries = match self.node {
            Node::Map(entries) => &entries[..],
            Node::Empty => &[],
            _ => return Err(de::Error::custom(expected_keys(known))),
        };
        let mut kept = Vec::new();
        for (key, node) in entries {
            let Some(value) = self.child(key, node) else { continue };
            match known {
                Some(known) if !known.contains(&key.as_str()) => self.note_unknown(key, known),
                _ => kept.push((key.as_str(), value)),
            }
        }
        Ok(Entries { entries: kept.into_iter(), value: None })
    }

    fn note_unknown(&self, key: &str, known: &[&str]) {
        let nearest = known.iter().min_by_key(|known| strsim::osa_distance(&known.to_lowercase(), &key.to_lowercase()));
        let message = match nearest {
            Some(nearest) => {
                self.pass.meant.borrow_mut().insert(join(&self.path, nearest));
                format!("unknown key `{key}`; the nearest valid key is `{nearest}`")
            }
            None => format!("unknown key `{key}`; this section takes none"),
        };
        self.pass.problems.borrow_mut().add(join(&self.path, key), message);
    }

    /// Runs a type's own reading of this value, and places its error here unless it lies deeper.
    fn read<'de, S: de::DeserializeSeed<'de>>(self, seed: S) -> Result<S::Value, Error> {
        let (node, path) = (self.node, self.path.clone());
        seed.deserialize(self).map_err(|mut error| {
            // A message may quote the value, and what came from the environment may be a secret.
            if let Node::Scalar { text, .. } = node
                && let Ok(expanded) = environment::expand(text)
            {
                error.message = error.message.replace(&expanded, text);
            }
            error.path.get_or_insert(path);
            error
        })
    }
}

macro_rules! whole_numbers {
    ($($method:ident $visit:ident $type:ty),*) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
            visitor.$visit(self.parsed(&format!("a whole number from {} to {}", <$type>::MIN, <$type>::MAX))?)
        }
    )*};
}

impl<'de> Deserializer<'de> for Cursor<'_, '_> {
    type Error = Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.node {
            Node::List(_) => self.deserialize_seq(visitor),
            Node::Map(_) | Node::Empty => self.deserialize_map(visitor),
            Node::Scalar { .. } if self.is_null() => visitor.visit_unit(),
            Node::Scalar { text, quoted: false } if text == "true" || text == "false" => self.deserialize_bool(visitor),
            // Numbers stay text here, so that `0.10` reaches an amount's own message and never becomes a float.
            Node::Scalar { .. } => self.deserialize_string(visitor),
        }
    }

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.text("true or false")?.to_lowercase().parse() {
            Ok(flag) => visitor.visit_bool(flag),
            Err(_) => Err(de::Error::custom("expected true or false")),
        }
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

    /// A key with nothing after it is present: an empty `mcpAuthentication:` must not switch authentication off.
    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        if self.is_null() { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, name: &'static str, visitor: V) -> Result<V::Value, Error> {
        if name == file::RELATIVE_TO_FOLDER {
            let path = self.pass.folder.join(self.text("a path")?);
            self.pass.files.borrow_mut().insert(self.path.clone(), path.clone());
            return visitor.visit_newtype_struct(path.to_string_lossy().into_deserializer());
        }
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        let items = match self.node {
            Node::List(items) => &items[..],
            Node::Empty => &[],
            _ => return Err(de::Error::custom("expected a list, such as [a, b]")),
        };
        visitor.visit_seq(Items(items.iter().enumerate().filter_map(|(at, item)| self.child(&format!("[{at}]"), item))))
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_map(self.entries(None)?)
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        keys: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        visitor.visit_map(self.entries(Some(keys))?)
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &'static str,
        words: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        let expected = format!("one of: {}", words.join(", "));
        match self.node {
            Node::Map(entries) if entries.len() == 1 => {
                visitor.visit_enum(MapAccessDeserializer::new(self.entries(None)?))
            }
            Node::Map(_) => Err(de::Error::custom(format!("expected exactly {expected}"))),
            _ => visitor.visit_enum(self.text(&expected)?.into_deserializer()),
        }
    }

    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_unit()
    }

    serde::forward_to_deserialize_any! {
        i8 i16 f32 f64 char bytes byte_buf unit unit_struct tuple tuple_struct identifier
    }
}

struct Items<I>(I);

impl<'de, 'a, 'p: 'a, I: Iterator<Item = Cursor<'a, 'p>>> de::SeqAccess<'de> for Items<I> {
    type Error = Error;

    fn next_element_seed<S: de::DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>, Error> {
        self.0.next().map(|item| item.read(seed)).transpose()
    }
}

struct Entries<'a, 'p> {
    entries: std::vec::IntoIter<(&'a str, Cursor<'a, 'p>)>,
    value: Option<Cursor<'a, 'p>>,
}

impl<'de> de::MapAccess<'de> for Entries<'_, '_> {
    type Error = Error;

    fn next_key_seed<S: de::DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>, Error> {
        let Some((key, value)) = self.entries.next() else { return Ok(None) };
        let path = Some(self.value.insert(value).path.clone());
        seed.deserialize(key.into_deserializer()).map(Some).map_err(|error| Error { path, ..error })
    }

    fn next_value_seed<S: de::DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, Error> {
        self.value.take().expect("serde asks for a key before its value").read(seed)
    }
}

fn expected_keys(known: Option<&[&str]>) -> String {
    match known {
        Some(known) => format!("expected a section with keys such as: {}", known.join(", ")),
        None => "expected `key: value` pairs".to_owned(),
    }
}
