//! Checking the MCP servers and the APIs of the `paywall:` section.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use bursar_config::{HttpUrl, Problems};
use bursar_credentials::{BackendAuth, BackendAuthConfig, changeable_header};
use bursar_mcp::stdio::{Program, ProgramSettings, Server};
use bursar_mcp::{HeaderFilter, Upstream};
use bursar_wire::plain::CONTENT_HEADERS;
use http::HeaderName;
use http::header::AUTHORIZATION;

use crate::api::{Api, CONDITIONAL_HEADERS, Routes};
use crate::config::{ApiConfig, Config, PriceLists, UpstreamConfig};
use crate::names::{ROLE, UNNAMED};
use crate::price::{Catalogue, Kind, Price, PriceConfig, PriceContext, PriceList};
use crate::server::McpServer;

const MAX_NAME_BYTES: usize = 32;

/// What every upstream is checked with.
pub struct Resolver<'a> {
    pub config: &'a Config,
    /// The configuration's.
    pub folder: &'a Path,
    pub prices: PriceContext<'a>,
}

impl Resolver<'_> {
    /// Those with a problem are left out.
    pub fn resolve(&self, problems: &mut Problems) -> (Vec<Arc<McpServer>>, Vec<Arc<Api>>) {
        let Config { upstream, servers, apis, .. } = self.config;
        self.check_names(problems);
        let shared_auth = self.shared_auth(problems);

        let mut resolved = Vec::new();
        match upstream {
            Some(upstream) => {
                let connection = problems.within("upstream", |it| self.connect(upstream, &shared_auth, it));
                resolved.extend(self.server(UNNAMED, None, connection, self.config.price_lists(), problems));
            }
            None if servers.is_empty() && apis.is_empty() => {
                problems.add("", "there is nothing to sell: give `upstream` for an MCP server, `servers` or `apis`");
            }
            None => {
                for key in self.config.price_lists().written_keys() {
                    problems.add(key, "this goes with `upstream`; each of `servers` and `apis` has its own");
                }
            }
        }
        for (index, server) in servers.iter().enumerate() {
            resolved.extend(problems.within(format!("servers[{index}]"), |problems| {
                let connection = self.connect(&server.upstream(), &shared_auth, problems);
                self.server(&server.name, Some(index), connection, server.price_lists(), problems)
            }));
        }
        let api = |(index, api)| problems.within(format!("apis[{index}]"), |it| self.api(api, &shared_auth, it));
        (resolved, apis.iter().enumerate().filter_map(api).collect())
    }

    fn check_names(&self, problems: &mut Problems) {
        let servers = self.config.servers.iter().enumerate().map(|(index, it)| ("servers", index, &it.name));
        let apis = self.config.apis.iter().enumerate().map(|(index, it)| ("apis", index, &it.name));
        let mut taken = BTreeSet::new();
        for (list, index, name) in servers.chain(apis) {
            let fault = match check_name(name) {
                Err(fault) => fault,
                Ok(()) if !taken.insert(name) => format!("another server or API is named `{name}`"),
                Ok(()) => continue,
            };
            problems.add(format!("{list}[{index}].name"), fault);
        }
    }

    /// The credential of `policies`, if any upstream is shown it.
    fn shared_auth(&self, problems: &mut Problems) -> BackendAuth {
        let Config { upstream, servers, apis, policies, .. } = self.config;
        let is_used = upstream.iter().any(|it| it.url.is_some() && it.backend_auth.is_none())
            || servers.iter().any(|it| it.url.is_some() && it.backend_auth.is_none())
            || apis.iter().any(|it| it.backend_auth.is_none());
        let written = policies.backend_auth.as_ref().filter(|_| is_used);
        written.and_then(|auth| problems.within("policies.backendAuth", |it| credential(auth, it))).unwrap_or_default()
    }

    fn server(
        &self,
        name: &str,
        position: Option<usize>,
        connection: Option<(Upstream, Option<Server>)>,
        written: PriceLists,
        problems: &mut Problems,
    ) -> Option<Arc<McpServer>> {
        if Kind::ALL.into_iter().all(|kind| written.of(kind).is_empty()) {
            problems.add("prices", "with no prices every tool is hidden; name a tool, or \"*\" for all of them");
        }
        let list = |kind: Kind| {
            PriceList::new(kind, problems.within(kind.setting(), |it| prices(written.of(kind), self.prices, it)))
        };
        let catalogue = Catalogue::new(Kind::ALL.map(list), written.methods, problems);
        let (upstream, child) = connection?;
        Some(McpServer { name: name.into(), position, upstream, child, catalogue, state: Arc::default() }.into())
    }

    fn api(&self, written: &ApiConfig, shared_auth: &BackendAuth, problems: &mut Problems) -> Option<Arc<Api>> {
        let ApiConfig { name, url, forward_headers, .. } = written;
        if url.query().is_some() || url.fragment().is_some() {
            problems.add("url", "a buyer's path and query are added to this, so it can have no query or fragment");
        }
        if written.prices.is_empty() {
            problems.add("prices", "with no prices every request is refused; give one, such as \"GET /*\": $0.01");
        }
        let context = PriceContext { is_for_api: true, ..self.prices };
        let routes =
            problems.within("prices", |it| Routes::new(prices(&written.prices, context, it), context.offers, it));

        let (upstream, auth) = endpoint(url, &written.upstream(), shared_auth, problems)?;
        let mut forwarded_headers = CONDITIONAL_HEADERS.to_vec();
        for (index, name) in forward_headers.iter().enumerate() {
            if !CONTENT_HEADERS.iter().any(|always| always.eq_ignore_ascii_case(name)) {
                forwarded_headers
                    .extend(problems.check(format!("forwardHeaders[{index}]"), self.forwardable(name, &auth)));
            }
        }
        let public_url = self.config.public_url.as_ref().map_or("", |url| url.path());
        let public_path = format!("{}/http/{name}", public_url.trim_end_matches('/').trim_end_matches("/mcp"));
        let public_site = self.config.public_url.as_ref().map(HttpUrl::site);
        Some(Api { name: name.clone(), upstream, routes, forwarded_headers, public_path, public_site }.into())
    }

    fn forwardable(&self, name: &str, auth: &BackendAuth) -> Result<HeaderName, String> {
        match changeable_header(name, auth).map_err(|why| why.replace("be changed", "be forwarded"))? {
            name if name == AUTHORIZATION && self.config.policies.mcp_authentication.is_some() => Err(
                "this header holds the buyer's token for the paywall; to pass that on, use `backendAuth.passthrough`"
                    .into(),
            ),
            name => Ok(name),
        }
    }

    fn connect(
        &self,
        written: &UpstreamConfig,
        shared_auth: &BackendAuth,
        problems: &mut Problems,
    ) -> Option<(Upstream, Option<Server>)> {
        let is_http = written.url.is_some();
        let misplaced = [
            ("env", is_http && !written.env.is_empty()),
            ("cwd", is_http && written.cwd.is_some()),
            ("startTimeout", is_http && written.start_timeout.is_some()),
            ("sandbox", is_http && written.sandbox.is_some()),
            ("backendAuth", !is_http && written.backend_auth.is_some()),
            ("requestHeaderModifier", !is_http && written.request_header_modifier.is_some()),
            ("tls", !is_http && written.tls.is_some()),
        ];
        for (key, _) in misplaced.into_iter().filter(|(_, is_misplaced)| *is_misplaced) {
            problems.add(key, format!("this goes with `{}`", if is_http { "command" } else { "url" }));
        }
        match (&written.url, &written.command) {
            (Some(url), None) => Some((endpoint(url, written, shared_auth, problems)?.0, None)),
            (None, Some(command)) => {
                let settings = ProgramSettings {
                    command,
                    env: &written.env,
                    cwd: written.cwd.as_deref().unwrap_or(self.folder),
                    start_timeout: written.start_timeout.map_or(Duration::from_secs(60), Duration::from),
                    sandbox: written.sandbox != Some(false),
                    max_message_bytes: self.config.limits.held_result(),
                };
                let server = Server::new(ROLE, Program::resolve(settings, problems)?);
                Some((server.upstream(), Some(server)))
            }
            _ => problems.check("", Err("give either `url` or `command`")),
        }
    }
}

/// Whether a server or an API can have this name.
pub fn check_name(name: &str) -> Result<(), String> {
    let is_plain = name.starts_with(|first: char| first.is_ascii_alphanumeric())
        && name.chars().all(|letter| letter.is_ascii_alphanumeric() || "-_.".contains(letter));
    match name {
        _ if !is_plain || name.len() > MAX_NAME_BYTES => Err(format!(
            "a name goes into URLs: use up to {MAX_NAME_BYTES} ASCII letters and digits, with `-`, `_` or `.` between"
        )),
        UNNAMED | "402" => Err(format!("`{name}` is taken by the paywall itself")),
        _ => Ok(()),
    }
}

fn endpoint(
    url: &HttpUrl,
    written: &UpstreamConfig,
    shared_auth: &BackendAuth,
    problems: &mut Problems,
) -> Option<(Upstream, BackendAuth)> {
    let auth = match &written.backend_auth {
        Some(own) => problems.within("backendAuth", |problems| credential(own, problems)),
        None => Some(shared_auth.clone()),
    };
    let tls = problems.within("tls", |problems| written.tls.as_ref()?.resolve(problems));
    let (auth, headers) = (auth?, written.request_header_modifier.clone().unwrap_or_default());
    let headers = problems.within("requestHeaderModifier", |problems| headers.resolve(&auth, problems));
    Some((Upstream::new(url.clone(), auth.clone(), tls, HeaderFilter::Mcp).with_header_modifier(headers), auth))
}

fn credential(written: &BackendAuthConfig, problems: &mut Problems) -> Option<BackendAuth> {
    match written {
        BackendAuthConfig::Login(_) => {
            problems.check("login", Err("only a gateway signs in; use `clientCredentials` or `key`"))
        }
        auth => auth.resolve(problems),
    }
}

/// `None` stands for free.
fn prices(
    written: &BTreeMap<String, PriceConfig>,
    context: PriceContext,
    problems: &mut Problems,
) -> Vec<(String, Option<Arc<Price>>)> {
    let resolve = |(name, price): (&String, &PriceConfig)| {
        (name.clone(), problems.within(name, |problems| price.resolve(name, context, problems)).map(Arc::new))
    };
    written.iter().map(resolve).collect()
}
