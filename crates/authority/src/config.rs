//! The `authority:` section.

use std::net::IpAddr;

use bursar_config::{ByteSize, ExposeSecret, FilePath, Problems, Secret};
use bursar_edge::{CallerConfig, Callers, IssuersConfig, ServerTlsConfig, Socket, Verifier};
use bursar_gate::Policy;
use bursar_money::Assets;
use bursar_receipt::ReceiptKey;
use schemars::JsonSchema;
use serde::Deserialize;

/// Decides on spending, reserves budget and signs receipts. It holds no payment key.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Config {
    /// The spending policy's file.
    pub policy: FilePath,
    /// The private JWK that signs receipts and grants.
    pub receipt_key: Secret,
    /// Whose tokens are agents' tokens: one issuer, or a list.
    pub agents: IssuersConfig,
    /// Where gateways in other processes reach it. Without it, it does not listen.
    pub port: Option<u16>,
    /// The address to listen on. Default: 127.0.0.1.
    pub bind: Option<IpAddr>,
    /// The listener's certificate.
    pub tls: Option<ServerTlsConfig>,
    /// The gateways that may call the listener.
    #[serde(default)]
    pub callers: Vec<CallerConfig>,
    /// The largest message from a gateway, which holds an agent's request in base64. Default: 8 MiB.
    pub request_body: Option<ByteSize>,
}

/// What an authority runs with.
pub struct Settings {
    /// The spending policy.
    pub policy: Policy,
    /// Validates agents' tokens.
    pub agents: Verifier,
    /// Where to listen, unless the authority serves only its own process.
    pub socket: Option<Socket>,
    pub(crate) receipt_key: ReceiptKey,
    pub(crate) callers: Callers,
    pub(crate) request_body: usize,
}

impl Config {
    /// Reads the policy and the keys.
    pub fn resolve(&self, assets: &Assets, problems: &mut Problems) -> Option<Settings> {
        let before = problems.len();
        let policy = self.policy(assets, problems);
        let jwk = problems.check("receiptKey", self.receipt_key.read());
        let receipt_key = jwk.and_then(|jwk| problems.check("receiptKey", ReceiptKey::parse(jwk.expose_secret())));
        let agents = problems.within("agents", |problems| self.agents.resolve(problems));
        let callers = problems.within("callers", |problems| Callers::resolve(&self.callers, problems));
        let socket = self.socket(problems);
        let request_body = self.request_body.unwrap_or(ByteSize::mib(8)).0;
        let settings = Settings {
            policy: policy?,
            agents: agents?,
            socket,
            receipt_key: receipt_key?,
            callers: callers?,
            request_body,
        };
        (problems.len() == before).then_some(settings)
    }

    fn policy(&self, assets: &Assets, problems: &mut Problems) -> Option<Policy> {
        let yaml = problems.check("policy", self.policy.read())?;
        let report = |faults: Vec<String>| faults.into_iter().for_each(|fault| problems.add("policy", fault));
        Policy::parse(&self.policy, &yaml, assets).map_err(report).ok()
    }

    fn socket(&self, problems: &mut Problems) -> Option<Socket> {
        let Some(port) = self.port else {
            if self.bind.is_some() || self.tls.is_some() || !self.callers.is_empty() {
                problems.add("port", "`bind`, `tls` and `callers` describe a listener, which needs a `port`");
            }
            return None;
        };
        if self.callers.is_empty() {
            problems.add(
                "callers",
                "name the gateways that may call this port, such as {name: gateway, token: {file: PATH}}",
            );
        }
        Socket::resolve(self.bind, port, self.tls.as_ref(), problems)
    }
}
