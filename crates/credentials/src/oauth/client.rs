//! Requests to a token endpoint.

use std::borrow::Cow;
use std::time::Duration;

use bursar_config::HttpUrl;
use bursar_host::{CallError, Client};
use bursar_wire::excerpt;
use bytes::Bytes;
use jiff::Timestamp;
use oauth2::basic::{BasicClient, BasicErrorResponseType, BasicRequestTokenError, BasicTokenResponse, BasicTokenType};
use oauth2::{
    AuthType, AuthorizationCode, ClientId, ClientSecret, HttpRequest, PkceCodeVerifier, RedirectUrl, RefreshToken,
    RequestTokenError, TokenResponse, TokenUrl,
};
use schemars::JsonSchema;
use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, Serialize};

use super::{AccessToken, ISSUER_TIMEOUT, TokenError};

const MAX_ANSWER_BYTES: usize = 1 << 20;

/// A client that is registered with one issuer.
pub struct Registration {
    /// That issuer's token endpoint: the only place where the secret goes.
    pub token_url: HttpUrl,
    /// Its `client_id`.
    pub id: String,
    /// A public client has none.
    pub secret: Option<SecretString>,
    /// How the secret is presented.
    pub auth: ClientAuth,
}

/// How a client's secret is presented.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum ClientAuth {
    /// In the `Authorization` header: `client_secret_basic`.
    Basic,
    /// In the body: `client_secret_post`.
    Post,
}

/// What is exchanged for tokens.
pub enum Grant<'a> {
    /// The client's own secret.
    ClientCredentials,
    /// What a person's sign-in gave.
    Code {
        /// The authorization code.
        code: &'a str,
        /// The secret behind its PKCE challenge.
        verifier: &'a str,
        /// Where the code was sent.
        redirect_uri: &'a HttpUrl,
    },
    /// A refresh token.
    Refresh(&'a str),
}

/// A token endpoint's answer.
pub struct Tokens {
    /// The token to send to the upstream.
    pub access: AccessToken,
    /// The token that gets a new access token from the issuer.
    pub refresh: Option<SecretString>,
    /// What was granted, if it is not what was asked.
    pub scopes: Option<Vec<String>>,
}

impl Registration {
    /// Asks for tokens. `parameters` are sent besides those of the grant.
    pub async fn request(
        &self,
        grant: Grant<'_>,
        parameters: &[(&str, &str)],
        client: &Client,
        now: Timestamp,
    ) -> Result<Tokens, TokenError> {
        let mut oauth = BasicClient::new(ClientId::new(self.id.clone()))
            .set_token_uri(TokenUrl::from_url((*self.token_url).clone()))
            .set_auth_type(if self.auth == ClientAuth::Post { AuthType::RequestBody } else { AuthType::BasicAuth });
        if let Some(secret) = &self.secret {
            oauth = oauth.set_client_secret(ClientSecret::new(secret.expose_secret().into()));
        }
        let send = |request: HttpRequest| {
            let client = client.clone();
            async move {
                let answer = client.fetch(request.map(Bytes::from), MAX_ANSWER_BYTES, ISSUER_TIMEOUT).await?;
                // A 5xx says nothing about the grant, even if its body has `invalid_grant`.
                if answer.status().is_server_error() {
                    return Err(CallError::Status(answer.status(), Bytes::new()));
                }
                Ok(answer.map(Vec::from))
            }
        };
        // Each grant has a builder of its own type.
        macro_rules! send_request {
            ($request:expr) => {{
                let mut request = $request;
                for (name, value) in parameters {
                    request = request.add_extra_param(*name, *value);
                }
                request.request_async(&send).await
            }};
        }
        let answer = match grant {
            Grant::ClientCredentials => send_request!(oauth.exchange_client_credentials()),
            Grant::Code { code, verifier, redirect_uri } => send_request!(
                oauth
                    .exchange_code(AuthorizationCode::new(code.into()))
                    .set_pkce_verifier(PkceCodeVerifier::new(verifier.into()))
                    .set_redirect_uri(Cow::Owned(RedirectUrl::from_url((**redirect_uri).clone())))
            ),
            Grant::Refresh(token) => {
                let token = RefreshToken::new(token.into());
                send_request!(oauth.exchange_refresh_token(&token))
            }
        };
        self.accept(&answer.map_err(|error| self.explain(error))?, now)
    }

    fn accept(&self, answer: &BasicTokenResponse, asked_at: Timestamp) -> Result<Tokens, TokenError> {
        let secret = answer.access_token().secret().as_str();
        let fits_a_header = !secret.is_empty() && secret.bytes().all(|byte| byte.is_ascii_graphic());
        if *answer.token_type() != BasicTokenType::Bearer || !fits_a_header {
            return Err(TokenError::Failed(format!("{} did not give a usable bearer token", self.token_url.site())));
        }
        Ok(Tokens {
            access: AccessToken::with_lifetime(secret.into(), asked_at, answer.expires_in().unwrap_or(Duration::MAX)),
            refresh: answer.refresh_token().map(|token| token.secret().as_str().into()),
            scopes: answer.scopes().map(|scopes| scopes.iter().map(|scope| scope.to_string()).collect()),
        })
    }

    fn explain(&self, error: BasicRequestTokenError<CallError>) -> TokenError {
        let site = self.token_url.site();
        TokenError::Failed(match error {
            RequestTokenError::ServerResponse(said) => {
                let words = bursar_wire::one_line(&said.to_string(), 300);
                let refusal = format!("{site} refused to give a token: {words}");
                if *said.error() == BasicErrorResponseType::InvalidGrant {
                    return TokenError::Ended(refusal);
                }
                refusal
            }
            RequestTokenError::Request(error) => format!("cannot get a token from {site}: {error}"),
            // The parser's own words might quote a token.
            RequestTokenError::Parse(error, _) => format!("the answer of {site} is not OAuth's, at `{}`", error.path()),
            RequestTokenError::Other(cause) => format!("the answer of {site} is not OAuth's: {}", excerpt(&cause, 200)),
        })
    }
}
