//! The issuers whose tokens a role accepts, as configured.

use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;

use bursar_config::{FilePath, HttpUrl, Problems};
use bursar_host::{ClientTlsConfig, Host};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer};
use serde::de::{MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};

use crate::SignatureAlgorithm;
use crate::key_set::KeySet;
use crate::remote::{KeyLocation, RemoteKeys};

/// One issuer, or a list of them: the authority's `agents:` block.
#[derive(Debug, Clone)]
pub struct IssuersConfig(pub Vec<IssuerConfig>);

/// An identity provider.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct IssuerConfig {
    /// A token's `iss` must be exactly this.
    pub issuer: String,
    /// A token's `aud` must name one of these.
    pub audiences: Vec<String>,
    /// The issuer's public keys. Without it they are found from the issuer's OpenID or OAuth metadata.
    pub jwks: Option<JwksConfig>,
    /// The algorithms to accept. Without it, any that fits the key.
    pub algorithms: Option<Vec<SignatureAlgorithm>>,
    /// How to reach the issuer, if its certificate is from a private authority.
    pub tls: Option<ClientTlsConfig>,
}

/// Where a JWKS is.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum JwksConfig {
    /// In a file, read with the configuration.
    File(FilePath),
    /// At a URL, fetched when needed.
    Url(HttpUrl),
}

/// An issuer, ready to use.
pub(crate) struct Issuer {
    pub(crate) name: String,
    pub(crate) audiences: Vec<String>,
    pub(crate) algorithms: Option<Vec<SignatureAlgorithm>>,
    pub(crate) keys: Keys,
}

pub(crate) enum Keys {
    Fixed(Arc<KeySet>),
    Remote(Arc<RemoteKeys>),
}

impl IssuerConfig {
    pub(crate) fn resolve(&self, problems: &mut Problems) -> Option<Issuer> {
        let before = problems.len();
        if self.issuer.is_empty() {
            problems.add("issuer", "name the issuer, as its tokens do in `iss`");
        }
        if self.audiences.is_empty() {
            problems.add("audiences", "name at least one, or a token meant for any other service would work here");
        }
        if self.algorithms.as_ref().is_some_and(Vec::is_empty) {
            problems.add("algorithms", "name at least one, or leave this key out to accept any that fits the key");
        }
        let keys = self.keys(problems)?;
        (problems.len() == before).then(|| Issuer {
            name: self.issuer.clone(),
            audiences: self.audiences.clone(),
            algorithms: self.algorithms.clone(),
            keys,
        })
    }

    fn keys(&self, problems: &mut Problems) -> Option<Keys> {
        let tls = self.tls.as_ref().and_then(|tls| problems.within("tls", |problems| tls.resolve(problems)));
        let location = match &self.jwks {
            Some(JwksConfig::File(path)) => return problems.check("jwks.file", read_keys(path)),
            Some(JwksConfig::Url(url)) => KeyLocation::Jwks(url.clone()),
            None => {
                let url = self.issuer.parse().map_err(|_| "this is not a URL to find keys at, so `jwks` is needed");
                KeyLocation::Discovery(self.issuer.clone(), problems.check("issuer", url)?)
            }
        };
        Some(Keys::Remote(Arc::new(RemoteKeys::new(location, tls))))
    }
}

impl Keys {
    pub(crate) async fn current(&self, host: &Host) -> Option<Arc<KeySet>> {
        match self {
            Self::Fixed(keys) => Some(keys.clone()),
            Self::Remote(remote) => remote.current(host).await,
        }
    }

    pub(crate) async fn newest(&self, host: &Host) -> Option<Arc<KeySet>> {
        match self {
            Self::Fixed(keys) => Some(keys.clone()),
            Self::Remote(remote) => remote.newest(host).await,
        }
    }
}

fn read_keys(path: &FilePath) -> Result<Keys, Box<dyn std::error::Error>> {
    let jwks = serde_json::from_str(&path.read()?).map_err(|error| format!("this is not a JWKS: {error}"))?;
    Ok(Keys::Fixed(Arc::new(KeySet::from_json(&jwks)?)))
}

impl<'de> Deserialize<'de> for IssuersConfig {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(IssuersVisitor).map(Self)
    }
}

impl JsonSchema for IssuersConfig {
    fn schema_name() -> Cow<'static, str> {
        "Issuers".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        let issuer = generator.subschema_for::<IssuerConfig>();
        json_schema!({ "anyOf": [issuer, { "type": "array", "items": issuer }] })
    }
}

struct IssuersVisitor;

impl<'de> Visitor<'de> for IssuersVisitor {
    type Value = Vec<IssuerConfig>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an `issuer` with its `audiences` and `jwks`, or a list of them")
    }

    fn visit_map<A: MapAccess<'de>>(self, one: A) -> Result<Self::Value, A::Error> {
        Ok(vec![IssuerConfig::deserialize(MapAccessDeserializer::new(one))?])
    }

    fn visit_seq<A: SeqAccess<'de>>(self, many: A) -> Result<Self::Value, A::Error> {
        Vec::deserialize(SeqAccessDeserializer::new(many))
    }
}
