//! The signatures over evidence. They are checked long after they were made, so none of them expires.

use serde::{Serialize, de::DeserializeOwned};

use crate::{Invalid, ReceiptKey, ReceiptKeys};

/// What a seal is for. Each has a `typ` of its own, so none can pass for another, or for a receipt or grant.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Seal {
    /// Signs the records up to a point.
    Checkpoint,
    /// Declares which records have been deleted as too old.
    Cut,
    /// Opens an export.
    Header,
    /// Closes an export.
    Trailer,
}

impl ReceiptKey {
    /// `claims` as a compact JWS.
    pub fn sign_seal(&self, seal: Seal, claims: &impl Serialize) -> String {
        self.sign_jws(seal.typ(), claims)
    }
}

impl ReceiptKeys {
    /// The claims of a seal that one of these keys signed.
    pub fn verify_seal<T: DeserializeOwned>(&self, seal: Seal, jws: &str) -> Result<T, Invalid> {
        self.verify_jws(seal.typ(), jws)
    }
}

impl Seal {
    fn typ(self) -> &'static str {
        match self {
            Self::Checkpoint => "bursar-checkpoint+jws",
            Self::Cut => "bursar-cut+jws",
            Self::Header => "bursar-export-header+jws",
            Self::Trailer => "bursar-export-trailer+jws",
        }
    }
}
