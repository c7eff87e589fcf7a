//! How records are chained.
//!
//! A record's *body* is its JSON as it was first written. Its hash is SHA-256 of the hash before it and that body,
//! and its *line* is the body with `hash` added as the last member. Bytes are hashed as they are, so that no reader
//! has to agree with the writer on how to spell JSON.

use alloy_primitives::B256;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

/// A position in the chain. The default is the position before the first record.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Link {
    /// The record's number.
    pub seq: u64,
    /// Covers that record and all before it.
    pub hash: B256,
}

/// What a checkpoint's seal signs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Checkpoint {
    /// The record just before the checkpoint.
    pub through: Link,
    /// When it was signed.
    pub time: Timestamp,
}

impl Link {
    /// The body of the next record, given an [`Event`](crate::Event) as JSON.
    pub fn next_body(self, time: Timestamp, event: &str) -> String {
        format!(r#"{{"seq":{},"time":"{time:.3}",{}"#, self.seq + 1, &event[1..])
    }

    /// The position of the next record, given its body.
    pub fn next(self, body: &str) -> Self {
        let hash = Sha256::new_with_prefix(self.hash).chain_update(body).finalize();
        Self { seq: self.seq + 1, hash: B256::new(hash.into()) }
    }

    /// The line of the record at this position, given its body.
    pub fn line(self, body: &str) -> String {
        format!("{}{HASH_MEMBER}{}\"}}", body.strip_suffix('}').unwrap_or(body), self.hash)
    }
}

/// A line's body, and the hash that it states.
pub(crate) fn split(line: &str) -> Option<(String, B256)> {
    let (open_body, hash) = line.strip_suffix("\"}")?.rsplit_once(HASH_MEMBER)?;
    Some((format!("{open_body}}}"), hash.parse().ok()?))
}

const HASH_MEMBER: &str = ",\"hash\":\"";
