//! Secrets, which are never printed.

use std::{borrow::Cow, fmt};

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use secrecy::{ExposeSecret, SecretString};
use serde::{
    Deserialize, Deserializer,
    de::{self, MapAccess, Visitor, value::MapAccessDeserializer},
};

use crate::{FileError, FilePath, FileSource};

/// A secret, written `{file: PATH}` or `${NAME}`.
#[derive(Clone, Debug)]
pub enum Secret {
    /// Kept in a file, which is read only by the role that needs it.
    File(FilePath),
    /// Taken from the environment, or written in the file itself.
    Text(SecretString),
}

impl Secret {
    /// The secret, without the white space or final newline around it.
    pub fn read(&self) -> Result<SecretString, FileError> {
        let text = match self {
            Self::File(path) => &SecretString::from(path.read()?),
            Self::Text(text) => text,
        };
        Ok(text.expose_secret().trim().into())
    }
}

impl<'de> Deserialize<'de> for Secret {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(SecretVisitor)
    }
}

impl JsonSchema for Secret {
    fn schema_name() -> Cow<'static, str> {
        "Secret".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        json_schema!({
            "description": "A secret: {file: PATH} or ${NAME}.",
            "anyOf": [generator.subschema_for::<FileSource>(), { "type": "string" }],
        })
    }
}

struct SecretVisitor;

impl<'de> Visitor<'de> for SecretVisitor {
    type Value = Secret;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a secret, as {file: PATH} or ${NAME}")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Secret, E> {
        Ok(Secret::Text(text.into()))
    }

    fn visit_bool<E: de::Error>(self, flag: bool) -> Result<Secret, E> {
        self.visit_str(&flag.to_string())
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Secret, A::Error> {
        FileSource::deserialize(MapAccessDeserializer::new(map)).map(|source| Secret::File(source.file))
    }
}
