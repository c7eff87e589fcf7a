//! An authorization server, and its metadata.

use std::fmt;
use std::str::FromStr;

use bursar_config::HttpUrl;
use bursar_host::{CallError, Client};
use bursar_wire::excerpt;
use schemars::JsonSchema;
use serde::Deserialize;

use super::{ClientAuth, ISSUER_TIMEOUT};

/// An issuer's identifier. It is kept as written, since two spellings of one URL are two issuers.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(with = "String", rename = "OAuthIssuer")]
pub struct Issuer {
    name: String,
    url: HttpUrl,
}

/// The members of RFC 8414 that a client of an MCP server reads.
#[allow(missing_docs, reason = "the names are the RFC's")]
#[derive(Debug, Deserialize)]
pub struct ServerMetadata {
    pub issuer: String,
    pub token_endpoint: HttpUrl,
    pub authorization_endpoint: Option<HttpUrl>,
    pub registration_endpoint: Option<HttpUrl>,
    pub scopes_supported: Option<Vec<String>>,
    pub code_challenge_methods_supported: Option<Vec<String>>,
    pub token_endpoint_auth_methods_supported: Option<Vec<String>>,
    pub authorization_response_iss_parameter_supported: Option<bool>,
    pub client_id_metadata_document_supported: Option<bool>,
}

/// Refuses plain HTTP except on loopback. Also refuses a loopback URL if the server that gave it, `named_by`, is remote.
pub fn check_secure_url(url: &HttpUrl, named_by: &HttpUrl) -> Result<(), String> {
    if url.is_loopback() && !named_by.is_loopback() {
        return Err(format!("{} names {}, which is this machine", named_by.site(), url.site()));
    }
    if url.scheme() != "https" && !url.is_loopback() {
        return Err(format!("{} is not https, which OAuth needs everywhere but on loopback", url.site()));
    }
    Ok(())
}

impl Issuer {
    /// The identifier.
    pub fn as_str(&self) -> &str {
        &self.name
    }

    /// Where it is.
    pub fn url(&self) -> &HttpUrl {
        &self.url
    }

    /// Its metadata, from the first place that has any, in the order that MCP gives.
    pub async fn discover(&self, client: &Client) -> Result<ServerMetadata, String> {
        let (site, path) = (self.url.site(), self.url.path().trim_end_matches('/'));
        let inserted =
            ["oauth-authorization-server", "openid-configuration"].map(|it| format!("/.well-known/{it}{path}"));
        let appended = (!path.is_empty()).then(|| format!("{path}/.well-known/openid-configuration"));
        let mut last = String::new();
        for place in inserted.into_iter().chain(appended) {
            match client.get_json(&format!("{site}{place}"), None, ISSUER_TIMEOUT).await {
                Ok(metadata) => return self.validate(metadata),
                Err(absent @ (CallError::Status(..) | CallError::Json(_))) => last = format!("{place} {absent}"),
                Err(error) => return Err(format!("cannot reach the issuer {self}: {error}")),
            }
        }
        Err(format!("the issuer {self} publishes no metadata ({})", excerpt(&last, 300)))
    }

    fn validate(&self, metadata: ServerMetadata) -> Result<ServerMetadata, String> {
        if metadata.issuer != self.name {
            return Err(format!("the metadata of {self} is for another issuer, {:?}", excerpt(&metadata.issuer, 200)));
        }
        let others = metadata.authorization_endpoint.iter().chain(&metadata.registration_endpoint);
        others.chain([&metadata.token_endpoint]).try_for_each(|endpoint| check_secure_url(endpoint, &self.url))?;
        Ok(metadata)
    }
}

impl ServerMetadata {
    /// How to present a secret: in the header, as every server should accept, unless it lists only the other way.
    pub fn client_auth(&self) -> ClientAuth {
        let lists = |method: &str| self.token_endpoint_auth_methods_supported.iter().flatten().any(|it| it == method);
        if lists("client_secret_post") && !lists("client_secret_basic") { ClientAuth::Post } else { ClientAuth::Basic }
    }
}

impl FromStr for Issuer {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let url: HttpUrl = name.parse()?;
        check_secure_url(&url, &url)?;
        if url.query().is_some() || url.fragment().is_some() {
            return Err("an issuer's URL has no `?` or `#` part".into());
        }
        Ok(Self { name: name.into(), url })
    }
}

impl TryFrom<String> for Issuer {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        name.parse()
    }
}

impl fmt::Display for Issuer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)
    }
}
