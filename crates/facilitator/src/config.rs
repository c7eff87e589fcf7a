//! The `facilitator:` section.

use std::net::IpAddr;
use std::num::{NonZeroU32, NonZeroU64};
use std::time::Duration;

use bursar_chain::{Chains, Gwei, Key, default_cap_wei};
use bursar_config::{Problems, Rate, Secret, Span};
use bursar_host::{ServerTlsConfig, Socket};
use bursar_identity::{CallerConfig, Callers};
use bursar_money::{Address, Asset, AssetRef, Assets, ConfiguredAddress, Network};
use bursar_notify::{NotificationsConfig, Webhook};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::ROLE;

/// Submits authorizations on chain and pays the gas.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Config {
    /// Where it listens. Default: 4025.
    pub port: Option<u16>,
    /// The address to listen on. Default: 127.0.0.1.
    pub bind: Option<IpAddr>,
    /// Speak only TLS.
    pub tls: Option<ServerTlsConfig>,
    /// Who may call. Default: anyone who can reach the port.
    pub callers: Option<Vec<CallerConfig>>,
    /// Whom to tell when something needs a person.
    #[serde(default)]
    pub notifications: NotificationsConfig,
    /// The key that pays for gas: 32 bytes in hex.
    pub key: Secret,
    /// The tokens that it settles. Each one's network needs an `rpc`.
    pub assets: Vec<AssetRef>,
    /// Whose income it pays the gas for. It may be left out, to mean anyone's, only if `callers` is given.
    pub payees: Option<Vec<ConfiguredAddress>>,
    /// The factories that it will call to deploy an ERC-6492 payer's wallet. Default: none.
    #[serde(default)]
    pub wallet_factories: Vec<ConfiguredAddress>,
    /// Answer `success` only once for each payment, for sellers that keep no record of payments. Default: false.
    #[serde(default)]
    pub report_once: bool,
    /// How long `/settle` waits for a block before it answers `settlement_pending`. Default: 20s.
    pub settle_timeout: Option<Span>,
    /// How long a transaction may wait before it is sent again, with higher fees if they could help. Default: 10s.
    pub replace_after: Option<Span>,
    /// The most that it pays for one unit of gas, in gwei, counting any L1 data fee. Default: one that suits each network.
    #[schemars(with = "Option<serde_json::Number>")]
    pub max_fee_gwei: Option<Gwei>,
    /// The relayer is low once it has gas for fewer settlements than this, at present fees. 0 for never. Default: 500.
    pub low_relayer_settlements: Option<u32>,
    /// The most payments in one transaction. With 1, each has its own. Default: 50.
    pub max_batch: Option<NonZeroU32>,
    /// The most gas that one settlement may need. Default: 1000000.
    pub max_gas: Option<NonZeroU64>,
    /// The most transactions that may wait for a block on one network, over all instances. Default: 1000.
    pub max_pending: Option<NonZeroU32>,
    /// The most requests that one instance works on at once. Default: 2000.
    pub in_flight: Option<NonZeroU32>,
    /// How often payments may fail: for each payer, and for all unknown payers together. Default: 120/1m.
    pub failed_payments: Option<Rate>,
    /// How long a finished settlement stays in the journal. Default: 7d.
    pub retain: Option<Span>,
}

/// A checked [`Config`].
#[derive(Clone)]
pub struct Settings {
    /// Where to listen.
    pub socket: Socket,
    /// Those of `notifications`.
    pub webhooks: Vec<Webhook>,
    /// The tokens that it settles.
    pub assets: Vec<Asset>,
    /// Whose income it pays the gas for, if not anyone's.
    pub payees: Option<Vec<Address>>,
    pub(crate) callers: Callers,
    /// Whether anyone on the network may call. Whoever calls `/settle` chooses an `upto` payment's charge, so a payer
    /// could then settle their own for nothing while the seller's tool runs.
    pub(crate) is_public: bool,
    pub(crate) key: Key,
    pub(crate) wallet_factories: Vec<Address>,
    pub(crate) report_once: bool,
    pub(crate) settle_timeout: Duration,
    pub(crate) replace_after: Duration,
    max_fee: Option<Gwei>,
    pub(crate) low_relayer_settlements: u128,
    pub(crate) max_batch: usize,
    pub(crate) max_gas: u64,
    pub(crate) max_pending: u64,
    pub(crate) in_flight: usize,
    pub(crate) failed_payments: Rate,
    pub(crate) retain: Duration,
}

impl Config {
    /// Reads the key and checks everything, with no network and no database.
    pub fn resolve(&self, assets: &Assets, chains: &Chains, problems: &mut Problems) -> Option<Settings> {
        let before = problems.len();
        let socket = Socket::resolve(self.bind, self.port.unwrap_or(4025), self.tls.as_ref(), problems);
        let listed = |callers: &Vec<_>| Callers::of_listener(callers, self.tls.as_ref(), problems);
        let callers = self.callers.as_ref().map_or_else(|| Some(Callers::anyone()), listed);
        let webhooks = problems.within("notifications", |problems| self.notifications.resolve(ROLE, problems));
        let key = problems.check("key", Key::read(&self.key));
        let assets = self.assets(assets, chains, problems);
        if self.callers.as_ref().is_some_and(Vec::is_empty) {
            problems.add("callers", "name at least one caller, or leave this out");
        }
        if self.payees.as_ref().map_or(self.callers.is_none(), Vec::is_empty) {
            problems.add("payees", "list the addresses whose income this key pays the gas for");
        }
        let mut span = |name, given: Option<Span>, default_seconds| {
            let duration = given.unwrap_or(Span::from_secs(default_seconds)).0;
            if duration.is_zero() {
                problems.add(name, "this must be longer than zero");
            }
            duration
        };
        let settle_timeout = span("settleTimeout", self.settle_timeout, 20);
        let replace_after = span("replaceAfter", self.replace_after, 10);
        let retain = span("retain", self.retain, 7 * 86_400);

        let addresses = |list: &Vec<ConfiguredAddress>| list.iter().map(|address| address.0).collect();
        let settings = Settings {
            is_public: self.callers.is_none() && self.bind.is_some_and(|address| !address.is_loopback()),
            socket: socket?,
            webhooks,
            assets,
            payees: self.payees.as_ref().map(addresses),
            callers: callers?,
            key: key?,
            wallet_factories: addresses(&self.wallet_factories),
            report_once: self.report_once,
            settle_timeout,
            replace_after,
            max_fee: self.max_fee_gwei,
            low_relayer_settlements: self.low_relayer_settlements.unwrap_or(500).into(),
            max_batch: self.max_batch.map_or(50, NonZeroU32::get) as usize,
            max_gas: self.max_gas.map_or(1_000_000, NonZeroU64::get),
            max_pending: self.max_pending.map_or(1000, NonZeroU32::get).into(),
            in_flight: self.in_flight.map_or(2000, NonZeroU32::get) as usize,
            failed_payments: self.failed_payments.unwrap_or(Rate::new(120, 60)),
            retain,
        };
        (problems.len() == before).then_some(settings)
    }

    fn assets(&self, table: &Assets, chains: &Chains, problems: &mut Problems) -> Vec<Asset> {
        if self.assets.is_empty() {
            problems.add("assets", "list at least one, such as eip155:8453/USDC");
        }
        let resolve = |(index, reference): (usize, &AssetRef)| {
            let (path, network) = (format!("assets[{index}]"), reference.network);
            if chains.get(network).is_none() {
                problems.add(&path, format!("{network} needs an `rpc` under `networks:`"));
            }
            problems.check(path, table.resolve(reference)).cloned()
        };
        self.assets.iter().enumerate().filter_map(resolve).collect()
    }
}

impl Settings {
    /// The address that needs ether for gas.
    pub fn relayer(&self) -> Address {
        self.key.address
    }

    /// Whether `payees` allows this payee.
    pub fn lists(&self, payee: Address) -> bool {
        self.payees.as_ref().is_none_or(|payees| payees.contains(&payee))
    }

    pub(crate) fn max_fee_wei(&self, network: Network) -> u128 {
        self.max_fee.map_or_else(|| default_cap_wei(network), |cap| cap.wei)
    }

    pub(crate) fn serves(&self, network: Network) -> bool {
        self.assets.iter().any(|asset| asset.network == network)
    }
}
