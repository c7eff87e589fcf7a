//! The configuration file: one section for each role, and what they share.

mod contradictions;
mod deployment;
pub mod local_issuer;
pub(crate) mod receipt_keys;
mod safety;
pub(crate) mod sign_ins;
mod startup;
pub mod telemetry;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use bursar_config::{ByteSize, Document, FilePath, Problems, Secret, Span, Zone};
use bursar_identity::IssuerConfig;
use bursar_money::{AssetRef, Assets, DeclaredAsset};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::failure::mistake;
pub(crate) use contradictions::Contradictions;
pub use deployment::Deployment;
pub(crate) use deployment::METRICS;
pub(crate) use safety::{check_payees, is_placeholder};
pub(crate) use startup::StartupSettings;

/// Bursar's configuration. `bursar serve` runs each role that has a section.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Config {
    /// Where SQLite files and the devnet's chain are kept. Default: data.
    pub data_dir: Option<FilePath>,
    /// A postgres:// URL. Without it, each role has a SQLite file under `dataDir`.
    pub database: Option<Secret>,
    /// How long payments in flight may take to finish after SIGTERM. Default: 90s.
    pub shutdown_grace: Option<Span>,
    /// The memory that connections, requests and answers may hold, in all roles together. Default: 512 MiB.
    pub bytes_in_flight: Option<ByteSize>,
    /// The IANA time zone of reports' dates, days and months. Default: UTC.
    pub timezone: Option<Zone>,
    /// How to reach each network.
    #[serde(default)]
    pub networks: bursar_chain::Config,
    /// Tokens that are not built in, each under the name NETWORK/SYMBOL.
    #[serde(default)]
    pub assets: BTreeMap<AssetRef, DeclaredAsset>,
    /// An embedded chain with play money.
    pub devnet: Option<bursar_devnet::Config>,
    /// A few tools to sell.
    pub sample_tools: Option<crate::sample::Config>,
    /// Seller: charges for an MCP server's tools.
    pub paywall: Option<bursar_paywall::Config>,
    /// Buyer: the agents' way out.
    pub gateway: Option<bursar_gateway::Config>,
    /// agentgateway's name for `gateway`.
    pub mcp: Option<bursar_gateway::Config>,
    /// Buyer: decides, reserves budget and signs receipts.
    pub authority: Option<bursar_authority::Config>,
    /// Buyer: holds the payment key.
    pub signer: Option<bursar_signer::Config>,
    /// Settles payments on chain.
    pub facilitator: Option<bursar_facilitator::Config>,
    /// The operators' API.
    pub admin: Option<bursar_admin::Config>,
    /// How the sign-ins of `bursar login` are kept.
    #[serde(default)]
    pub credentials: bursar_credentials::Config,
    /// Metrics and traces.
    #[serde(default)]
    pub telemetry: crate::config::telemetry::TelemetryConfig,
    /// What `bursar token` signs with.
    pub local_issuer: Option<local_issuer::Config>,
}

/// A configuration file that has been read. The files that it names have not.
pub struct Loaded {
    file: PathBuf,
    document: Document,
    config: Option<Config>,
}

impl Loaded {
    /// Reads `file`. What is wrong inside it is reported when its content is asked for.
    pub fn read(file: &Path) -> anyhow::Result<Self> {
        let hint = if file.exists() { "" } else { "; `bursar init` writes one, and -c names another" };
        let yaml = FilePath::from(file).read().map_err(|error| mistake(format!("{error}{hint}")))?;
        Ok(Self::parse(file, &yaml))
    }

    /// The same, with `yaml` as the contents of `file`.
    pub(crate) fn parse(file: &Path, yaml: &str) -> Self {
        let (document, config) = Document::parse(file, yaml);
        Self { file: file.to_owned(), document, config }
    }

    /// The configuration, if its form is right.
    pub fn checked(&self) -> anyhow::Result<&Config> {
        self.resolve(|config, _| Some(config))
    }

    /// What `resolve` makes of the configuration, or one error with everything that is wrong with either.
    pub fn resolve<'a, T>(&'a self, resolve: impl FnOnce(&'a Config, &mut Problems) -> Option<T>) -> anyhow::Result<T> {
        let mut problems = Problems::default();
        let resolved = self.config.as_ref().and_then(|config| resolve(config, &mut problems));
        match (resolved, &self.place(&problems)[..]) {
            (Some(resolved), []) => Ok(resolved),
            (None, []) => Err(mistake(format!("{} cannot be used", self.file.display()))),
            (_, [only]) => Err(mistake(only)),
            (_, all) => Err(mistake(format!("the configuration has {} mistakes:\n{}", all.len(), all.join("\n")))),
        }
    }

    /// Each problem as `file:line: key: message`.
    pub(crate) fn place(&self, problems: &Problems) -> Vec<String> {
        self.document.report(problems)
    }

    /// A path that starts at the file's folder.
    pub(crate) fn beside(&self, path: &str) -> PathBuf {
        self.file.with_file_name(path)
    }

    pub(crate) fn data_dir(&self) -> PathBuf {
        let configured = self.config.as_ref().and_then(|config| config.data_dir.as_deref());
        configured.map_or_else(|| self.beside("data"), Path::to_owned)
    }
}

impl Config {
    /// The gateway's section, and the name that it has in this file.
    pub(crate) fn gateway(&self) -> Option<(&'static str, &bursar_gateway::Config)> {
        let named = |name, section| Option::zip(Some(name), section);
        named("gateway", self.gateway.as_ref()).or(named("mcp", self.mcp.as_ref()))
    }

    /// The gateway's limits, or the defaults if it has no section here.
    pub(crate) fn gateway_limits(&self) -> bursar_mcp::Limits {
        self.gateway().map(|(_, gateway)| gateway.limits).unwrap_or_default()
    }

    pub(crate) fn asset_table(&self, problems: &mut Problems) -> Assets {
        let mut assets = Assets::built_in();
        for (name, declared) in &self.assets {
            problems.check(format!("assets.{name}"), assets.declare(name, declared));
        }
        assets
    }

    /// The first issuer whose tokens a role here accepts.
    pub(crate) fn first_issuer(&self) -> Option<IssuerConfig> {
        let doors =
            [self.gateway().map(|(_, gateway)| &gateway.policies), self.paywall.as_ref().map(|it| &it.policies)];
        let at_doors = doors.into_iter().flatten().flat_map(|policies| &policies.mcp_authentication);
        let at_authority = self.authority.iter().flat_map(|authority| authority.agents.0.clone());
        at_authority.chain(at_doors.flat_map(|authentication| authentication.issuers())).next()
    }
}
