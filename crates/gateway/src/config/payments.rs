//! The `payments:` block, which makes a gateway a buyer.

use std::time::Duration;

use bursar_config::{ByteSize, FilePath, FileSource, HttpUrl, Problems, Secret, SecretString, Span};
use bursar_gate::Policy;
use bursar_host::{ClientTls, ClientTlsConfig};
use bursar_money::Assets;
use bursar_receipt::ReceiptKeys;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::enforcement::EnforcementPoint;

/// How the gateway buys.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct PaymentsConfig {
    /// The gateway's own copy of the spending policy.
    pub policy: FilePath,
    /// The authority's public keys.
    pub receipt_keys: FileSource,
    /// The authority, unless it runs in this process.
    pub authority: Option<PeerConfig>,
    /// The signer, unless it runs in this process.
    pub signer: Option<PeerConfig>,
    /// How long the authority or the signer may take to answer. 15s by default.
    pub peer_timeout: Option<Span>,
    /// How long past the end of a payment's validity its result is awaited. 30s by default.
    pub grace: Option<Span>,
    /// The least time that a vendor who settles first is given to answer. 5m by default.
    pub upfront_timeout: Option<Span>,
    /// How long a call waits for a person's approval before it is refused. 45s by default; with 0s it does not wait.
    pub approval_wait: Option<Span>,
    /// The longest that `bursar_approval` waits, or a call that asks for longer. 4m by default.
    pub max_approval_wait: Option<Span>,
    /// How long a call waits for a new vendor to answer earlier payments, before it pays anyway. 10s by default.
    pub new_vendor_wait: Option<Span>,
    /// The memory for paid results that wait for a retry. 32 MiB by default.
    pub kept_results: Option<ByteSize>,
}

/// A role in another process.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct PeerConfig {
    /// Its listener.
    pub url: HttpUrl,
    /// The token by which it knows this gateway.
    pub token: Option<Secret>,
    /// Its private certificate authority, and this gateway's own certificate.
    pub tls: Option<ClientTlsConfig>,
}

pub struct Payments {
    pub enforcement: EnforcementPoint,
    pub assets: Assets,
    pub authority: Option<Peer>,
    pub signer: Option<Peer>,
    pub peer_timeout: Duration,
    pub grace: Duration,
    pub upfront_timeout: Duration,
    pub approval_wait: Duration,
    pub max_approval_wait: Duration,
    pub new_vendor_wait: Duration,
    pub kept_results_bytes: usize,
}

#[derive(Clone)]
pub struct Peer {
    pub url: HttpUrl,
    pub token: Option<SecretString>,
    pub tls: Option<ClientTls>,
}

impl PaymentsConfig {
    pub(super) fn resolve(&self, assets: &Assets, problems: &mut Problems) -> Option<Payments> {
        let policy = problems.check("policy", self.policy.read()).and_then(|yaml| {
            let policy = Policy::parse(&self.policy, &yaml, assets);
            policy.map_err(|lines| lines.iter().for_each(|connection| problems.add("policy", connection))).ok()
        });
        let keys = problems.check("receiptKeys", self.receipt_keys.read());
        let keys = keys.and_then(|jwks| problems.check("receiptKeys", ReceiptKeys::parse(&jwks)));
        let mut peer = |key, config: &Option<PeerConfig>| problems.within(key, |p| Some(config.as_ref()?.resolve(p)));
        let (authority, signer) = (peer("authority", &self.authority), peer("signer", &self.signer));
        let peer_timeout = self.peer_timeout.unwrap_or(Span::from_secs(15)).0;
        if peer_timeout.is_zero() {
            problems.add("peerTimeout", "no role can answer in no time; the default is 15s");
        }
        // The TypeScript SDK gives up after 60 s, and the Python SDK and pydantic-ai after 300 s.
        let approval_wait = self.approval_wait.unwrap_or(Span::from_secs(45)).0;
        let max_approval_wait = self.max_approval_wait.map_or(approval_wait.max(Duration::from_secs(240)), Into::into);
        if max_approval_wait < approval_wait {
            problems.add("maxApprovalWait", format_args!("this is less than `approvalWait` ({})", Span(approval_wait)));
        } else if max_approval_wait > Duration::from_secs(86_400) {
            let key = if self.max_approval_wait.is_some() { "maxApprovalWait" } else { "approvalWait" };
            problems.add(key, "a request cannot be held open for more than 24h");
        }
        Some(Payments {
            enforcement: EnforcementPoint::new(keys?, policy?),
            assets: assets.clone(),
            authority,
            signer,
            peer_timeout,
            grace: self.grace.unwrap_or(Span::from_secs(30)).0,
            upfront_timeout: self.upfront_timeout.unwrap_or(Span::from_secs(300)).0,
            approval_wait,
            max_approval_wait,
            new_vendor_wait: self.new_vendor_wait.unwrap_or(Span::from_secs(10)).0,
            kept_results_bytes: self.kept_results.unwrap_or(ByteSize::mib(32)).0,
        })
    }
}

impl PeerConfig {
    fn resolve(&self, problems: &mut Problems) -> Peer {
        if self.token.is_none() && self.tls.as_ref().is_none_or(|tls| tls.cert.is_none()) {
            problems
                .add("", "this role answers only callers that it knows; give a `token`, or `tls.cert` and `tls.key`");
        }
        Peer {
            url: self.url.clone(),
            token: self.token.as_ref().and_then(|token| problems.check("token", token.read())),
            tls: self.tls.as_ref().and_then(|tls| problems.within("tls", |problems| tls.resolve(problems))),
        }
    }
}
