//! The claims of agents' tokens, stored once for each token and month. The token itself is not stored, so they grant
//! no access.

use std::collections::{BTreeMap, BTreeSet};

use alloy_primitives::B256;
use bursar_store::{StoreError, Tx, params};
use serde_json::{Map, Value};

use super::{from_json, monthly_digest, to_json};

/// A token's claims, ready to be stored.
#[derive(Clone)]
pub struct Claims {
    pub digest: B256,
    json: String,
}

impl Claims {
    pub fn new(claims: &Map<String, Value>, now: u64) -> Self {
        let json = to_json(claims);
        Self { digest: monthly_digest(&json, Some(now)), json }
    }
}

pub fn save<'a>(tx: &mut Tx, all: impl Iterator<Item = &'a Claims>) -> Result<(), StoreError> {
    let distinct: BTreeMap<_, _> = all.map(|claims| (claims.digest, &claims.json)).collect();
    let sql = "INSERT INTO authority_claims (digest, claims) VALUES ($1, $2) ON CONFLICT DO NOTHING";
    tx.execute_many(sql, distinct.into_iter().map(|(digest, json)| params![digest, json])).map(drop)
}

pub fn load(tx: &mut Tx, digests: BTreeSet<B256>) -> Result<BTreeMap<B256, Map<String, Value>>, StoreError> {
    let rows = tx.query_in("SELECT digest, claims FROM authority_claims WHERE digest IN ({keys})", &[], digests)?;
    rows.iter().map(|row| Ok((row.get("digest")?, from_json(row, "claims")?))).collect()
}
