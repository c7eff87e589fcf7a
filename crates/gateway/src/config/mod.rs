//! The `gateway:` section as written, and the settings that it resolves to.

mod payments;
mod target;

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;

use bursar_config::Problems;
use bursar_edge::{Entry, Limits, PoliciesConfig, ServerTlsConfig, Socket, Upstream};
use bursar_money::Assets;
use schemars::JsonSchema;
use serde::Deserialize;

pub use payments::{Payments, PaymentsConfig, Peer, PeerConfig};
pub use target::{Target, TargetConfig};

use crate::ROLE;
use crate::enforcement::EnforcementPoint;

/// The agents' only way out. It holds no payment key and approves nothing.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[schemars(rename = "GatewayConfig")]
pub struct Config {
    /// The port to listen on. 3000 by default.
    pub port: Option<u16>,
    /// The address to listen on. Loopback by default.
    pub bind: Option<IpAddr>,
    /// The listener's certificate.
    pub tls: Option<ServerTlsConfig>,
    /// Who may call, and what.
    #[serde(default)]
    pub policies: PoliciesConfig,
    /// Bounds on requests and results.
    #[serde(default)]
    pub limits: Limits,
    /// The only servers that agents can reach.
    pub targets: Vec<TargetConfig>,
    /// Without it the gateway pays nothing, and relays terms and its clients' payments untouched.
    pub payments: Option<PaymentsConfig>,
}

/// A checked [`Config`], with its files read.
#[derive(Clone)]
pub struct Settings {
    /// Where to listen.
    pub socket: Socket,
    /// The checks on every request.
    pub entry: Entry,
    pub(crate) targets: BTreeMap<String, Arc<Target>>,
    pub(crate) payments: Option<Arc<Payments>>,
}

impl Config {
    /// The settings, unless there are problems. It reads files, and uses no network.
    pub fn resolve(&self, assets: &Assets, problems: &mut Problems) -> Option<Settings> {
        let before = problems.len();
        let socket = Socket::resolve(self.bind, self.port.unwrap_or(3000), self.tls.as_ref(), problems);
        let entry = problems.within("policies", |problems| self.policies.resolve(ROLE, self.limits, problems));
        let targets = self.targets(problems);
        let payments = self.payments.as_ref().and_then(|payments| {
            if self.policies.mcp_authentication.is_none() {
                problems.add("payments", "spending needs a valid token, so add `policies.mcpAuthentication`");
            }
            problems.within("payments", |problems| payments.resolve(assets, problems))
        });
        let settings = Settings { socket: socket?, entry: entry?, targets, payments: payments.map(Arc::new) };
        (problems.len() == before).then_some(settings)
    }

    fn targets(&self, problems: &mut Problems) -> BTreeMap<String, Arc<Target>> {
        if self.targets.is_empty() {
            problems.add("targets", "list at least one target, with a `name` and `mcp: {host: URL}`");
        }
        let shared = self.policies.backend_auth.as_ref();
        let shared_auth = shared.and_then(|auth| problems.within("policies.backendAuth", |p| auth.resolve(p)));
        let shared = shared.zip(shared_auth);
        let mut targets = BTreeMap::new();
        for (index, config) in self.targets.iter().enumerate() {
            problems.within(format_args!("targets[{index}]"), |problems| {
                if self.targets[..index].iter().any(|earlier| earlier.name == config.name) {
                    problems.add("name", format_args!("two targets are named `{}`", config.name));
                }
                let target = config.resolve(shared.clone(), self.payments.is_some(), problems);
                targets.extend(target.map(|target| (target.name.clone(), Arc::new(target))));
            });
        }
        targets
    }
}

impl Settings {
    /// The check that every payment passes last, if this gateway pays.
    pub fn enforcement_point(&self) -> Option<&EnforcementPoint> {
        self.payments.as_ref().map(|payments| &payments.enforcement)
    }

    /// Each target's name, and how it is reached.
    pub fn upstreams(&self) -> impl Iterator<Item = (&str, &Upstream)> {
        self.targets.values().map(|target| (target.name.as_str(), &target.upstream))
    }

    /// Each target's name and URL.
    pub fn targets(&self) -> impl Iterator<Item = (&str, &str)> {
        self.targets.values().map(|target| (target.name.as_str(), target.upstream.url().as_str()))
    }
}
