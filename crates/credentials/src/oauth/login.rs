//! `backendAuth.login`: the settings of a sign-in that a person makes.

use bursar_config::{HttpUrl, Problems, Secret};
use bursar_host::{ClientTls, ClientTlsConfig};
use schemars::JsonSchema;
use secrecy::SecretString;
use serde::Deserialize;

use super::client_credentials::read_secret;
use super::{ClientAuth, Issuer};

const REDIRECT_URI: &str = "http://127.0.0.1:4060/callback";

/// Tokens from a sign-in that `bursar login` has stored.
#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct LoginConfig {
    /// A client that is registered with `issuer`, or the https URL of a Client ID Metadata Document. Without it the
    /// issuer is asked to register one.
    client_id: Option<String>,
    /// The only issuer to sign in with. Default: the first that the vendor names.
    issuer: Option<Issuer>,
    /// The secret of a registered client, if it has one.
    client_secret: Option<Secret>,
    /// How the secret is presented. Default: `basic`, unless the issuer's metadata lists only `post`.
    client_auth: Option<ClientAuth>,
    /// The scopes to ask for. Default: those that the vendor asks for.
    scopes: Option<Vec<String>>,
    /// What the token is for (RFC 8707). Default: what the vendor calls itself. An empty one is not sent.
    resource: Option<String>,
    /// Where `bursar login` waits for the browser. Default: http://127.0.0.1:4060/callback. Port 0 is any free port.
    redirect_uri: Option<HttpUrl>,
    /// How to reach the issuer, if its certificate is from a private authority.
    tls: Option<ClientTlsConfig>,
}

/// A [`LoginConfig`], checked and with its files read.
#[allow(missing_docs, reason = "the fields are the block's keys")]
pub struct Login {
    pub client_id: Option<String>,
    pub issuer: Option<Issuer>,
    pub client_secret: Option<SecretString>,
    pub client_auth: Option<ClientAuth>,
    pub scopes: Option<Vec<String>>,
    pub resource: Option<String>,
    pub redirect_uri: HttpUrl,
    pub tls: Option<ClientTls>,
}

impl LoginConfig {
    pub(crate) fn resolve(&self, problems: &mut Problems) -> Option<Login> {
        let before = problems.len();
        let Self { client_id, issuer, client_secret, client_auth, scopes, resource, redirect_uri, tls } = self.clone();
        let login = Login {
            client_secret: client_secret.and_then(|secret| read_secret(&secret, problems)),
            redirect_uri: redirect_uri.unwrap_or_else(|| REDIRECT_URI.parse().expect("it is a URL")),
            tls: problems.within("tls", |problems| tls?.resolve(problems)),
            client_id,
            issuer,
            client_auth,
            scopes,
            resource,
        };
        let is_registered = login.client_id.is_some() && login.metadata_document().is_none();
        if is_registered && login.issuer.is_none() {
            problems.add("clientId", "a registered client belongs to one issuer, so name it in `issuer`");
        }
        if self.client_secret.is_some() && !is_registered {
            problems.add("clientSecret", "only a registered client has a secret; give its `clientId` and `issuer`");
        }
        if login.redirect_uri.scheme() != "http" || !login.redirect_uri.is_loopback() {
            problems.add("redirectUri", format!("this must be plain HTTP on this machine, such as {REDIRECT_URI}"));
        }
        (problems.len() == before).then_some(login)
    }
}

impl Login {
    /// The client's id, if it is the URL of a Client ID Metadata Document, which any issuer can read.
    pub fn metadata_document(&self) -> Option<&str> {
        let is_document =
            |id: &&str| id.parse::<HttpUrl>().is_ok_and(|url| url.scheme() == "https" && url.path() != "/");
        self.client_id.as_deref().filter(is_document)
    }
}
