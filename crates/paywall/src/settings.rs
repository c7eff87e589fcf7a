//! The `paywall:` section, checked.

use std::net::SocketAddr;
use std::num::NonZeroU32;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use bursar_chain::Chains;
use bursar_config::{Problems, Retention, Span};
use bursar_host::Socket;
use bursar_mcp::Entry;
use bursar_money::{Address, Asset, AssetRef, Assets};
use bursar_notify::{NoticeKind, Webhook};
use bursar_sandbox::Protected;
use bursar_scheme::Instrument;
use serde_json::{Map, Value};

use crate::api::Api;
use crate::claim::{Flow, Timing};
use crate::config::{Config, OfferConfig};
use crate::facilitator::Facilitator;
use crate::names::ROLE;
use crate::offer::{Offer, Scheme};
use crate::price::{Price, PriceContext};
use crate::refund::RefundWallet;
use crate::server::McpServer;
use crate::upstreams::Resolver;
use crate::validity::Validity;

/// A shorter margin leaves no time for a block to be mined.
const LEAST_SETTLE_MARGIN: Span = Span::from_secs(6);
/// With these and the longest description, the terms still fit the 8 KB that proxies allow a header.
const MAX_OFFERS: usize = 10;

/// A configuration that has passed every check.
pub struct Settings {
    /// Where to listen.
    pub socket: Socket,
    /// Those of `notifications`.
    pub webhooks: Vec<Webhook>,
    /// Whether a webhook, of any section, gets `upstream_down`. Otherwise an idle upstream is left to sleep.
    pub probes_idle_upstreams: bool,
    /// The ways to pay.
    pub offers: Vec<Offer>,
    /// That of `refunds`.
    pub refund_wallet: Option<RefundWallet>,
    pub(crate) public_url: String,
    pub(crate) entry: Entry,
    pub(crate) servers: Vec<Arc<McpServer>>,
    pub(crate) apis: Vec<Arc<Api>>,
    pub(crate) facilitator: Facilitator,
    /// What the terms say of the seller, if its tools are advertised.
    pub(crate) bazaar: Option<Map<String, Value>>,
    pub(crate) assets: Assets,
    /// Those that the facilitator must settle. With no prices at all, that is `exact`.
    pub(crate) schemes: &'static [Scheme],
    /// For a price that needs no longer.
    pub(crate) validity: Validity,
    pub(crate) timing: Timing,
    pub(crate) retention: Option<Retention>,
    pub(crate) confirm_on_chain: bool,
    pub(crate) require_payment_id: bool,
    pub(crate) max_unsettled: u64,
}

impl Settings {
    /// Keeps the paths that `list` adds from each server that is a program, or reports why that cannot be done.
    pub fn protect(&self, problems: &mut Problems, list: impl Fn(&mut Protected)) {
        for (server, child) in self.servers.iter().filter_map(|server| Some((server, server.child.as_ref()?))) {
            let mut protected = Protected::default();
            list(&mut protected);
            problems.check(server.setting("command"), child.protect(protected));
        }
    }

    /// If the paywall settles through the facilitator that listens at `address`, reports each `payTo` that is not among
    /// that facilitator's `payees`. It needs no network.
    pub fn check_payees(&self, address: SocketAddr, payees: &[Address], problems: &mut Problems) {
        let url = &self.facilitator.url;
        let is_there = |site: &str| {
            site.ends_with(&format!("://{address}"))
                || url.is_loopback() && site.ends_with(&format!(":{}", address.port()))
        };
        if !is_there(&url.site()) {
            return;
        }
        for (index, Offer { pay_to, .. }) in
            self.offers.iter().enumerate().filter(|(_, it)| !payees.contains(&it.pay_to))
        {
            let message =
                format!("{pay_to} is not among `facilitator.payees`, so no sale could be settled; add it there");
            problems.add(format!("accepts[{index}].payTo"), message);
        }
    }

    /// Each price whose `timeout` sets the validity that its terms ask for, by name, with that validity.
    pub fn slow_prices(&self) -> Vec<(String, Span)> {
        let of_servers =
            self.servers.iter().flat_map(|it| it.catalogue.prices().map(|price| (it.qualified(&price.name), price)));
        let of_apis = self
            .apis
            .iter()
            .flat_map(|it| it.routes.prices().map(|price| (format!("{} {}", it.name, price.name), price)));
        let slow = of_servers.chain(of_apis).filter(|(_, price)| price.timeout.is_some() && price.flow == Flow::Last);
        slow.map(|(name, price)| (name, Span::from_secs(price.validity.asked_seconds))).collect()
    }

    pub(crate) fn server(&self, name: &str) -> Option<&Arc<McpServer>> {
        self.servers.iter().find(|server| server.name == name)
    }

    /// The price of a tool that is advertised.
    pub(crate) fn listed_price<'a>(&self, server: &'a McpServer, tool: &str) -> Option<&'a Arc<Price>> {
        server.catalogue.tools().find(tool).ok()?.filter(|price| price.is_listed && self.bazaar.is_some())
    }

    /// One entry of `accepts`, which is also what the facilitator checks a payment against.
    pub(crate) fn requirements(
        &self,
        instrument: Instrument,
        asset: &Asset,
        pay_to: Address,
        amount_units: u128,
        (flow, max_timeout_seconds): (Flow, u64),
    ) -> Value {
        let offer = bursar_scheme::Offer {
            instrument,
            network: asset.network,
            asset: asset.address,
            pay_to,
            amount_units,
            max_timeout_seconds,
            flow: match flow {
                Flow::First => bursar_scheme::Flow::Upfront,
                Flow::Last => bursar_scheme::Flow::Authorization,
            },
        };
        offer.to_json(asset)
    }
}

impl Config {
    /// As [`Config::resolve_in`], for a configuration that is in no file.
    pub fn resolve(&self, assets: &Assets, chains: &Chains, problems: &mut Problems) -> Option<Settings> {
        self.resolve_in(Path::new(""), assets, chains, problems)
    }

    /// Checks everything, and reads the files that it names. It starts nothing. `folder` is the configuration's.
    pub fn resolve_in(
        &self,
        folder: &Path,
        assets: &Assets,
        chains: &Chains,
        problems: &mut Problems,
    ) -> Option<Settings> {
        let earlier = problems.len();
        let socket = Socket::resolve(self.bind, self.port, self.tls.as_ref(), problems);
        let entry = problems.within("policies", |problems| self.policies.resolve(ROLE, self.limits, problems));
        let webhooks = problems.within("notifications", |problems| self.notifications.resolve(ROLE, problems));
        let bazaar = problems.within("bazaar", |problems| self.bazaar.as_ref().map(|bazaar| bazaar.resolve(problems)));
        let facilitator = problems.within("facilitator", |problems| self.facilitator.resolve(problems));
        let offers = problems.within("accepts", |problems| self.offers(assets, chains, problems));
        let refund_wallet = problems.within("refunds", |problems| self.refunds.as_ref()?.resolve(&offers, problems));
        let validity = self.validity(problems);
        let has_tokens = self.policies.mcp_authentication.is_some();
        let prices = PriceContext { offers: &offers, validity, has_tokens, is_for_api: false };
        let (servers, apis) = Resolver { config: self, folder, prices }.resolve(problems);
        let lease = span(self.lease, 15);
        if lease < Duration::from_secs(1) {
            problems.add("lease", "this must be at least 1s");
        }

        if self.limits.stored_bytes.0 / 4 < self.limits.held_result() {
            problems.add("limits.storedBytes", "this must be at least four times `limits.heldResult`");
        }

        let socket = socket.filter(|_| problems.len() == earlier)?;
        let own_url = || format!("{}://{}", if self.tls.is_some() { "https" } else { "http" }, socket.address);
        let public_url = self.public_url.as_ref().map_or_else(own_url, ToString::to_string);
        let of_servers = servers.iter().flat_map(|server| server.catalogue.prices());
        let used: Vec<_> =
            of_servers.chain(apis.iter().flat_map(|api| api.routes.prices())).map(|it| it.scheme()).collect();
        let schemes: &[_] = match (used.contains(&Scheme::Exact), used.contains(&Scheme::Upto)) {
            (_, false) => &[Scheme::Exact],
            (false, true) => &[Scheme::Upto],
            (true, true) => &[Scheme::Exact, Scheme::Upto],
        };
        Some(Settings {
            public_url: public_url.trim_end_matches('/').trim_end_matches("/mcp").to_owned(),
            socket,
            probes_idle_upstreams: webhooks.iter().any(|webhook| webhook.gets(NoticeKind::UpstreamDown)),
            webhooks,
            offers,
            refund_wallet,
            entry: entry?,
            servers,
            apis,
            facilitator,
            bazaar,
            assets: assets.clone(),
            schemes,
            validity,
            timing: Timing { lease, keep_results: self.limits.stored_results.0, clock_skew: validity.clock_skew },
            retention: self.retention,
            confirm_on_chain: self.confirm_on_chain,
            require_payment_id: self.require_payment_id,
            max_unsettled: self.max_unsettled.map_or(8, NonZeroU32::get).into(),
        })
    }

    fn offers(&self, assets: &Assets, chains: &Chains, problems: &mut Problems) -> Vec<Offer> {
        if !(1..=MAX_OFFERS).contains(&self.accepts.len()) {
            problems.add("", format!("list between 1 and {MAX_OFFERS} ways to pay"));
        }
        let mut offers = Vec::<Offer>::new();
        for (index, OfferConfig { network, asset, pay_to, asset_transfer_method }) in self.accepts.iter().enumerate() {
            if chains.get(*network).is_none() {
                problems.add(format!("[{index}].network"), format!("{network} needs an `rpc` under `networks:`"));
            }
            if pay_to.0.is_zero() {
                problems.add(format!("[{index}].payTo"), "nobody can be paid at the zero address");
            }
            let asset = assets.resolve(&AssetRef { network: *network, symbol: asset.clone() });
            let Some(asset) = problems.check(format!("[{index}].asset"), asset) else { continue };
            let instrument = Instrument::named(Instrument::EXACT, asset_transfer_method.map(Into::into), None);
            let Some(instrument) = problems.check(format!("[{index}].assetTransferMethod"), instrument) else {
                continue;
            };
            let same_token = || offers.iter().filter(|offer| offer.asset == *asset);
            if same_token().any(|offer| offer.instrument == instrument) {
                problems.add(format!("[{index}]"), format!("{asset} is listed twice"));
            } else if same_token().any(|offer| offer.pay_to != pay_to.0) {
                problems.add(format!("[{index}].payTo"), format!("{asset} is listed above with another payee"));
            }
            let min_units = problems.check(format!("[{index}].asset"), self.facilitator.min_units(asset)).unwrap_or(0);
            offers.push(Offer { asset: asset.clone(), pay_to: pay_to.0, instrument, min_units });
        }
        offers
    }

    fn validity(&self, problems: &mut Problems) -> Validity {
        let asked_seconds = self.max_timeout_seconds.map_or(60, NonZeroU32::get).into();
        let (cap, settle_margin) = (self.max_validity.map(Duration::from), span(self.settle_margin, 15));
        if cap.is_some_and(|cap| cap.as_secs() < asked_seconds) {
            problems.add(
                "maxValidity",
                format!("this is less than the {asked_seconds}s that buyers are asked to sign for"),
            );
        }
        if settle_margin < LEAST_SETTLE_MARGIN.0 {
            problems.add("settleMargin", format!("this must be at least {LEAST_SETTLE_MARGIN}"));
        }
        Validity { asked_seconds, cap, clock_skew: span(self.clock_skew, 10), settle_margin }
    }
}

fn span(written: Option<Span>, default_seconds: u64) -> Duration {
    written.unwrap_or(Span::from_secs(default_seconds)).0
}
