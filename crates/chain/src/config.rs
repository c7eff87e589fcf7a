//! The `networks:` section.

use std::collections::BTreeMap;
use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use bursar_config::{HttpUrl, Problems, Secret, Span};
use bursar_money::Network;
use schemars::JsonSchema;
use secrecy::ExposeSecret;
use serde::Deserialize;

use crate::{Chain, Chains, Finality, HttpTransport, Tuning};

/// How to reach each network.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
pub struct Config(pub BTreeMap<Network, NetworkConfig>);

/// How to reach one network.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct NetworkConfig {
    /// A JSON-RPC URL. It is treated as a secret, since providers put API keys in it.
    pub rpc: Secret,
    /// How settled a block must be before anything is concluded from it.
    #[serde(default)]
    pub finality: Finality,
    /// The rest between looks at the chain. Default: 1s.
    pub poll_interval: Option<Span>,
    /// The most blocks to ask for in one `eth_getLogs`. Default: 2000. A provider's lower limit is found by trial.
    pub log_range: Option<NonZeroU32>,
    /// The most calls to send in one batch. Default: 100. A provider's lower limit is found by trial.
    pub batch_size: Option<NonZeroU32>,
}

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
        let rpc = problems.check("rpc", self.rpc.read())?;
        let url = problems.check("rpc", rpc.expose_secret().parse::<HttpUrl>())?;
        Some(Chain::new(network, Arc::new(HttpTransport::new(url)), tuning))
    }
}
