//! The part of checking a configuration that needs the network.

use std::collections::BTreeSet;
use std::time::Duration;

use bursar_config::Problems;
use bursar_host::body::is_event_stream;
use bursar_host::{Host, SendError};
use bursar_mcp::client::{Recognized, recognize};
use bursar_mcp::{Quoter, Unusable, Upstream};
use bursar_wire::excerpt;
use http::{Method, StatusCode};

use crate::api::{Api, CONDITIONAL_HEADERS};
use crate::facilitator::{Probe, Support};
use crate::inventory;
use crate::server::McpServer;
use crate::settings::Settings;

const PING_TIMEOUT: Duration = Duration::from_secs(10);

impl Settings {
    /// Whether the tokens' issuers answer, each server and API is there and is of its kind, the servers have the priced
    /// tools, and the facilitator settles every offer.
    pub async fn check_online(&self, host: &Host) -> Problems {
        let mut problems = Problems::default();
        if let Some(verifier) = self.entry.verifier() {
            verifier.check_online(host).await.iter().for_each(|why| problems.add("policies.mcpAuthentication", why));
        }
        for server in &self.servers {
            if let Some(child) = &server.child {
                problems.check(server.setting("command"), child.check_starts(host).await);
            } else if problems.check(server.setting("url"), check_server(&server.upstream, host).await).is_some() {
                self.check_prices(server, host, &mut problems).await;
            }
        }
        for (index, api) in self.apis.iter().enumerate() {
            problems.check(format!("apis[{index}].url"), check_api(api, host).await);
        }
        if let Some(support) = problems.check("facilitator.url", self.facilitator_support(None, true, host).await) {
            let objections = support.objections(&self.offers, self.schemes);
            objections.into_iter().for_each(|objection| problems.add("facilitator.url", objection));
            self.check_settling(&support, host, &mut problems).await;
        }
        problems
    }

    /// `/supported` may need no credential, and only `/settle` tells of the seller's billing.
    async fn check_settling(&self, support: &Support, host: &Host, problems: &mut Problems) {
        let mut faults = BTreeSet::new();
        for offer in &self.offers {
            let instrument = self.schemes.iter().find_map(|scheme| support.instrument(offer, *scheme).ok());
            if let Some(instrument) = instrument
                && let Probe::Refused(detail) | Probe::Failed(detail) =
                    self.probe_settling(offer, instrument, host).await
            {
                faults.insert(format!("it would not settle on {}: {detail}", offer.asset.network));
            }
        }
        faults.into_iter().for_each(|fault| problems.add("facilitator.url", fault));
    }

    /// Reports prices that match no tool. A misspelt name would hide its tool, or sell it at the price of a pattern.
    async fn check_prices(&self, server: &McpServer, host: &Host, problems: &mut Problems) {
        // A failure or an empty list is no problem: a server may list its tools only for a caller's own token.
        let listed = inventory::list(&server.upstream, self.entry.limits(), host).await.unwrap_or_default();
        let tools: Vec<_> = listed.keys().map(String::as_str).collect();
        if tools.is_empty() {
            return;
        }
        if tools.iter().any(|tool| self.listed_price(server, tool).is_some())
            && self.sample_call(server, &listed).is_none()
        {
            problems.add(
                "bazaar",
                "no listed tool has a price without arguments, so a validator gets no terms; give one an `example`",
            );
        }
        for name in server.catalogue.tools().unused(&tools) {
            let message = format!("the upstream lists no such tool; it has {}", excerpt(&tools.join(", "), 300));
            problems.add(server.price_setting(name), message);
        }
    }
}

async fn check_server(upstream: &Upstream, host: &Host) -> Result<(), String> {
    let pinged = upstream.check_online(host).await;
    match recognize(upstream, host).await {
        Recognized::NotMcp(status) => Err(format!(
            "this is not an MCP server: it answers the handshake with {status} and no MCP message; \
             if it is a plain HTTP API, move it under `apis`, and otherwise check the URL's path"
        )),
        _ => pinged,
    }
}

/// It asks only for the base URL, since a route may do work that costs the seller money.
async fn check_api(api: &Api, host: &Host) -> Result<(), String> {
    let (upstream, url) = (&api.upstream, api.upstream.url());
    let answer = upstream.send(api.base_request(Method::GET), PING_TIMEOUT, host).await;
    let answer = answer.map_err(|(SendError::NotSent(why) | SendError::MaybeSent(why))| {
        format!("{} does not answer: {why}; start the API, or correct its address", url.site())
    })?;
    // A redirect to another path may only lead from the base URL to the API's manual.
    let has_moved = Quoter::of(&answer).location(answer.headers()).is_some_and(|to| {
        // A server behind a proxy that ends TLS often calls itself `http`.
        let is_same_site =
            (to.host(), to.port()) == (url.host(), url.port()) && (to.scheme() == "http" || url.scheme() == "https");
        !is_same_site && to.path().trim_end_matches('/') == url.path().trim_end_matches('/')
    });
    if let Some(redirect @ Unusable::Redirect(_)) = Unusable::of(&answer).filter(|_| has_moved) {
        return Err(format!("it {redirect}; correct the URL"));
    }

    // The handshake is a POST with the seller's credential, so a URL that has content is never sent one.
    let status = answer.status();
    let could_be_mcp = status.is_client_error() || status.is_success() && is_event_stream(answer.headers());
    drop(answer);
    if could_be_mcp && matches!(recognize(upstream, host).await, Recognized::Mcp | Recognized::ProtectedMcp) {
        return Err("this is an MCP server, whose tools no price here could tell apart; move it under `servers`".into());
    }
    let buyers_may_authenticate = upstream.passes_token() || api.forwarded_headers != CONDITIONAL_HEADERS;
    match status {
        StatusCode::UNAUTHORIZED if upstream.has_own_credential() => {
            Err("it does not accept the credential in `backendAuth`".into())
        }
        StatusCode::UNAUTHORIZED if !buyers_may_authenticate => {
            Err("it answers 401, so it wants a credential; give it one in `backendAuth`".into())
        }
        StatusCode::PAYMENT_REQUIRED => Err("it asks for payment itself, and a paywall never pays".into()),
        _ if status.as_u16() >= 502 => Err(format!("it answers {status}, so what is behind it may be down")),
        _ => Ok(()),
    }
}
