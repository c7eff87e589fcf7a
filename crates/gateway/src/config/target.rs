//! A vendor that agents may reach.

use bursar_config::{HttpUrl, Problems};
use bursar_edge::{BackendAuth, BackendAuthConfig, ClientTlsConfig, Crossing, Upstream};
use http::Uri;
use schemars::JsonSchema;
use serde::Deserialize;

/// One MCP server, served at `/mcp/NAME`.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct TargetConfig {
    /// Its name in URLs, rules and the policy's `payees`.
    pub name: String,
    /// Its Streamable HTTP endpoint.
    mcp: EndpointConfig,
    /// Settings for this target alone.
    #[serde(default)]
    policies: TargetPolicies,
    /// Whether it may be given agents' own tokens, with which it could spend their budgets.
    #[serde(default)]
    trusted: bool,
    /// How to reach it, if its certificate is from a private authority or it wants one from the gateway.
    tls: Option<ClientTlsConfig>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct EndpointConfig {
    /// The whole URL, or a host's name to go with `port` and `path`.
    host: String,
    /// The port of a plain HTTP host that is given by name.
    port: Option<u16>,
    /// The path on a host that is given by name. `/mcp` by default.
    path: Option<String>,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct TargetPolicies {
    /// The credential that this target is shown.
    backend_auth: Option<BackendAuthConfig>,
}

pub struct Target {
    pub name: String,
    pub upstream: Upstream,
}

impl TargetConfig {
    pub(super) fn resolve(
        &self,
        shared_auth: Option<(&BackendAuthConfig, BackendAuth)>,
        pays: bool,
        problems: &mut Problems,
    ) -> Option<Target> {
        let is_plain = |letter: char| letter.is_ascii_alphanumeric() || "-_.".contains(letter);
        if !self.name.starts_with(|first: char| first.is_ascii_alphanumeric()) || !self.name.chars().all(is_plain) {
            problems.add("name", "a name goes into URLs: use ASCII letters and digits, with `-`, `_` or `.` between");
        }
        let url = problems.check("mcp.host", self.mcp.url());
        let tls = self.tls.as_ref().and_then(|tls| problems.within("tls", |problems| tls.resolve(problems)));
        let (written, auth) = match &self.policies.backend_auth {
            Some(own) => (Some(own), problems.within("policies.backendAuth", |problems| own.resolve(problems))),
            None => shared_auth.unzip(),
        };
        if pays && !self.trusted && written.is_some_and(BackendAuthConfig::is_passthrough) {
            problems.add(
                "",
                "with `passthrough` this target holds agents' tokens and could spend their budgets; \
                 use `backendAuth.key`, or say `trusted: true`",
            );
        }
        let crossing = if pays { Crossing::Mcp } else { Crossing::McpAndPayments };
        Some(Target { name: self.name.clone(), upstream: Upstream::new(url?, auth.unwrap_or_default(), tls, crossing) })
    }
}

impl EndpointConfig {
    fn url(&self) -> Result<HttpUrl, String> {
        let url: HttpUrl = match (self.port, &self.path) {
            (None, None) => self.host.parse()?,
            (Some(port), path) if !self.host.contains('/') => {
                let path = path.as_deref().unwrap_or("mcp").trim_start_matches('/');
                format!("http://{}:{port}/{path}", self.host).parse()?
            }
            _ => return Err("give either a whole URL, or a host's name with `port` and perhaps `path`".into()),
        };
        if !url.username().is_empty() || url.password().is_some() {
            return Err("this URL goes into the ledger, so put its credential under `policies.backendAuth`".into());
        }
        // The approved action names the URL, and the enforcement point reads it back from the request.
        if url.as_str().parse::<Uri>().map(|sent| sent.to_string()).ok().as_deref() != Some(url.as_str()) {
            return Err("this URL cannot be requested as it stands; leave out any `#` part".into());
        }
        Ok(url)
    }
}
