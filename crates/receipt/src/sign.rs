//! What the gateway asks of the signer.

use std::fmt;

use alloy_primitives::{Address, B256, FixedBytes};
use async_trait::async_trait;
use bursar_money::Network;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::{ReceiptId, Refusal, text::decimal};

/// The signer, in this process or across the network.
#[async_trait]
pub trait Sign: Send + Sync {
    /// The wallet that the signer pays from. It fails while the signer cannot sign, so it is also the health probe.
    async fn payer(&self) -> Result<Payer, Refusal>;

    /// Whether the signer's limits would allow a new payment now. It records nothing, and fails as `payer` does.
    async fn assess(&self, payment: PlannedPayment) -> Result<Assessment, Refusal>;

    /// Signs the grant's action. Asked again under the same receipt id, even once the payment has expired, it gives
    /// the same signature and counts the payment once.
    async fn sign(&self, request: SignRequest) -> Result<Signature, Refusal>;
}

/// The signer's wallet.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Payer {
    /// Its address, the same on every network.
    pub address: Address,
}

/// A payment that the authority has not yet been asked for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct PlannedPayment {
    /// The chain.
    pub network: Network,
    /// The token's contract.
    pub asset: Address,
    /// The payee.
    pub pay_to: Address,
    /// In the token's smallest units.
    #[serde(with = "decimal")]
    pub amount: u128,
    /// How long it would stay spendable.
    pub validity_seconds: u64,
}

/// What the signer says of a [`PlannedPayment`]. It is no promise to sign.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Assessment {
    /// The signer's wallet.
    pub payer: Address,
    /// Why the signer would refuse.
    pub objection: Option<Refusal>,
    /// The newest purchase in its record. A ledger that lacks it is behind.
    pub last_signed: Option<ReceiptId>,
}

/// A request to sign. It has no field for a hash or for raw bytes, so a caller can get only a grant's payment signed.
#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SignRequest {
    /// A [`Grant`](crate::Grant), as the authority signed it.
    pub grant: String,
}

/// A signature: `r`, `s`, `v`. Whoever holds it can move the money, so `Debug` hides it.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Signature(pub FixedBytes<65>);

impl Signature {
    /// SHA-256 of its 65 bytes: it identifies the signature, and cannot be used to move money.
    pub fn digest(&self) -> B256 {
        B256::new(Sha256::digest(self.0).into())
    }
}

impl fmt::Debug for Signature {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Signature(..)")
    }
}
