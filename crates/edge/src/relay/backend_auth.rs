//! `backendAuth`: the credential that a role shows its upstream, and the caller never sees.

use std::borrow::Cow;
use std::fmt;

use bursar_config::{FilePath, Problems, Secret};
use http::header::AUTHORIZATION;
use http::{HeaderMap, HeaderName, HeaderValue};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use secrecy::{ExposeSecret, SecretString};
use serde::de::value::MapAccessDeserializer;
use serde::de::{self, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};

use crate::Identity;

/// The `backendAuth` block.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub enum BackendAuthConfig {
    /// Sends on the caller's own token, once it has been verified.
    Passthrough {
        /// Where it goes. The default is `Authorization: Bearer`.
        location: Option<Location>,
    },
    /// Sends a fixed secret.
    Key(KeyConfig),
}

/// A fixed secret: written alone, or as `value` with a `location`.
#[derive(Debug, Clone)]
pub struct KeyConfig {
    value: Secret,
    location: Option<Location>,
}

/// Where in a request a credential goes.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub enum Location {
    /// In a header.
    Header {
        /// Its name.
        name: String,
        /// What comes before the credential, such as `Bearer `.
        prefix: Option<String>,
    },
}

/// A credential for an upstream. The default is none.
#[derive(Debug, Clone, Default)]
pub struct BackendAuth(Option<(HeaderName, Credential)>);

#[derive(Debug, Clone)]
enum Credential {
    CallersToken { prefix: String },
    Fixed(HeaderValue),
}

impl BackendAuthConfig {
    /// Reads the key.
    pub fn resolve(&self, problems: &mut Problems) -> Option<BackendAuth> {
        let (Self::Passthrough { location } | Self::Key(KeyConfig { location, .. })) = self;
        let (header, prefix) = match location {
            Some(Location::Header { name, prefix }) => {
                let header = name.parse().map_err(|_| format!("`{name}` is not a header's name"));
                (problems.check("", header)?, prefix.clone().unwrap_or_default())
            }
            None => (AUTHORIZATION, "Bearer ".to_owned()),
        };
        let credential = match self {
            Self::Passthrough { .. } => Credential::CallersToken { prefix },
            Self::Key(KeyConfig { value, .. }) => {
                let key = problems.check("key", value.read())?;
                let value = header_value(&prefix, &key).ok_or("the key is empty, or has more than one line");
                Credential::Fixed(problems.check("key", value)?)
            }
        };
        Some(BackendAuth(Some((header, credential))))
    }

    /// Whether the upstream would be given the caller's own token.
    pub fn is_passthrough(&self) -> bool {
        matches!(self, Self::Passthrough { .. })
    }
}

impl BackendAuth {
    /// Adds the credential to a request made for `caller`.
    pub fn apply(&self, headers: &mut HeaderMap, caller: Option<&Identity>) {
        let Some((header, credential)) = &self.0 else { return };
        let value = match credential {
            Credential::CallersToken { prefix } => caller.and_then(|caller| header_value(prefix, caller.token())),
            Credential::Fixed(value) => Some(value.clone()),
        };
        if let Some(value) = value {
            headers.insert(header, value);
        }
    }
}

fn header_value(prefix: &str, secret: &SecretString) -> Option<HeaderValue> {
    let secret = Some(secret.expose_secret()).filter(|secret| !secret.is_empty())?;
    let mut value = HeaderValue::try_from(format!("{prefix}{secret}")).ok()?;
    value.set_sensitive(true);
    Some(value)
}

impl<'de> Deserialize<'de> for KeyConfig {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(AloneOrPlaced)
    }
}

impl JsonSchema for KeyConfig {
    fn schema_name() -> Cow<'static, str> {
        "BackendKey".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        json_schema!({ "anyOf": [{ "type": "string" }, KeyFields::json_schema(generator)] })
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct KeyFields {
    /// The file that holds the key.
    file: Option<FilePath>,
    /// The key.
    value: Option<Secret>,
    /// Where it goes. The default is `Authorization: Bearer`.
    location: Option<Location>,
}

struct AloneOrPlaced;

impl<'de> Visitor<'de> for AloneOrPlaced {
    type Value = KeyConfig;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a secret, alone or as `value` with a `location`")
    }

    fn visit_str<E: de::Error>(self, key: &str) -> Result<KeyConfig, E> {
        Ok(KeyConfig { value: Secret::Text(key.into()), location: None })
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<KeyConfig, A::Error> {
        let KeyFields { file, value, location } = KeyFields::deserialize(MapAccessDeserializer::new(map))?;
        match (file.map(Secret::File), value) {
            (Some(value), None) | (None, Some(value)) => Ok(KeyConfig { value, location }),
            _ => Err(de::Error::custom("give the key as either `file` or `value`")),
        }
    }
}
