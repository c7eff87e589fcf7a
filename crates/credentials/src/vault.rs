//! The stored sign-ins, and every statement that touches them.

use std::sync::Arc;

use aws_lc_rs::digest::{SHA256, digest};
use bursar_config::ExposeSecret;
use bursar_store::{Location, Schema, Store, StoreError, params};
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::sync::OnceCell;

use crate::oauth::{AccessToken, Bearer, ClientAuth, Tokens};
use crate::refresh::Supply;
use crate::{Error, Key, Target};

/// The table of sign-ins.
pub const SCHEMA: Schema = Schema { name: "credentials", migrations: &[include_str!("../migrations/1.sql")] };

/// The sign-ins of every gateway that shares a database and a key. Clones share their connections.
#[derive(Clone)]
pub struct Vault(Arc<Parts>);

struct Parts {
    key: Key,
    location: Option<Location>,
    store: OnceCell<Store>,
}

/// All that a sign-in needs to go on. It holds tokens, so it has no `Debug`.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Record {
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

/// A row, as it was read.
#[derive(Clone)]
pub(crate) struct Stored {
    pub issuer: String,
    pub record: Record,
    pub ended: Option<String>,
    /// No two sealings are alike, so this also tells whether the row has changed.
    sealed: Vec<u8>,
}

/// The names of the targets that have a sign-in. It needs no key.
pub async fn signed_in(store: &Store) -> Result<Vec<String>, StoreError> {
    let sql = "SELECT DISTINCT target FROM credentials_sign_ins ORDER BY target";
    store.read(move |tx| tx.query(sql, params![])?.iter().map(|row| row.get(0)).collect()).await
}

/// Deletes what is stored under a target's name, and says whether there was anything. It needs no key.
pub async fn forget(store: &Store, target: &str) -> Result<bool, StoreError> {
    let values = params![target];
    Ok(store.write(move |tx| tx.execute("DELETE FROM credentials_sign_ins WHERE target = $1", values)).await? > 0)
}

impl Vault {
    /// The database is opened when a sign-in is first needed.
    pub fn at(location: Location, key: Key) -> Self {
        Self(Arc::new(Parts { key, location: Some(location), store: OnceCell::new() }))
    }

    /// On a store of [`SCHEMA`] that is open already.
    pub fn on(store: Store, key: Key) -> Self {
        Self(Arc::new(Parts { key, location: None, store: store.into() }))
    }

    /// Makes the target's stored sign-in the source of `bearer`'s tokens.
    pub fn supply(&self, target: Target, bearer: &Bearer) {
        bearer.draw_from(Box::new(Supply::new(self.clone(), target)));
    }

    /// Replaces any earlier sign-in.
    pub(crate) async fn keep(&self, target: &Target, issuer: &str, record: &Record) -> Result<(), StoreError> {
        let sql = "INSERT INTO credentials_sign_ins (target, url_digest, issuer, sealed, lease_end_ms)
                   VALUES ($1, $2, $3, $4, 0)
                   ON CONFLICT (target, url_digest) DO UPDATE SET issuer = $3, sealed = $4, lease_end_ms = 0, ended = NULL";
        let values = params![target.name, url_digest(target), issuer, self.seal(target, issuer, record)];
        self.change(sql, values.into()).await.map(drop)
    }

    pub(crate) async fn find(&self, target: &Target) -> Result<Option<Stored>, Error> {
        let sql = "SELECT issuer, sealed, ended FROM credentials_sign_ins WHERE target = $1 AND url_digest = $2";
        let values = params![target.name, url_digest(target)];
        let Some(row) = self.store().await?.read(move |tx| tx.query_opt(sql, values)).await? else { return Ok(None) };
        let (issuer, sealed): (String, Vec<u8>) = (row.get("issuer")?, row.get("sealed")?);
        let plain = self.0.key.open(&sealed, &context(target, &issuer));
        let record = plain.and_then(|plain| serde_json::from_slice(&plain).ok());
        let record = record.ok_or_else(|| "its stored sign-in does not open with `credentials.key`".to_owned())?;
        Ok(Some(Stored { issuer, record, ended: row.get("ended")?, sealed }))
    }

    /// Takes the right to refresh a sign-in, unless another gateway has it or the row has changed.
    pub(crate) async fn lease(&self, seen: &Stored, now_ms: i64, end_ms: i64) -> Result<bool, StoreError> {
        let sql = "UPDATE credentials_sign_ins SET lease_end_ms = $1
                   WHERE sealed = $2 AND lease_end_ms <= $3 AND ended IS NULL";
        self.change(sql, params![end_ms, seen.sealed, now_ms].into()).await
    }

    /// Gives up the lease that ends at `end_ms`. With a reason, the sign-in is over.
    pub(crate) async fn release(&self, seen: &Stored, end_ms: i64, ended: Option<&str>) -> Result<(), StoreError> {
        let sql =
            "UPDATE credentials_sign_ins SET lease_end_ms = 0, ended = $1 WHERE sealed = $2 AND lease_end_ms = $3";
        self.change(sql, params![ended, seen.sealed, end_ms].into()).await.map(drop)
    }

    /// Stores what a refresh gave, unless someone has signed in again or out since. Safe to repeat.
    pub(crate) async fn replace(&self, target: &Target, seen: &Stored, record: &Record) -> Result<(), StoreError> {
        let sql = "UPDATE credentials_sign_ins SET sealed = $1, lease_end_ms = 0, ended = NULL WHERE sealed = $2";
        self.change(sql, params![self.seal(target, &seen.issuer, record), seen.sealed].into()).await.map(drop)
    }

    fn seal(&self, target: &Target, issuer: &str, record: &Record) -> Vec<u8> {
        self.0.key.seal(json!(record).to_string().into(), &context(target, issuer))
    }

    async fn change(&self, sql: &'static str, values: Vec<bursar_store::Value>) -> Result<bool, StoreError> {
        Ok(self.store().await?.write(move |tx| tx.execute(sql, values)).await? > 0)
    }

    async fn store(&self) -> Result<&Store, StoreError> {
        let open = || Store::open(self.0.location.as_ref().expect("a vault has a store or a location"), &SCHEMA);
        self.0.store.get_or_try_init(open).await
    }
}

impl Record {
    pub fn access(&self) -> AccessToken {
        let Self { renew_at_ms, expires_at_ms, .. } = *self;
        AccessToken { secret: self.access_token.as_str().into(), renew_at_ms, expires_at_ms }
    }

    /// An issuer that gives no new refresh token leaves the old one good.
    pub fn with(self, Tokens { access, refresh, .. }: &Tokens) -> Self {
        Self {
            access_token: access.secret.expose_secret().into(),
            renew_at_ms: access.renew_at_ms,
            expires_at_ms: access.expires_at_ms,
            refresh_token: refresh.as_ref().map(|token| token.expose_secret().into()).or(self.refresh_token),
            ..self
        }
    }
}

fn url_digest(target: &Target) -> Vec<u8> {
    digest(&SHA256, target.url.as_str().as_bytes()).as_ref().into()
}

fn context(target: &Target, issuer: &str) -> Vec<u8> {
    json!(["bursar/sign-in/v1", issuer, target.name, target.url.as_str()]).to_string().into()
}
