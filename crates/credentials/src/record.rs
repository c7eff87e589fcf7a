//! What is stored of a sign-in, before it is encrypted.

use bursar_config::ExposeSecret;
use serde::{Deserialize, Serialize};

use crate::oauth::{AccessToken, ClientAuth, Tokens};

/// Everything that is needed to use and refresh a sign-in. It holds tokens, so it has no `Debug`.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct SignInRecord {
    /// As the issuer named it at the sign-in. Nothing that the vendor says later can send the tokens elsewhere.
    pub token_url: String,
    pub client_id: String,
    /// Only that of a client which registered itself. Any other is in the configuration.
    pub client_secret: Option<String>,
    pub client_auth: ClientAuth,
    pub resource: String,
    pub access_token: String,
    pub renew_at_ms: i64,
    pub expires_at_ms: i64,
    pub refresh_token: Option<String>,
}

impl SignInRecord {
    pub fn access(&self) -> AccessToken {
        let Self { renew_at_ms, expires_at_ms, .. } = *self;
        AccessToken { secret: self.access_token.as_str().into(), renew_at_ms, expires_at_ms }
    }

    /// An issuer that gives no new refresh token leaves the old one good.
    pub fn with_tokens(self, Tokens { access, refresh, .. }: &Tokens) -> Self {
        Self {
            access_token: access.secret.expose_secret().into(),
            renew_at_ms: access.renew_at_ms,
            expires_at_ms: access.expires_at_ms,
            refresh_token: refresh.as_ref().map(|token| token.expose_secret().into()).or(self.refresh_token),
            ..self
        }
    }
}
