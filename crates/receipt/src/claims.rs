//! Receipts and grants: what they claim, and what makes one acceptable.

use std::ops::Deref;

use alloy_primitives::B256;
use serde::{Deserialize, Serialize};

use crate::invalid::{Invalid, require};
use crate::text::decimal;
use crate::{Action, Attribution, ReceiptId, ReceiptKey, ReceiptKeys, VERSION};

/// The issuer of receipts and grants. It is the same in every deployment; only the keys differ.
pub const ISSUER: &str = "bursar-authority";
/// The audience of a receipt.
pub const GATEWAY_AUDIENCE: &str = "bursar-gateway";
/// The audience of a grant.
pub const SIGNER_AUDIENCE: &str = "bursar-signer";

const RECEIPT_TYP: &str = "bursar-receipt+jws";
const GRANT_TYP: &str = "bursar-grant+jws";

/// The authority's decision on one action. It never carries the action: whoever relies on it must derive that.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Receipt {
    /// Always [`VERSION`].
    pub v: u32,
    /// The same for every attempt at one purchase.
    pub receipt_id: ReceiptId,
    /// Whether the action may go ahead.
    pub decision: Decision,
    /// The action's [digest](Action::digest).
    pub canonical_digest: B256,
    /// A digest of the policy that decided.
    pub policy_version: String,
    /// The reservation in the authority's ledger; null for a denial.
    pub reservation_ref: Option<String>,
    /// On a permit, the [digest](crate::PaymentId::digest) of the only payment id that the payment may carry.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub payment_id_digest: Option<B256>,
    /// Always [`ISSUER`].
    pub issuer: String,
    /// Always [`GATEWAY_AUDIENCE`].
    pub audience: String,
    /// Unix seconds.
    pub issued_at: u64,
    /// Unix seconds, exclusive.
    pub expires_at: u64,
}

/// What a receipt says of its action.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Decision {
    /// Budget is reserved for it.
    Permit,
    /// It must not be paid for.
    Deny,
}

/// The authority's request that the signer sign one permitted action.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Grant {
    /// Always [`VERSION`].
    pub v: u32,
    /// The receipt that permitted the action.
    pub receipt_id: ReceiptId,
    /// The action's [digest](Action::digest), as the authority computed it.
    pub canonical_digest: B256,
    /// What to pay, and for what.
    pub action: Action,
    /// The gate's ceiling, in units of the action's asset. It can lower the signer's limits, never raise them.
    #[serde(with = "decimal")]
    pub ceiling_units: u128,
    /// For the signer's record.
    #[serde(default)]
    pub attribution: Attribution,
    /// Always [`ISSUER`].
    pub issuer: String,
    /// Always [`SIGNER_AUDIENCE`].
    pub audience: String,
    /// Unix seconds.
    pub issued_at: u64,
    /// Unix seconds, exclusive.
    pub expires_at: u64,
}

/// A [`Receipt`] or [`Grant`] that has passed every check. Only [`ReceiptKeys`] can make one.
#[derive(Clone, Debug)]
pub struct Verified<T>(T);

impl ReceiptKey {
    /// The receipt as a compact JWS.
    pub fn sign_receipt(&self, receipt: &Receipt) -> String {
        self.sign_jws(RECEIPT_TYP, receipt)
    }

    /// The grant as a compact JWS.
    pub fn sign_grant(&self, grant: &Grant) -> String {
        self.sign_jws(GRANT_TYP, grant)
    }
}

impl ReceiptKeys {
    /// Accepts a receipt that permits its action at `now`, in Unix seconds. The caller compares the digest.
    pub fn verify_receipt(&self, jws: &str, now: u64) -> Result<Verified<Receipt>, Invalid> {
        let receipt = self.read_receipt(jws)?;
        require(now < receipt.expires_at, Invalid::Expired)?;
        require(receipt.decision == Decision::Permit, Invalid::Denial)?;
        Ok(Verified(receipt))
    }

    /// Reads a genuine receipt of any age and either decision. It is for audits: never use it to allow a payment.
    pub fn read_receipt(&self, jws: &str) -> Result<Receipt, Invalid> {
        let receipt: Receipt = self.verify_jws(RECEIPT_TYP, jws)?;
        require(receipt.v == VERSION, Invalid::Malformed)?;
        require(receipt.issuer == ISSUER, Invalid::WrongIssuer)?;
        require(receipt.audience == GATEWAY_AUDIENCE, Invalid::WrongAudience)?;
        Ok(receipt)
    }

    /// Accepts a grant that is current at `now`, in Unix seconds, and whose digest is that of its action.
    pub fn verify_grant(&self, jws: &str, now: u64) -> Result<Verified<Grant>, Invalid> {
        let grant: Grant = self.verify_jws(GRANT_TYP, jws)?;
        require(grant.v == VERSION && grant.action.v == VERSION, Invalid::Malformed)?;
        require(grant.issuer == ISSUER, Invalid::WrongIssuer)?;
        require(grant.audience == SIGNER_AUDIENCE, Invalid::WrongAudience)?;
        require(now < grant.expires_at, Invalid::Expired)?;
        require(grant.action.digest() == grant.canonical_digest, Invalid::WrongDigest)?;
        Ok(Verified(grant))
    }
}

impl Verified<Receipt> {
    /// The only nonce that a payment under this receipt may carry.
    pub fn nonce(&self) -> B256 {
        self.receipt_id.nonce(self.canonical_digest)
    }
}

impl Verified<Grant> {
    /// The nonce to sign.
    pub fn nonce(&self) -> B256 {
        self.receipt_id.nonce(self.canonical_digest)
    }
}

impl<T> Deref for Verified<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}
