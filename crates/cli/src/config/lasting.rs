//! The settings that last as long as the process does.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{DefaultHasher, Hash, Hasher};

use bursar_config::ExposeSecret;

use super::{Config, Deployment};

/// A fingerprint of each, under the name that the file gives it.
#[derive(Clone, Default)]
pub(crate) struct Lasting(BTreeMap<String, u64>);

impl Lasting {
    pub(super) fn of(config: &Config, deployment: &Deployment) -> Self {
        let mut lasting = Self::default();
        for (role, socket) in deployment.sockets() {
            lasting.note(format!("{role}'s listener"), (socket.address, socket.tls.is_some()));
        }
        for (network, settings) in &config.networks.0 {
            let rpc = settings.rpc.read().ok();
            let rpc = rpc.as_ref().map(ExposeSecret::expose_secret);
            lasting.note(format!("networks.{network}"), (format!("{settings:?}"), rpc));
        }
        let url = config.database.as_ref().and_then(|url| url.read().ok());
        let location = deployment.databases.location.to_string();
        lasting.note("database", (location, url.as_ref().map(ExposeSecret::expose_secret)));
        lasting.note("whether the authority runs here", deployment.authority.is_some());
        lasting.note("devnet", format!("{:?}", config.devnet));
        lasting.note("telemetry", format!("{:?}", config.telemetry));
        lasting.note("shutdownGrace", deployment.shutdown_grace);
        lasting.note("signer.key", deployment.signer.as_ref().map(bursar_signer::Settings::payer));
        lasting.note("facilitator.key", deployment.facilitator.as_ref().map(bursar_facilitator::Settings::relayer));
        lasting
    }

    /// The names of those that are not the same in `other`.
    pub(crate) fn differences<'a>(&'a self, other: &'a Self) -> Vec<&'a str> {
        let names: BTreeSet<&String> = self.0.keys().chain(other.0.keys()).collect();
        names.into_iter().filter(|name| self.0.get(*name) != other.0.get(*name)).map(String::as_str).collect()
    }

    fn note(&mut self, name: impl Into<String>, value: impl Hash) {
        let mut hasher = DefaultHasher::new();
        value.hash(&mut hasher);
        self.0.insert(name.into(), hasher.finish());
    }
}
