//! The authorization code flow, from the vendor's 401 to a stored sign-in.

use alloy_primitives::hex;
use bursar_config::HttpUrl;
use bursar_host::Host;
use bytes::Bytes;
use http::{Request, StatusCode};
use oauth2::basic::BasicClient;
use oauth2::{AuthUrl, ClientId, CsrfToken, PkceCodeChallenge, PkceCodeVerifier, RedirectUrl, Scope};
use tokio::sync::mpsc;
use url::Url;

use crate::callback::{self, CallbackRequest, ExpectedCallback};
use crate::client::{self, ClientIdentity};
use crate::discovery::SignInRequirements;
use crate::oauth::{Grant, ServerMetadata};
use crate::record::SignInRecord;
use crate::{Error, Target, Vault};

const OFFLINE: &str = "offline_access";

/// A sign-in that waits for a person.
pub struct SignIn {
    target: Target,
    url: Url,
    redirect: HttpUrl,
    scopes: Vec<String>,
    verifier: PkceCodeVerifier,
    expected: ExpectedCallback,
    callbacks: mpsc::Receiver<CallbackRequest>,
    /// With no tokens yet.
    record: SignInRecord,
}

/// A sign-in that is stored.
#[derive(Debug)]
pub struct SignedIn {
    /// Who gave the tokens.
    pub issuer: String,
    /// What they allow.
    pub scopes: Vec<String>,
    /// Whether the gateway can go on once the first token has run out.
    pub can_refresh: bool,
}

impl SignIn {
    /// Finds out where to sign in, and listens for the browser until `host` stops. `more_scopes` are also asked for.
    pub async fn begin(
        target: Target,
        ping: Request<Bytes>,
        more_scopes: &[String],
        host: &Host,
    ) -> Result<Self, Error> {
        let SignInRequirements { issuer, resource, scopes } = SignInRequirements::of(&target, ping, host).await?;
        let server = issuer.discover(&target.issuer_client(host)).await?;
        let endpoint = authorization_endpoint(&server)?;
        let (redirect, callbacks) = callback::listen(&target.login.redirect_uri, host).await?;
        let identity = ClientIdentity::resolve(&server, &target, &redirect, host).await?;
        let scopes = all_scopes(scopes, more_scopes, &server);

        let (challenge, verifier) = PkceCodeChallenge::new_random_sha256();
        let oauth = BasicClient::new(ClientId::new(identity.client_id.clone()))
            .set_auth_uri(endpoint)
            .set_redirect_uri(RedirectUrl::from_url((*redirect).clone()));
        let mut request = oauth
            .authorize_url(|| CsrfToken::new(hex::encode(host.entropy.bytes::<16>())))
            .add_scopes(scopes.iter().cloned().map(Scope::new))
            .set_pkce_challenge(challenge);
        if !resource.is_empty() {
            request = request.add_extra_param("resource", &resource);
        }
        if scopes.iter().any(|scope| scope == OFFLINE) {
            // OpenID Connect ignores the scope without it.
            request = request.add_extra_param("prompt", "consent");
        }
        let (url, state) = request.url();

        let record = SignInRecord {
            token_url: server.token_endpoint.to_string(),
            client_auth: identity.auth(&server),
            client_id: identity.client_id,
            client_secret: identity.client_secret,
            resource,
            access_token: String::new(),
            renew_at_ms: 0,
            expires_at_ms: 0,
            refresh_token: None,
        };
        let issuer_sends_iss = server.authorization_response_iss_parameter_supported == Some(true);
        let expected = ExpectedCallback { state: state.into_secret(), issuer: server.issuer, issuer_sends_iss };
        Ok(Self { target, url, redirect, scopes, verifier, expected, callbacks, record })
    }

    /// What the person is to open.
    pub fn url(&self) -> &str {
        self.url.as_str()
    }

    /// Where their browser is sent afterwards.
    pub fn redirect_uri(&self) -> &str {
        self.redirect.as_str()
    }

    /// Waits for the browser, then redeems its code and stores the tokens. Until then any earlier sign-in stays.
    pub async fn finish(mut self, vault: &Vault, host: &Host) -> Result<SignedIn, Error> {
        while let Some(request) = self.callbacks.recv().await {
            let outcome = match self.expected.code_in(&request.query) {
                Some(Ok(code)) => self.redeem(&code, vault, host).await,
                Some(Err(why)) => Err(why.into()),
                None => {
                    request.answer(
                        StatusCode::BAD_REQUEST,
                        "This request does not belong to the sign-in in progress.".into(),
                    );
                    continue;
                }
            };
            match &outcome {
                Ok(_) => request.answer(StatusCode::OK, format!("Bursar is signed in to {}.", self.target.name)),
                Err(error) => request.answer(StatusCode::FORBIDDEN, format!("Bursar is not signed in: {error}")),
            }
            return outcome;
        }
        Err("the listener has stopped".to_owned().into())
    }

    async fn redeem(&self, code: &str, vault: &Vault, host: &Host) -> Result<SignedIn, Error> {
        let grant = Grant::Code { code, verifier: self.verifier.secret(), redirect_uri: &self.redirect };
        let tokens =
            client::request(&self.target, &self.record, grant, host).await.map_err(|error| error.to_string())?;
        let issuer = self.expected.issuer.clone();
        vault.store_new(&self.target, &issuer, &self.record.clone().with_tokens(&tokens)).await?;
        let can_refresh = tokens.refresh.is_some();
        Ok(SignedIn { issuer, scopes: tokens.scopes.unwrap_or_else(|| self.scopes.clone()), can_refresh })
    }
}

fn authorization_endpoint(server: &ServerMetadata) -> Result<AuthUrl, String> {
    if !server.code_challenge_methods_supported.iter().flatten().any(|method| method == "S256") {
        return Err(format!("{} does not say that it supports PKCE with S256, which MCP requires", server.issuer));
    }
    let endpoint = server.authorization_endpoint.as_deref().cloned().map(AuthUrl::from_url);
    endpoint.ok_or_else(|| format!("{} has no page to sign in at; try `clientCredentials`", server.issuer))
}

/// A gateway runs unattended, so it asks for a refresh token wherever that takes a scope.
fn all_scopes(usual: Vec<String>, more: &[String], server: &ServerMetadata) -> Vec<String> {
    let offline = server.scopes_supported.iter().flatten().filter(|scope| *scope == OFFLINE);
    let mut scopes = Vec::new();
    for scope in usual.iter().chain(more).chain(offline) {
        if !scopes.contains(scope) {
            scopes.push(scope.clone());
        }
    }
    scopes
}
