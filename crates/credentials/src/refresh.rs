//! A gateway's tokens, from a stored sign-in.
//!
//! A refresh token may be good for one use only, and its issuer may revoke the sign-in if it is used twice. So only
//! the gateway that holds the row's lease uses it, and the others wait for the tokens that this gateway stores.

use std::time::Duration;

use async_trait::async_trait;
use bursar_config::SecretString;
use bursar_host::Host;
use tokio::time::{Instant, sleep};

use crate::oauth::{AccessToken, Bearer, Grant, ISSUER_TIMEOUT, TokenError, TokenSource};
use crate::record::SignInRecord;
use crate::vault::SignInRow;
use crate::{Error, Target, Vault, client};

/// Far longer than an issuer may take, so that it lapses only if its holder has died.
const LEASE_MS: i64 = 60_000;
/// How soon a running gateway notices that a sign-in was replaced or deleted.
const REREAD_MS: i64 = 30_000;
/// How soon it tries again if the token is still good, but another gateway is refreshing it or the refresh failed.
const RETRY_MS: i64 = 2_000;
const POLL: Duration = Duration::from_millis(100);

impl Vault {
    /// Makes the target's stored sign-in the source of `bearer`'s tokens.
    pub fn supply(&self, target: Target, bearer: &Bearer) {
        bearer.set_source(Box::new(StoredTokenSource { vault: self.clone(), target }));
    }
}

struct StoredTokenSource {
    vault: Vault,
    target: Target,
}

#[async_trait]
impl TokenSource for StoredTokenSource {
    async fn token(&self, refused: Option<&SecretString>, host: &Host) -> Result<AccessToken, TokenError> {
        let token = self.newest(refused, host).await?;
        Ok(AccessToken { renew_at_ms: token.renew_at_ms.min(host.clock.millis() + REREAD_MS), ..token })
    }
}

impl StoredTokenSource {
    async fn newest(&self, refused: Option<&SecretString>, host: &Host) -> Result<AccessToken, TokenError> {
        let deadline = Instant::now() + ISSUER_TIMEOUT;
        loop {
            let (stored, now_ms) = (self.stored().await?, host.clock.millis());
            let token = stored.record.access();
            let is_good = now_ms < token.expires_at_ms && refused.is_none_or(|refused| !token.is(refused));
            let refresh_token = stored.record.refresh_token.as_deref().filter(|_| stored.ended.is_none());
            let Some(refresh_token) = refresh_token else {
                let why = stored.ended.as_deref().unwrap_or("its token has run out, and cannot be refreshed");
                let token = AccessToken { renew_at_ms: token.expires_at_ms, ..token };
                return if is_good { Ok(token) } else { Err(self.ended(why)) };
            };
            if is_good && now_ms < token.renew_at_ms {
                return Ok(token);
            }
            let end_ms = now_ms + LEASE_MS;
            if self.vault.lease(&stored, now_ms, end_ms).await.map_err(|error| self.failed(error))? {
                let refreshed = self.refresh(&stored, refresh_token, end_ms, host).await;
                return match refreshed {
                    Err(error) if is_good => {
                        tracing::warn!(%error, "cannot refresh a token that will soon run out");
                        Ok(AccessToken { renew_at_ms: host.clock.millis() + RETRY_MS, ..token })
                    }
                    outcome => outcome,
                };
            }
            if is_good {
                return Ok(AccessToken { renew_at_ms: now_ms + RETRY_MS, ..token });
            }
            if Instant::now() >= deadline {
                return Err(self.failed("another gateway is still refreshing its token"));
            }
            sleep(POLL).await;
        }
    }

    /// The sign-in, if it is the one that the configuration describes.
    async fn stored(&self) -> Result<SignInRow, TokenError> {
        let stored = match self.vault.find(&self.target).await {
            Ok(stored) => stored.ok_or_else(|| self.ended("nobody has signed in to it at this URL"))?,
            Err(Error::Refused(why)) => return Err(self.ended(&why)),
            Err(Error::Store(error)) => return Err(self.failed(error)),
        };
        let login = &self.target.login;
        if login.issuer.as_ref().is_some_and(|issuer| issuer.as_str() != stored.issuer) {
            return Err(self.ended(&format!("its stored sign-in is with another issuer, {}", stored.issuer)));
        }
        if login.client_id.as_ref().is_some_and(|id| *id != stored.record.client_id) {
            return Err(self.ended("its stored sign-in is another client's"));
        }
        Ok(stored)
    }

    async fn refresh(
        &self,
        stored: &SignInRow,
        token: &str,
        end_ms: i64,
        host: &Host,
    ) -> Result<AccessToken, TokenError> {
        let asked = client::request(&self.target, &stored.record, Grant::Refresh(token), host).await;
        let (error, ended) = match asked {
            Ok(tokens) => {
                self.save(stored.clone(), stored.record.clone().with_tokens(&tokens), host).await;
                return Ok(tokens.access);
            }
            Err(TokenError::Ended(why)) => (self.ended(&why), Some(why)),
            Err(TokenError::Failed(why)) => (self.failed(why), None),
        };
        // If this write fails the lease expires, and the next gateway gets the same answer from the issuer.
        let _ = self.vault.release(stored, end_ms, ended.as_deref()).await;
        Err(error)
    }

    /// The old refresh token may be spent, so storing the new one is retried until it succeeds.
    async fn save(&self, seen: SignInRow, record: SignInRecord, host: &Host) {
        let (vault, target) = (self.vault.clone(), self.target.clone());
        let Err(error) = vault.replace(&target, &seen, &record).await else { return };
        tracing::error!(%error, target = target.name, "cannot store a refreshed token; trying again until it works");
        host.tasks.detach(async move {
            while vault.replace(&target, &seen, &record).await.is_err() {
                sleep(5 * POLL).await;
            }
        });
    }

    fn ended(&self, why: &str) -> TokenError {
        TokenError::Ended(format!("the target `{0}`: {why}; run `bursar login {0}`", self.target.name))
    }

    fn failed(&self, why: impl std::fmt::Display) -> TokenError {
        TokenError::Failed(format!("the target `{}`: {why}", self.target.name))
    }
}
