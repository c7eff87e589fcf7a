//! The `paywall:` section, as written.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::num::NonZeroU32;

use bursar_config::{FilePath, HttpUrl, Retention, Secret, Span};
use bursar_credentials::{BackendAuthConfig, HeaderModifierConfig};
use bursar_host::{ClientTlsConfig, ServerTlsConfig};
use bursar_mcp::{Limits, PoliciesConfig};
use bursar_money::{ConfiguredAddress, Network};
use bursar_notify::NotificationsConfig;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::bazaar::BazaarConfig;
use crate::facilitator::FacilitatorConfig;
use crate::price::{Kind, PriceConfig};
use crate::refund::RefundsConfig;

/// Charges for MCP servers and HTTP APIs that know nothing about payments.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Config {
    /// The port to listen on.
    pub port: u16,
    /// The address to listen on. Default: loopback.
    pub bind: Option<IpAddr>,
    /// Serves HTTPS.
    pub tls: Option<ServerTlsConfig>,
    /// Where buyers reach the paywall, without `/mcp`. The terms name it. Default: the listening address.
    pub public_url: Option<HttpUrl>,
    /// The MCP server that is served at `/mcp`.
    pub upstream: Option<UpstreamConfig>,
    /// Further MCP servers, each served at `/mcp/NAME` with prices of its own.
    #[serde(default)]
    pub servers: Vec<ServerConfig>,
    /// Plain HTTP APIs, each served at `/http/NAME/…`.
    #[serde(default)]
    pub apis: Vec<ApiConfig>,
    /// The x402 facilitator that verifies and settles.
    pub facilitator: FacilitatorConfig,
    /// The ways to pay.
    pub accepts: Vec<OfferConfig>,
    /// The prices of `upstream`, by tool name or by pattern, where `*` is any text. A tool that nothing matches is hidden.
    #[serde(default)]
    pub prices: BTreeMap<String, PriceConfig>,
    /// The resources that may be read, by URI or by pattern, each `free` or at a price. Default: none.
    #[serde(default)]
    pub resources: BTreeMap<String, PriceConfig>,
    /// The prompts that may be got, by name or by pattern, each `free` or at a price. Default: none.
    #[serde(default)]
    pub prompts: BTreeMap<String, PriceConfig>,
    /// The prompts and resource templates whose arguments may be completed, each `free` or at a price. Default: none.
    #[serde(default)]
    pub completions: BTreeMap<String, PriceConfig>,
    /// The resources that may be subscribed to, each `free` or at a price. Default: none.
    #[serde(default)]
    pub subscriptions: BTreeMap<String, PriceConfig>,
    /// Further JSON-RPC methods that pass free, such as an extension's. Default: none.
    #[serde(default)]
    pub methods: Vec<String>,
    /// How long buyers are asked to make a payment valid for, unless a price's `timeout` needs longer. Default: 60.
    pub max_timeout_seconds: Option<NonZeroU32>,
    /// The longest validity that is accepted. Default: what the terms ask for.
    pub max_validity: Option<Span>,
    /// How far ahead a buyer's clock may be. Default: 10s.
    pub clock_skew: Option<Span>,
    /// The part of a payment's validity that is kept for settling it. Default: 15s; at least 6s.
    pub settle_margin: Option<Span>,
    /// Delivers only once the chain shows the transfer at the network's `finality`, not on the facilitator's word.
    #[serde(default)]
    pub confirm_on_chain: bool,
    /// Refuses a payment that has no `payment-identifier` id.
    #[serde(default)]
    pub require_payment_id: bool,
    /// How many unsettled calls a payer may have before their balance must cover them all. Default: 8.
    pub max_unsettled: Option<NonZeroU32>,
    /// How long after an instance dies its calls are taken over. Default: 15s.
    pub lease: Option<Span>,
    /// How long the record of a finished sale is kept. Default: for good.
    pub retention: Option<Retention>,
    /// A wallet from which refunds are sent. Without it they are sent by hand.
    pub refunds: Option<RefundsConfig>,
    /// Advertises the priced tools and routes to the catalogues that facilitators keep.
    pub bazaar: Option<BazaarConfig>,
    /// Whom to tell when something needs a person.
    #[serde(default)]
    pub notifications: NotificationsConfig,
    /// Who may call, and what.
    #[serde(default)]
    pub policies: PoliciesConfig,
    /// Bounds on sizes, times and load.
    #[serde(default)]
    pub limits: Limits,
}

/// The MCP server at `/mcp`.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct UpstreamConfig {
    /// Its Streamable HTTP endpoint.
    pub url: Option<HttpUrl>,
    /// In place of `url`: a program that speaks MCP over its standard streams, and its arguments. No shell reads them.
    pub command: Option<Vec<String>>,
    /// The program's variables. Of the paywall's own it gets only PATH, HOME and the like.
    #[serde(default)]
    pub env: BTreeMap<String, Secret>,
    /// The folder that the program runs in. Default: the configuration's.
    pub cwd: Option<FilePath>,
    /// How long the program may take to answer its first message. Default: 60s.
    pub start_timeout: Option<Span>,
    /// `false` is for a command that isolates the server itself, such as `sudo -u` or `docker run`. Default: true.
    pub sandbox: Option<bool>,
    /// The credential to show it. Default: that of `policies`.
    pub backend_auth: Option<BackendAuthConfig>,
    /// Further headers for every request to it.
    pub request_header_modifier: Option<HeaderModifierConfig>,
    /// A private certificate authority, or a client certificate.
    pub tls: Option<ClientTlsConfig>,
}

/// An MCP server at `/mcp/NAME`.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ServerConfig {
    /// Its name in the path, in rules and in reports.
    pub name: String,
    /// Its Streamable HTTP endpoint.
    pub url: Option<HttpUrl>,
    /// In place of `url`: a program that speaks MCP over its standard streams, and its arguments. No shell reads them.
    pub command: Option<Vec<String>>,
    /// The program's variables. Of the paywall's own it gets only PATH, HOME and the like.
    #[serde(default)]
    pub env: BTreeMap<String, Secret>,
    /// The folder that the program runs in. Default: the configuration's.
    pub cwd: Option<FilePath>,
    /// How long the program may take to answer its first message. Default: 60s.
    pub start_timeout: Option<Span>,
    /// `false` is for a command that isolates the server itself. Default: true.
    pub sandbox: Option<bool>,
    /// The credential to show it. Default: that of `policies`.
    pub backend_auth: Option<BackendAuthConfig>,
    /// Further headers for every request to it.
    pub request_header_modifier: Option<HeaderModifierConfig>,
    /// A private certificate authority, or a client certificate.
    pub tls: Option<ClientTlsConfig>,
    /// Prices by tool name or by pattern, where `*` is any text. A tool that nothing matches is hidden.
    #[serde(default)]
    pub prices: BTreeMap<String, PriceConfig>,
    /// The resources that may be read. Default: none.
    #[serde(default)]
    pub resources: BTreeMap<String, PriceConfig>,
    /// The prompts that may be got. Default: none.
    #[serde(default)]
    pub prompts: BTreeMap<String, PriceConfig>,
    /// The prompts and resource templates whose arguments may be completed. Default: none.
    #[serde(default)]
    pub completions: BTreeMap<String, PriceConfig>,
    /// The resources that may be subscribed to. Default: none.
    #[serde(default)]
    pub subscriptions: BTreeMap<String, PriceConfig>,
    /// Further JSON-RPC methods that pass free. Default: none.
    #[serde(default)]
    pub methods: Vec<String>,
}

/// A plain HTTP API at `/http/NAME/…`.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ApiConfig {
    /// Its name in the path, in rules and in reports.
    pub name: String,
    /// Its base URL. The rest of a buyer's path is added to it.
    pub url: HttpUrl,
    /// Prices by method and path, such as `GET /today/*`, where `*` is any text. What nothing matches is refused.
    pub prices: BTreeMap<String, PriceConfig>,
    /// The buyer's headers that it gets, beside those that describe the content or make the request conditional.
    #[serde(default)]
    pub forward_headers: Vec<String>,
    /// The credential to show it. Default: that of `policies`.
    pub backend_auth: Option<BackendAuthConfig>,
    /// Further headers for every request to it.
    pub request_header_modifier: Option<HeaderModifierConfig>,
    /// A private certificate authority, or a client certificate.
    pub tls: Option<ClientTlsConfig>,
}

/// What one MCP server has on offer.
#[derive(Clone, Copy)]
pub(crate) struct PriceLists<'a> {
    /// In the order of [`Kind::ALL`].
    lists: [&'a BTreeMap<String, PriceConfig>; Kind::ALL.len()],
    pub methods: &'a [String],
}

impl<'a> PriceLists<'a> {
    pub fn of(self, kind: Kind) -> &'a BTreeMap<String, PriceConfig> {
        self.lists[kind as usize]
    }

    /// The keys of the configuration that are not empty.
    pub fn written_keys(self) -> impl Iterator<Item = &'static str> {
        let lists = Kind::ALL.into_iter().filter(move |kind| !self.of(*kind).is_empty()).map(Kind::setting);
        lists.chain((!self.methods.is_empty()).then_some("methods"))
    }
}

impl Config {
    pub(crate) fn price_lists(&self) -> PriceLists<'_> {
        let Self { prices, resources, prompts, completions, subscriptions, methods, .. } = self;
        PriceLists { lists: [prices, resources, prompts, completions, subscriptions], methods }
    }
}

impl ServerConfig {
    pub(crate) fn price_lists(&self) -> PriceLists<'_> {
        let Self { prices, resources, prompts, completions, subscriptions, methods, .. } = self;
        PriceLists { lists: [prices, resources, prompts, completions, subscriptions], methods }
    }

    pub(crate) fn upstream(&self) -> UpstreamConfig {
        let Self { url, command, env, cwd, start_timeout, sandbox, backend_auth, request_header_modifier, tls, .. } =
            self.clone();
        UpstreamConfig { url, command, env, cwd, start_timeout, sandbox, backend_auth, request_header_modifier, tls }
    }
}

impl ApiConfig {
    pub(crate) fn upstream(&self) -> UpstreamConfig {
        let Self { backend_auth, request_header_modifier, tls, .. } = self.clone();
        UpstreamConfig { backend_auth, request_header_modifier, tls, ..UpstreamConfig::default() }
    }
}

/// A way to pay.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct OfferConfig {
    /// The chain.
    pub network: Network,
    /// The token, by symbol or address.
    pub asset: String,
    /// Who is paid.
    pub pay_to: ConfiguredAddress,
    /// How a price that is known in advance is paid. A metered price is always paid through Permit2. Default: eip3009.
    pub asset_transfer_method: Option<TransferMethod>,
}

/// How a token is moved.
#[derive(Clone, Copy, Debug, Deserialize, JsonSchema, strum::IntoStaticStr)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum TransferMethod {
    /// By the token's own `transferWithAuthorization`.
    Eip3009,
    /// Through Permit2, which the payer must have given an allowance.
    Permit2,
}
