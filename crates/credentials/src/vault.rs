//! The stored sign-ins, and every statement that touches them.

use std::sync::Arc;

use aws_lc_rs::digest::{SHA256, digest};
use bursar_store::{Location, Schema, Store, StoreError, params};
use serde_json::json;
use tokio::sync::OnceCell;

use crate::record::SignInRecord;
use crate::{Error, Key, Target};

/// The table of sign-ins.
pub const SCHEMA: Schema =
    Schema { name: "credentials", migrations: &[include_str!("../migrations/1.sql")], conversions: &[] };

/// The sign-ins of every gateway that shares a database and a key. Clones share their connections.
#[derive(Clone)]
pub struct Vault(Arc<Shared>);

struct Shared {
    key: Key,
    location: Option<Location>,
    store: OnceCell<Store>,
}

/// A row, as it was read.
#[derive(Clone)]
pub(crate) struct SignInRow {
    pub issuer: String,
    pub record: SignInRecord,
    pub ended: Option<String>,
    /// The encrypted record. Each has a random nonce, so comparing it shows whether the row has changed.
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
        Self(Arc::new(Shared { key, location: Some(location), store: OnceCell::new() }))
    }

    /// On a store of [`SCHEMA`] that is open already.
    pub fn on(store: Store, key: Key) -> Self {
        Self(Arc::new(Shared { key, location: None, store: store.into() }))
    }

    /// Replaces any earlier sign-in.
    pub(crate) async fn store_new(
        &self,
        target: &Target,
        issuer: &str,
        record: &SignInRecord,
    ) -> Result<(), StoreError> {
        let sql = "INSERT INTO credentials_sign_ins (target, url_digest, issuer, sealed, lease_end_ms)
                   VALUES ($1, $2, $3, $4, 0)
                   ON CONFLICT (target, url_digest) DO UPDATE SET issuer = $3, sealed = $4, lease_end_ms = 0, ended = NULL";
        let values = params![target.name, url_digest(target), issuer, self.seal(target, issuer, record)];
        self.change(sql, values.into()).await.map(drop)
    }

    pub(crate) async fn find(&self, target: &Target) -> Result<Option<SignInRow>, Error> {
        let sql = "SELECT issuer, sealed, ended FROM credentials_sign_ins WHERE target = $1 AND url_digest = $2";
        let values = params![target.name, url_digest(target)];
        let Some(row) = self.store().await?.read(move |tx| tx.query_opt(sql, values)).await? else { return Ok(None) };
        let (issuer, sealed): (String, Vec<u8>) = (row.get("issuer")?, row.get("sealed")?);
        let plain = self.0.key.open(&sealed, &context(target, &issuer));
        let record = plain.and_then(|plain| serde_json::from_slice(&plain).ok());
        let record = record.ok_or_else(|| "its stored sign-in does not open with `credentials.key`".to_owned())?;
        Ok(Some(SignInRow { issuer, record, ended: row.get("ended")?, sealed }))
    }

    /// Takes the right to refresh a sign-in, unless another gateway has it or the row has changed.
    pub(crate) async fn lease(&self, seen: &SignInRow, now_ms: i64, end_ms: i64) -> Result<bool, StoreError> {
        let sql = "UPDATE credentials_sign_ins SET lease_end_ms = $1
                   WHERE sealed = $2 AND lease_end_ms <= $3 AND ended IS NULL";
        self.change(sql, params![end_ms, seen.sealed, now_ms].into()).await
    }

    /// Gives up the lease that ends at `end_ms`. With a reason, the sign-in is over.
    pub(crate) async fn release(&self, seen: &SignInRow, end_ms: i64, ended: Option<&str>) -> Result<(), StoreError> {
        let sql =
            "UPDATE credentials_sign_ins SET lease_end_ms = 0, ended = $1 WHERE sealed = $2 AND lease_end_ms = $3";
        self.change(sql, params![ended, seen.sealed, end_ms].into()).await.map(drop)
    }

    /// Stores refreshed tokens, unless the sign-in has since been replaced or deleted. Safe to repeat.
    pub(crate) async fn replace(
        &self,
        target: &Target,
        seen: &SignInRow,
        record: &SignInRecord,
    ) -> Result<(), StoreError> {
        let sql = "UPDATE credentials_sign_ins SET sealed = $1, lease_end_ms = 0, ended = NULL WHERE sealed = $2";
        self.change(sql, params![self.seal(target, &seen.issuer, record), seen.sealed].into()).await.map(drop)
    }

    fn seal(&self, target: &Target, issuer: &str, record: &SignInRecord) -> Vec<u8> {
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

fn url_digest(target: &Target) -> Vec<u8> {
    digest(&SHA256, target.url.as_str().as_bytes()).as_ref().into()
}

fn context(target: &Target, issuer: &str) -> Vec<u8> {
    json!(["bursar/sign-in/v1", issuer, target.name, target.url.as_str()]).to_string().into()
}
