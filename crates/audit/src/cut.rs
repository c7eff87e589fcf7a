//! The cut: the authority's signed word that the start of the chain is past retention, and where that start ends.

use alloy_primitives::B256;
use bursar_receipt::{ReceiptKey, Seal};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::{Link, WalletBlocks};

/// Where the evidence that is kept begins.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cut {
    /// All that was recorded from this time on is kept.
    pub horizon: Timestamp,
    /// The setting that allowed it, such as `400d`.
    pub retention: String,
    /// The last checkpoint before the horizon. The chain that is kept follows it.
    pub through: Link,
    /// The record before that checkpoint, as the authority found it when it hashed the chain again.
    pub previous: Link,
    /// The alerts, explanations and losses up to that checkpoint.
    pub kept: KeptRecords,
    /// That checkpoint's own seal, which shows when it was signed.
    pub checkpoint: String,
    /// How far each wallet had been read at that checkpoint.
    pub wallets: Vec<WalletBlocks>,
}

/// A cut for people to read, and the same under a signature.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SealedCut {
    /// What it states.
    #[serde(flatten)]
    pub cut: Cut,
    /// A JWS of that.
    pub seal: String,
}

/// A digest of the records that an audit must still see after a cut. The chain no longer covers them, so the cut does.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct KeptRecords(B256);

impl KeptRecords {
    /// Their kinds.
    pub const KINDS: [&str; 3] = ["alert", "explanation", "loss"];

    /// Adds the line of the next one.
    #[must_use]
    pub fn with(self, line: &str) -> Self {
        Self(B256::new(Sha256::new_with_prefix(self.0).chain_update(line).finalize().into()))
    }
}

impl Cut {
    /// Signs it.
    pub fn seal(self, key: &ReceiptKey) -> SealedCut {
        SealedCut { seal: key.sign_seal(Seal::Cut, &self), cut: self }
    }
}
