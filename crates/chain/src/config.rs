//! The `networks:` section.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt;
use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use bursar_config::{HttpUrl, Problems, Secret, Span};
use bursar_money::Network;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use secrecy::ExposeSecret;
use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer};
use serde::de::{self, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};

use crate::{Chain, Chains, Finality, HttpTransport, Transport, Tuning};

/// How to reach each network.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
pub struct Config(pub BTreeMap<Network, NetworkConfig>);

/// How to reach one network.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct NetworkConfig {
    /// A JSON-RPC URL, or a list of them to try in order. They are treated as secrets, since providers put API keys in them.
    pub rpc: RpcUrls,
    /// How settled a block must be before anything is concluded from it.
    #[serde(default)]
    pub finality: Finality,
    /// The shortest rest between looks at the chain. An idle authority rests 60 times as long, up to a minute. Default: 1s.
    pub poll_interval: Option<Span>,
    /// The most blocks to ask for in one `eth_getLogs`. Default: 10000. A provider's lower limit is found by trial.
    pub log_range: Option<NonZeroU32>,
    /// The most calls to send in one batch. Default: 100. A provider's lower limit is found by trial.
    pub batch_size: Option<NonZeroU32>,
}

/// A network's providers, written as one URL or as a list.
#[derive(Clone, Debug)]
pub struct RpcUrls(pub Vec<Secret>);

impl Config {
    /// A client for each network whose configuration is valid. Nothing is sent to them yet.
    pub fn resolve(&self, problems: &mut Problems) -> Chains {
        let resolve = |(network, config): (&Network, &NetworkConfig)| {
            problems.within(network, |problems| config.resolve(*network, problems))
        };
        self.0.iter().filter_map(resolve).collect()
    }
}

impl NetworkConfig {
    fn resolve(&self, network: Network, problems: &mut Problems) -> Option<Chain> {
        let default = Tuning::default();
        let tuning = Tuning {
            finality: self.finality,
            poll_interval: self.poll_interval.map_or(default.poll_interval, Duration::from),
            log_range: self.log_range.map_or(default.log_range, NonZeroU32::get),
            batch_size: self.batch_size.map_or(default.batch_size, NonZeroU32::get),
        };
        if tuning.poll_interval.is_zero() {
            problems.add("pollInterval", "this must be longer than zero");
        }
        let RpcUrls(urls) = &self.rpc;
        if urls.is_empty() {
            problems.add("rpc", "give at least one URL");
            return None;
        }
        let connect = |(index, url): (usize, &Secret)| -> Option<Arc<dyn Transport>> {
            let path = if urls.len() == 1 { "rpc".to_owned() } else { format!("rpc[{index}]") };
            let url = problems.check(&path, url.read())?;
            Some(Arc::new(HttpTransport::new(problems.check(&path, url.expose_secret().parse::<HttpUrl>())?)))
        };
        let transports: Vec<_> = urls.iter().enumerate().map(connect).collect();
        Some(Chain::with_providers(network, transports.into_iter().collect::<Option<_>>()?, tuning))
    }
}

impl<'de> Deserialize<'de> for RpcUrls {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(RpcUrlsVisitor).map(Self)
    }
}

impl JsonSchema for RpcUrls {
    fn schema_name() -> Cow<'static, str> {
        "RpcUrls".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        let url = generator.subschema_for::<Secret>();
        json_schema!({ "anyOf": [url, { "type": "array", "items": url, "minItems": 1 }] })
    }
}

struct RpcUrlsVisitor;

impl<'de> Visitor<'de> for RpcUrlsVisitor {
    type Value = Vec<Secret>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a URL, ${NAME} or {file: PATH}, or a list of those")
    }

    fn visit_str<E: de::Error>(self, url: &str) -> Result<Self::Value, E> {
        Ok(vec![Secret::Text(url.into())])
    }

    fn visit_map<A: MapAccess<'de>>(self, file: A) -> Result<Self::Value, A::Error> {
        Ok(vec![Secret::deserialize(MapAccessDeserializer::new(file))?])
    }

    fn visit_seq<A: SeqAccess<'de>>(self, list: A) -> Result<Self::Value, A::Error> {
        Vec::deserialize(SeqAccessDeserializer::new(list))
    }
}
