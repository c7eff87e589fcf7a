//! The configuration that the roles run with, read by the same code that reads an operator's.

use std::sync::Arc;
use std::time::Duration;

use alloy_primitives::hex;
use axum::Router;
use bursar_authority::Authority;
use bursar_chain::Chains;
use bursar_config::Problems;
use bursar_facilitator::Facilitator;
use bursar_gate::Policy;
use bursar_gateway::Gateway;
use bursar_host::{Entropy, Host};
use bursar_identity::{LocalIssuer, NewToken};
use bursar_money::Assets;
use bursar_paywall::Paywall;
use bursar_receipt::ReceiptKey;
use bursar_signer::Signer;
use bursar_store::Store;
use jiff::Timestamp;
use serde::de::DeserializeOwned;
use serde_json::Map;
use tempfile::TempDir;

use crate::chain::token::{ASSET, ASSET_NAME, PAYER, REFUNDER, RELAYER, SELLER, SELLER_SECOND_ADDRESS, VENDOR};
use crate::market::{Target, Tool, UNITS_PER_USE};
use crate::plan::{EXTRA_AGENT, ROLLING_SECONDS, Setup, VALIDITY_SECONDS, team_of};
use crate::role::Role;
use crate::traffic::Endpoint;

const ISSUER: &str = "https://issuer.example";
const AUDIENCE: &str = "bursar";
const CALLER_TOKEN: &str = "a-token-that-exists-only-in-the-simulation";
const RECEIPT_SEED: [u8; 32] = [7; 32];

/// Reloads an instance with its edited configuration, or with the first one again.
pub type Reload = Arc<dyn Fn(bool) + Send + Sync>;

pub struct Deployment {
    /// Each agent's bearer token.
    pub tokens: Vec<String>,
    gateway: bursar_gateway::Config,
    authority: bursar_authority::Config,
    edited_authority: bursar_authority::Config,
    signer: bursar_signer::Config,
    paywall: bursar_paywall::Config,
    facilitator: bursar_facilitator::Config,
    _files: TempDir,
}

impl Deployment {
    pub fn new(setup: &Setup) -> Self {
        let (files, issuer) =
            (TempDir::new().expect("there is a temporary folder"), LocalIssuer::generate(&Entropy::seeded(0)));
        let file = |name: &str, content: &str| {
            let path = files.path().join(name);
            std::fs::write(&path, content).expect("the temporary folder can be written");
            format!("{path:?}")
        };
        let edited_policy = file("edited.yaml", &edited(&policy(setup)));
        let policy = file("policy.yaml", &policy(setup));
        let receipt_key = file("receipt.jwk", &ReceiptKey::generate_jwk(&RECEIPT_SEED));
        let receipt_keys = file("receipt.jwks", &ReceiptKey::from_seed(&RECEIPT_SEED).public().to_jwks());
        let agents = format!(
            "{{issuer: '{ISSUER}', audiences: [{AUDIENCE}], jwks: {{file: {}}}}}",
            file("issuer.jwks", &issuer.jwks())
        );
        let listener = |role| {
            format!("port: {}\ncallers: [{{name: gateway, token: {CALLER_TOKEN}}}]", Endpoint::Role(role).port())
        };
        let peer = |role| format!("{{url: '{}', token: {CALLER_TOKEN}}}", Endpoint::Role(role).url(""));
        let targets = Target::ALL
            .map(|target| format!("{{name: {}, mcp: {{host: '{}'}}}}", target.name(), target.url()))
            .join(", ");
        let prices = Tool::ALL.map(|tool| {
            let (name, units) = (tool.name(), tool.max_units());
            if tool == Tool::Metered {
                return format!("{name}: {{upTo: {units} units, charge: 'result._meta.usage * {UNITS_PER_USE}'}}");
            }
            let settle = if tool.settles_first() { "first" } else { "last" };
            format!("{name}: {{amount: {units} units, settle: {settle}}}")
        });
        let methods: &[&str] = if setup.is_permit2_only { &["permit2"] } else { &["eip3009", "permit2"] };
        let offer = |method| {
            format!("{{network: '{}', asset: USDC, payTo: '{SELLER}', assetTransferMethod: {method}}}", ASSET.network)
        };
        let authority = |policy: &str| {
            let listener = listener(Role::Authority);
            read(&format!("{listener}\npolicy: {policy}\nreceiptKey: {{file: {receipt_key}}}\nagents: {agents}"))
        };
        Self {
            tokens: (0..=EXTRA_AGENT).map(|agent| token(&issuer, agent)).collect(),
            gateway: read(&format!(
                "policies: {{mcpAuthentication: {agents}}}
targets: [{targets}]
payments:
  policy: {policy}
  receiptKeys: {{file: {receipt_keys}}}
  authority: {}
  signer: {}
  grace: 10s
  newVendorWait: {}s
  upfrontTimeout: 60s",
                peer(Role::Authority),
                peer(Role::Signer),
                setup.new_vendor_wait_seconds,
            )),
            authority: authority(&policy),
            edited_authority: authority(&edited_policy),
            // The signer's own limits are high, so that they cannot hide a mistake of the authority's.
            signer: read(&format!(
                "{}
key: '{}'
receiptKeys: {{file: {receipt_keys}}}
assets: [{ASSET_NAME}]
payees: ['{SELLER}', '{SELLER_SECOND_ADDRESS}', '{VENDOR}']
maxPerPayment: $1
maxPerDay: $1000000",
                listener(Role::Signer),
                hex::encode(PAYER.secret),
            )),
            paywall: read(&format!(
                "port: {}
upstream: {{url: '{}'}}
facilitator: {{url: '{}'}}
accepts: [{}]
prices: {{{}}}
maxTimeoutSeconds: {VALIDITY_SECONDS}
settleMargin: 10s
lease: 6s
confirmOnChain: {}
maxUnsettled: {}
refunds: {{key: '{}', maxPerDay: {} units, automatic: true, grace: 5s, maxAutomaticPerDay: 1000000}}",
                Endpoint::Role(Role::Paywall).port(),
                Endpoint::Tools.url("/mcp"),
                Endpoint::Role(Role::Facilitator).url(""),
                Vec::from_iter(methods.iter().map(offer)).join(", "),
                prices.join(", "),
                setup.confirm_on_chain,
                setup.max_unsettled,
                hex::encode(REFUNDER.secret),
                setup.daily_refund_units,
            )),
            facilitator: read(&format!(
                "key: '{}'\nassets: [{ASSET_NAME}]\npayees: ['{SELLER}', '{SELLER_SECOND_ADDRESS}']\nsettleTimeout: 8s\nreplaceAfter: 6s",
                hex::encode(RELAYER.secret)
            )),
            _files: files,
        }
    }

    /// Starts an instance as `bursar serve` would, but without a socket.
    pub fn start(
        &self,
        role: Role,
        store: impl FnOnce() -> Store,
        chains: Chains,
        host: Host,
    ) -> (Router, Option<Reload>) {
        let assets = Assets::built_in();
        let router = match role {
            Role::Gateway => {
                let settings = resolved(|problems| self.gateway.resolve(&assets, problems));
                Gateway::new(settings, None, None, host).expect("both peers have a URL").router()
            }
            Role::Authority => {
                let authority = Authority::new(self.authority_settings(), store(), chains, host.clone());
                authority.start();
                let watcher = authority.clone();
                // A failure is ignored: the first start, which has no faults, has already recorded the wallet.
                host.tasks.background(async move { drop(watcher.watch(PAYER.address).await) });
                let (router, configs) = (authority.router(), [self.authority.clone(), self.edited_authority.clone()]);
                let reload = move |is_edited| {
                    authority.reload(resolved(|problems| configs[usize::from(is_edited)].resolve(&assets, problems)));
                };
                return (router, Some(Arc::new(reload)));
            }
            Role::Signer => {
                Signer::new(resolved(|problems| self.signer.resolve(&assets, problems)), store(), host).router()
            }
            Role::Paywall => {
                let settings = resolved(|problems| self.paywall.resolve(&assets, &chains, problems));
                let paywall = Paywall::new(settings, store(), chains.clone(), host);
                paywall.start();
                let (router, config) = (paywall.router(), self.paywall.clone());
                let reload = move |is_edited| {
                    let mut config = config.clone();
                    let pay_to = if is_edited { SELLER_SECOND_ADDRESS } else { SELLER };
                    config.accepts.iter_mut().for_each(|offer| offer.pay_to.0 = pay_to);
                    paywall.reload(resolved(|problems| config.resolve(&assets, &chains, problems)));
                };
                return (router, Some(Arc::new(reload)));
            }
            Role::Facilitator => {
                let settings = resolved(|problems| self.facilitator.resolve(&assets, &chains, problems));
                let facilitator = Facilitator::new(settings, store(), chains, host);
                facilitator.start();
                facilitator.router()
            }
        };
        (router, None)
    }

    /// The first policy, and its text.
    pub fn policy(&self) -> (Policy, String) {
        resolved(|problems| self.authority.policy(&Assets::built_in(), problems))
    }

    pub fn receipt_key(&self) -> ReceiptKey {
        ReceiptKey::from_seed(&RECEIPT_SEED)
    }

    fn authority_settings(&self) -> bursar_authority::Settings {
        resolved(|problems| self.authority.resolve(&Assets::built_in(), problems))
    }
}

fn policy(setup: &Setup) -> String {
    let Setup { agent_total_units, team_hourly_units, team_rolling_units, .. } = setup;
    let more =
        |target: Target| if target.is_paywall() { format!(", '{SELLER_SECOND_ADDRESS}'") } else { String::new() };
    let payees =
        Target::ALL.map(|target| format!("{}: ['{}'{}]", target.name(), target.payee(), more(target))).join(", ");
    format!(
        "assets: [{ASSET_NAME}]
maxValidity: 5m
payees: {{{payees}}}
rules: [{{name: staff, when: has(jwt.team), ceiling: $1}}]
budgets:
  - {{name: total, per: jwt.sub, limit: {agent_total_units} units, window: total}}
  - {{name: hourly, per: jwt.team, limit: {team_hourly_units} units, window: hour}}
  - {{name: rolling, per: jwt.team, limit: {team_rolling_units} units, rolling: {ROLLING_SECONDS}s}}"
    )
}

/// The same limits on the same payments, in budgets that share no name and no expression with the first.
fn edited(policy: &str) -> String {
    policy
        .replace("total, per: jwt.sub", "lifetime, per: agent")
        .replace("hourly, per: jwt.team", "each-hour, per: jwt.team, when: payment.amount > 0")
        .replace("rolling, per: jwt.team", "recent, per: jwt.team + jwt.iss")
}

fn token(issuer: &LocalIssuer, agent: usize) -> String {
    const CENTURY: Duration = Duration::from_secs(100 * 365 * 86_400);
    issuer.mint(NewToken {
        issuer: ISSUER,
        audiences: &[AUDIENCE.into()],
        subject: &agent.to_string(),
        claims: Map::from_iter([("team".into(), team_of(agent).to_string().into())]),
        issued_at: Timestamp::UNIX_EPOCH,
        lifetime: CENTURY,
    })
}

fn read<T: DeserializeOwned>(yaml: &str) -> T {
    bursar_config::parse(yaml).unwrap_or_else(|problems| panic!("{problems:?} in\n{yaml}"))
}

fn resolved<T>(resolve: impl FnOnce(&mut Problems) -> Option<T>) -> T {
    let mut problems = Problems::default();
    resolve(&mut problems).unwrap_or_else(|| panic!("the simulation's configuration is wrong: {problems:?}"))
}
