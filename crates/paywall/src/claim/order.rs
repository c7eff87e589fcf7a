//! The part of a claim that never changes: which payment, for which call.

use std::time::Duration;

use alloy_primitives::U256;
use bursar_chain::{Hold, Since};
use bursar_money::Value;
use bursar_scheme::Obligation;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A SHA-256 hash.
pub type Digest = [u8; 32];

#[derive(Clone, Debug)]
pub struct Order {
    pub obligation: Obligation,
    /// What the obligation's `max_units` are worth.
    pub max_value: Value,
    pub fingerprint: Fingerprint,
    pub tool: String,
    pub flow: Flow,
    pub claimed_at_ms: i64,
}

/// What a request must repeat to be a retry.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fingerprint {
    /// The call's digest.
    pub call: Digest,
    /// The authenticated principal, as `issuer#subject`.
    pub caller: Option<String>,
    /// A hash of the payer and the `payment-identifier` id.
    pub payment_id: Option<Digest>,
    /// A hash of the challenge's secret. A payment with an id has none here, since the id is its proof.
    pub secret: Option<Digest>,
    /// A hash of the authorization and its signature. If it is equal, the signature need not be checked again.
    pub payment_hash: Digest,
    /// Hashes of the names by which any instance can tell that this request was cancelled. A retry need not repeat them.
    pub client: Option<Digest>,
    pub request: Option<Digest>,
}

/// When a payment is settled.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Flow {
    /// Before the tool runs.
    First,
    /// After the tool has succeeded.
    #[default]
    Last,
}

impl Order {
    /// What `units` of the token are worth, rounded up. It needs no asset table, which may no longer have the token.
    pub fn value_of(&self, units: u128) -> Value {
        let scaled = U256::from(self.max_value.micros) * U256::from(units);
        let micros = scaled.div_ceil(U256::from(self.obligation.max_units.max(1))).saturating_to();
        Value { micros, ..self.max_value }
    }

    /// How long its payment had left when it was claimed.
    pub fn lifetime(&self) -> Duration {
        Duration::from_secs(self.obligation.valid_before.saturating_sub(self.claimed_at_ms.unsigned_abs() / 1000))
    }

    /// The transfer to look for on chain.
    pub fn hold(&self) -> Hold {
        Hold { obligation: self.obligation, since: Since::Time(self.claimed_at_ms.unsigned_abs() / 1000) }
    }
}

impl Fingerprint {
    /// Whether the request has an id or a secret, which neither the chain nor a facilitator shows.
    pub fn has_proof(&self) -> bool {
        self.payment_id.is_some() || self.secret.is_some()
    }
}
