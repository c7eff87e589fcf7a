//! `backendAuth.clientCredentials`: tokens for a client's own secret. They are held in memory only.

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use bursar_config::{HttpUrl, Problems, Secret};
use bursar_host::{ClientTls, ClientTlsConfig, Host};
use schemars::JsonSchema;
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;

use super::{AccessToken, ClientAuth, Grant, Issuer, Registration, TokenError, TokenSource, check_secure_url};

/// An OAuth client that signs in by itself. Its issuer is named here, and never taken from the upstream.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ClientCredentialsConfig {
    /// The issuer that the client is registered with. Its metadata names the token endpoint.
    issuer: Option<Issuer>,
    /// The token endpoint, in place of `issuer`.
    token_url: Option<HttpUrl>,
    /// The client's id.
    client_id: String,
    /// The client's secret.
    client_secret: Secret,
    /// How the secret is presented. Default: `basic`, unless the issuer's metadata lists only `post`.
    client_auth: Option<ClientAuth>,
    /// The scopes to ask for.
    #[serde(default)]
    scopes: Vec<String>,
    /// What the token is for (RFC 8707). Default: the upstream's URL. An empty one is not sent.
    resource: Option<String>,
    /// More parameters for the token request, such as `audience`.
    #[serde(default)]
    parameters: BTreeMap<String, String>,
    /// How to reach the issuer, if its certificate is from a private authority.
    tls: Option<ClientTlsConfig>,
}

/// The block, checked. Several upstreams can share it, and each gets tokens of its own.
pub struct ClientCredentials {
    endpoint: Endpoint,
    secret: SecretString,
    tls: Option<ClientTls>,
    config: ClientCredentialsConfig,
}

enum Endpoint {
    Of(Issuer),
    At(HttpUrl),
}

struct UpstreamTokenSource {
    credentials: Arc<ClientCredentials>,
    resource: String,
}

impl ClientCredentialsConfig {
    pub(crate) fn resolve(&self, problems: &mut Problems) -> Option<ClientCredentials> {
        let before = problems.len();
        let secret = read_secret(&self.client_secret, problems);
        let tls = problems.within("tls", |problems| self.tls.as_ref()?.resolve(problems));
        for name in ["grant_type", "client_id", "client_secret", "scope", "resource"] {
            if self.parameters.contains_key(name) {
                problems.add(format!("parameters.{name}"), "this one is set from the block's own keys");
            }
        }
        let endpoint = match (&self.issuer, &self.token_url) {
            (Some(issuer), None) => Ok(Endpoint::Of(issuer.clone())),
            (None, Some(url)) => check_secure_url(url, url).map(|()| Endpoint::At(url.clone())),
            _ => Err("give either `issuer` or `tokenUrl`".into()),
        };
        let endpoint = problems.check("", endpoint).filter(|_| problems.len() == before)?;
        Some(ClientCredentials { endpoint, secret: secret?, tls, config: self.clone() })
    }
}

impl ClientCredentials {
    pub fn source(self: &Arc<Self>, upstream: &HttpUrl) -> Box<dyn TokenSource> {
        // A query may hold a key, and is no part of a server's name.
        let canonical = || upstream.site() + if upstream.path() == "/" { "" } else { upstream.path() };
        let resource = self.config.resource.clone().unwrap_or_else(canonical);
        Box::new(UpstreamTokenSource { credentials: self.clone(), resource })
    }
}

#[async_trait]
impl TokenSource for UpstreamTokenSource {
    async fn token(&self, _: Option<&SecretString>, host: &Host) -> Result<AccessToken, TokenError> {
        let ClientCredentials { endpoint, secret, tls, config } = &*self.credentials;
        let client = host.client.with_tls(tls.clone());
        let (token_url, usual) = match endpoint {
            Endpoint::At(url) => (url.clone(), ClientAuth::Basic),
            Endpoint::Of(issuer) => {
                let metadata = issuer.discover(&client).await.map_err(TokenError::Failed)?;
                (metadata.token_endpoint.clone(), metadata.client_auth())
            }
        };
        let auth = config.client_auth.unwrap_or(usual);
        let registration = Registration { token_url, id: config.client_id.clone(), secret: Some(secret.clone()), auth };

        let scope = config.scopes.join(" ");
        let mut parameters = vec![("scope", scope.as_str()), ("resource", self.resource.as_str())];
        parameters.retain(|(_, value)| !value.is_empty());
        parameters.extend(config.parameters.iter().map(|(name, value)| (name.as_str(), value.as_str())));
        let tokens = registration.request(Grant::ClientCredentials, &parameters, &client, host.clock.now()).await;
        // No refusal is final: nobody has to sign in again, so the next request can simply retry.
        tokens.map(|tokens| tokens.access).map_err(|error| TokenError::Failed(error.to_string()))
    }
}

pub(super) fn read_secret(secret: &Secret, problems: &mut Problems) -> Option<SecretString> {
    let secret = problems.check("clientSecret", secret.read())?;
    problems.check("clientSecret", Some(secret).filter(|it| !it.expose_secret().is_empty()).ok_or("this is empty"))
}
