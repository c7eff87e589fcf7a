//! The cut: the authority's signed word that the start of the chain is past retention, and where that start ends.

use bursar_receipt::{ReceiptKey, Seal};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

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

impl Cut {
    /// Signs it.
    pub fn seal(self, key: &ReceiptKey) -> SealedCut {
        SealedCut { seal: key.sign_seal(Seal::Cut, &self), cut: self }
    }
}
