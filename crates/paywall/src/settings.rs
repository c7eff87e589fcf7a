//! The `paywall:` section, checked.

use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use bursar_chain::Chains;
use bursar_config::{Problems, Span};
use bursar_edge::{BackendAuth, BackendAuthConfig, ClientTls, ClientTlsConfig, Crossing, Entry, Socket, Upstream};
use bursar_money::{Address, Asset, AssetRef, Assets};
use bursar_wire::x402;
use serde_json::Value;

use crate::claim::{Flow, Timing};
use crate::facilitator::Facilitator;
use crate::price::{Offer, PriceConfig, PriceList};
use crate::{Config, FacilitatorConfig, OfferConfig, ROLE};

/// Less leaves no time for a block.
const LEAST_SETTLE_MARGIN: Span = Span::from_secs(6);
/// With these and the longest description, the terms still fit the 8 KB that proxies allow a header.
const MAX_OFFERS: usize = 10;

/// A configuration in which nothing is wrong.
pub struct Settings {
    /// Where to listen.
    pub socket: Socket,
    /// The ways to pay.
    pub offers: Vec<Offer>,
    pub(crate) public_url: String,
    pub(crate) entry: Entry,
    pub(crate) upstream: Upstream,
    pub(crate) facilitator: Facilitator,
    pub(crate) assets: Assets,
    pub(crate) prices: PriceList,
    pub(crate) validity: Validity,
    pub(crate) timing: Timing,
    pub(crate) confirm_on_chain: bool,
    pub(crate) require_payment_id: bool,
    pub(crate) max_unsettled: u64,
}

/// What a payment's validity must be.
#[derive(Clone, Copy)]
pub(crate) struct Validity {
    pub asked_seconds: u64,
    pub longest: Duration,
    pub clock_skew: Duration,
    pub settle_margin: Duration,
}

impl Settings {
    /// One entry of `accepts`, which is also what the facilitator holds a payment against.
    pub(crate) fn requirements(&self, asset: &Asset, pay_to: Address, amount_units: u128, flow: Flow) -> Value {
        let flow = if flow == Flow::First { x402::Flow::Upfront } else { x402::Flow::Authorization };
        let (network, max_timeout_seconds) = (asset.network, self.validity.asked_seconds);
        x402::Offer { network, asset: asset.address, pay_to, amount_units, max_timeout_seconds, flow }.to_json(asset)
    }
}

impl Config {
    /// Checks everything, and reads the files that it names.
    pub fn resolve(&self, assets: &Assets, chains: &Chains, problems: &mut Problems) -> Option<Settings> {
        let earlier = problems.len();
        let socket = Socket::resolve(self.bind, self.port, self.tls.as_ref(), problems);
        let entry = problems.within("policies", |problems| self.policies.resolve(ROLE, self.limits, problems));
        let upstream = self.upstream(problems);
        let facilitator = problems.within("facilitator", |problems| self.facilitator.resolve(problems));
        let offers = problems.within("accepts", |problems| self.offers(assets, chains, problems));
        let validity = self.validity(problems);
        let prices = problems.within("prices", |problems| self.prices(&offers, &validity, problems));
        let lease = span(self.lease, 15);
        if lease < Duration::from_secs(1) {
            problems.add("lease", "this must be at least 1s");
        }

        let socket = socket.filter(|_| problems.len() == earlier)?;
        let own_url = || format!("{}://{}", if self.tls.is_some() { "https" } else { "http" }, socket.address);
        let public_url = self.public_url.as_ref().map_or_else(own_url, ToString::to_string);
        Some(Settings {
            public_url: public_url.trim_end_matches('/').trim_end_matches("/mcp").to_owned(),
            socket,
            offers,
            entry: entry?,
            upstream: upstream?,
            facilitator: facilitator?,
            assets: assets.clone(),
            prices,
            validity,
            timing: Timing { lease, keep_results: self.limits.stored_results.0, clock_skew: validity.clock_skew },
            confirm_on_chain: self.confirm_on_chain,
            require_payment_id: self.require_payment_id,
            max_unsettled: self.max_unsettled.map_or(8, NonZeroU32::get).into(),
        })
    }

    fn upstream(&self, problems: &mut Problems) -> Option<Upstream> {
        let (place, auth) = match &self.upstream.backend_auth {
            Some(own) => ("upstream", Some(own)),
            None => ("policies", self.policies.backend_auth.as_ref()),
        };
        let auth = problems.within(place, |problems| credential(auth, problems));
        let tls = problems.within("upstream", |problems| client_tls(self.upstream.tls.as_ref(), problems));
        Some(Upstream::new(self.upstream.url.clone(), auth?, tls, Crossing::Mcp))
    }

    fn offers(&self, assets: &Assets, chains: &Chains, problems: &mut Problems) -> Vec<Offer> {
        if !(1..=MAX_OFFERS).contains(&self.accepts.len()) {
            problems.add("", format!("list between 1 and {MAX_OFFERS} ways to pay"));
        }
        let mut offers = Vec::<Offer>::new();
        for (index, OfferConfig { network, asset, pay_to }) in self.accepts.iter().enumerate() {
            if chains.get(*network).is_none() {
                problems.add(format!("[{index}].network"), format!("{network} needs an `rpc` under `networks:`"));
            }
            if pay_to.0.is_zero() {
                problems.add(format!("[{index}].payTo"), "nobody can be paid at the zero address");
            }
            let asset = assets.resolve(&AssetRef { network: *network, symbol: asset.clone() });
            let Some(asset) = problems.check(format!("[{index}].asset"), asset) else { continue };
            if offers.iter().any(|offer| offer.asset == *asset) {
                problems.add(format!("[{index}]"), format!("{asset} is listed twice"));
            }
            offers.push(Offer { asset: asset.clone(), pay_to: pay_to.0 });
        }
        offers
    }

    fn validity(&self, problems: &mut Problems) -> Validity {
        let asked_seconds = self.max_timeout_seconds.map_or(60, NonZeroU32::get).into();
        let (longest, settle_margin) = (span(self.max_validity, asked_seconds), span(self.settle_margin, 15));
        if longest.as_secs() < asked_seconds {
            problems.add(
                "maxValidity",
                format!("this is less than the {asked_seconds}s that buyers are asked to sign for"),
            );
        }
        if settle_margin < LEAST_SETTLE_MARGIN.0 {
            problems.add("settleMargin", format!("this must be at least {LEAST_SETTLE_MARGIN}"));
        }
        Validity { asked_seconds, longest, clock_skew: span(self.clock_skew, 10), settle_margin }
    }

    fn prices(&self, offers: &[Offer], validity: &Validity, problems: &mut Problems) -> PriceList {
        if self.prices.is_empty() {
            problems.add("", "with no prices every tool is hidden; name a tool, or \"*\" for all of them");
        }
        let resolve = |(name, price): (&String, &PriceConfig)| {
            let price = problems.within(name, |problems| price.resolve(offers, problems));
            let needed = price.as_ref().map(|price| Span(validity.settle_margin + price.time_before_settlement()));
            if let Some(needed) = needed.filter(|needed| needed.as_secs() >= validity.asked_seconds) {
                let cure = "raise `maxTimeoutSeconds` above that, or no payment will do";
                problems.add(name, format!("the tool's time and `settleMargin` come to {needed}; {cure}"));
            }
            (name.clone(), price.map(Arc::new))
        };
        PriceList::new(self.prices.iter().map(resolve).collect())
    }
}

impl FacilitatorConfig {
    fn resolve(&self, problems: &mut Problems) -> Option<Facilitator> {
        let timeout = span(self.timeout, 30);
        if timeout.is_zero() {
            problems.add("timeout", "this must be longer than zero");
        }
        if self.backend_auth.as_ref().is_some_and(BackendAuthConfig::is_passthrough) {
            problems.add("backendAuth", "a buyer's token is never shown to the facilitator; use `key`");
        }
        let tls = client_tls(self.tls.as_ref(), problems);
        Some(Facilitator {
            url: self.url.clone(),
            auth: credential(self.backend_auth.as_ref(), problems)?,
            tls,
            timeout,
        })
    }
}

fn credential(written: Option<&BackendAuthConfig>, problems: &mut Problems) -> Option<BackendAuth> {
    written
        .map_or(Some(BackendAuth::default()), |auth| problems.within("backendAuth", |problems| auth.resolve(problems)))
}

fn client_tls(written: Option<&ClientTlsConfig>, problems: &mut Problems) -> Option<ClientTls> {
    problems.within("tls", |problems| written?.resolve(problems))
}

fn span(written: Option<Span>, default_seconds: u64) -> Duration {
    written.unwrap_or(Span::from_secs(default_seconds)).0
}
