//! The access token that one upstream is shown, and when it is replaced.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use async_trait::async_trait;
use bursar_host::{Host, trace};
use jiff::Timestamp;
use parking_lot::Mutex;
use secrecy::{ExposeSecret, SecretString};
use tokio::sync::OwnedMutexGuard;

/// After an issuer has failed, it is left alone for this long.
const FAILURE_PAUSE_MS: u64 = 2_000;
/// The least time between two renewals that a 401 forces, so that an upstream cannot make us flood its issuer.
const REFUSAL_PAUSE_MS: u64 = 10_000;

/// An access token. Times are in milliseconds since 1970.
#[derive(Clone)]
pub struct AccessToken {
    /// The token.
    pub secret: SecretString,
    /// From then on its source is asked for another, while it is still used.
    pub renew_at_ms: i64,
    /// From then on it is not used.
    pub expires_at_ms: i64,
}

/// Why there is no token. The text is for the operator, and holds no secret.
#[derive(Clone, Debug, thiserror::Error)]
pub enum TokenError {
    /// It may work next time, and the old token is still good.
    #[error("{0}")]
    Failed(String),
    /// There will be none until someone signs in.
    #[error("{0}")]
    Ended(String),
}

/// Where an upstream's tokens come from.
#[async_trait]
pub trait TokenSource: Send + Sync {
    /// A token, other than the one that the upstream has `refused`. Calls never overlap, and run to their end.
    async fn token(&self, refused: Option<&SecretString>, host: &Host) -> Result<AccessToken, TokenError>;
}

/// Caches one upstream's access token, and renews it.
#[derive(Default)]
pub struct Bearer {
    source: OnceLock<Box<dyn TokenSource>>,
    state: Mutex<State>,
    /// Locked during a renewal.
    renewal: Arc<tokio::sync::Mutex<()>>,
}

#[derive(Default)]
struct State {
    held: Option<AccessToken>,
    /// How the last renewal failed, and when.
    failure: Option<(TokenError, i64)>,
    /// The last token that a 401 made us drop, and when.
    refused: Option<(SecretString, i64)>,
}

impl AccessToken {
    /// The token counts as expired a little early, so that it cannot expire in transit. It is renewed well before that.
    pub fn with_lifetime(secret: SecretString, from: Timestamp, lifetime: Duration) -> Self {
        let lifetime_ms = i64::try_from(lifetime.as_millis()).unwrap_or(i64::MAX).max(1_000);
        let end_ms = from.as_millisecond().saturating_add(lifetime_ms);
        let (renew_at_ms, expires_at_ms) =
            (end_ms - (lifetime_ms / 2).min(60_000), end_ms - (lifetime_ms / 10).min(5_000));
        Self { secret, renew_at_ms, expires_at_ms }
    }

    /// Whether its secret equals `other`.
    pub fn is(&self, other: &SecretString) -> bool {
        self.secret.expose_secret() == other.expose_secret()
    }
}

impl Bearer {
    /// Sets where tokens come from. A second call has no effect.
    pub fn set_source(&self, source: Box<dyn TokenSource>) {
        let _ = self.source.set(source);
    }

    /// The token to send. It waits for the source only if it holds none that is good.
    pub async fn current(self: &Arc<Self>, host: &Host) -> Result<SecretString, String> {
        if let Some(token) = self.usable(host) {
            if token.renew_at_ms <= host.clock.millis()
                && self.recent_failure(host).is_none()
                && let Ok(renewal) = self.renewal.clone().try_lock_owned()
            {
                host.tasks.detach(self.clone().renew(renewal, host.clone()));
            }
            return Ok(token.secret);
        }
        let renewal = self.renewal.clone().lock_owned().await;
        match (self.usable(host), self.recent_failure(host)) {
            (Some(token), _) => Ok(token.secret),
            (None, Some(failure)) => Err(failure),
            // Detached: a refresh token may be good for one use, and the next must be kept even if the caller has gone.
            (None, None) => match host.tasks.detach(self.clone().renew(renewal, host.clone())).await {
                Ok(Some(renewed)) => renewed.map_err(|error| error.to_string()),
                _ => Err("the process is stopping".into()),
            },
        }
    }

    /// Notes that the upstream answered 401 to `token`.
    pub fn refused(&self, token: &SecretString, host: &Host) {
        let (mut state, now_ms) = (self.state.lock(), host.clock.millis());
        let is_due = state.refused.as_ref().is_none_or(|(_, at_ms)| now_ms.abs_diff(*at_ms) >= REFUSAL_PAUSE_MS);
        if is_due && state.held.take_if(|held| held.is(token)).is_some() {
            state.refused = Some((token.clone(), now_ms));
        }
    }

    /// Whether the last attempt to get a token failed, with none left to use.
    pub fn has_failed(&self, host: &Host) -> bool {
        self.usable(host).is_none() && self.state.lock().failure.is_some()
    }

    async fn renew(self: Arc<Self>, _renewal: OwnedMutexGuard<()>, host: Host) -> Result<SecretString, TokenError> {
        let refused = {
            let state = self.state.lock();
            state.refused.clone().filter(|_| state.held.is_none()).map(|(token, _)| token)
        };
        let outcome = match self.source.get() {
            Some(source) => trace::call("token", source.token(refused.as_ref(), &host)).await,
            None => Err(TokenError::Ended("nothing keeps the sign-ins that `backendAuth.login` needs".into())),
        };
        let mut state = self.state.lock();
        match &outcome {
            Ok(token) => (state.held, state.failure) = (Some(token.clone()), None),
            Err(error) => {
                tracing::warn!(%error, "cannot get a token for an upstream");
                state.held.take_if(|_| matches!(error, TokenError::Ended(_)));
                state.failure = Some((error.clone(), host.clock.millis()));
            }
        }
        outcome.map(|token| token.secret)
    }

    fn usable(&self, host: &Host) -> Option<AccessToken> {
        self.state.lock().held.clone().filter(|token| host.clock.millis() < token.expires_at_ms)
    }

    /// A failure within the pause. An ended sign-in does not count: checking it again reads only the database, and
    /// finds a new sign-in at once.
    fn recent_failure(&self, host: &Host) -> Option<String> {
        match &self.state.lock().failure {
            Some((TokenError::Failed(why), at_ms)) if host.clock.millis().abs_diff(*at_ms) < FAILURE_PAUSE_MS => {
                Some(why.clone())
            }
            _ => None,
        }
    }
}
