//! The `limits:` block of a gateway or a paywall.

use std::num::NonZeroU32;
use std::time::Duration;

use bursar_config::{ByteSize, Rate, Span};
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, de::Error};

/// Bounds on what a caller or an upstream can make a role hold or wait for.
#[derive(Debug, Clone, Copy, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct Limits {
    /// The largest request body.
    pub request_body: ByteSize,
    /// The largest result that is held in memory. One that is only relayed may be any size.
    pub held_result: ByteSize,
    /// The largest paid answer of an API behind a paywall. Past `heldResult` it goes to the store as it arrives.
    pub api_answer: ByteSize,
    /// How deep a request's JSON may nest.
    #[serde(deserialize_with = "depth")]
    pub json_depth: u8,
    /// The largest payment header.
    pub payment_header: ByteSize,
    /// How long a paid result is kept for a retry.
    pub stored_results: Span,
    /// How much a paywall's stored results may take in all. Near that, new sales are refused.
    pub stored_bytes: ByteSize,
    /// How many paid calls may be under way at once.
    pub in_flight: NonZeroU32,
    /// How often payments may fail at a paywall: for each payer, and for all unknown payers together.
    pub failed_payments: Rate,
    /// How many calls a gateway may have open at its vendors, and apart from those how many relayed requests.
    pub open_requests: NonZeroU32,
    /// How many refusals one agent gets in full. Past that, what would be refused is `RATE_LIMITED`.
    pub refusals: Rate,
    /// How long a request's body may take to arrive.
    pub request_timeout: Span,
    /// How long an upstream may stay silent while its answer is awaited.
    pub upstream_idle: Span,
}

impl Limits {
    /// `heldResult`, in bytes.
    pub fn held_result(&self) -> usize {
        self.held_result.0
    }

    /// `upstreamIdle`.
    pub fn upstream_idle(&self) -> Duration {
        self.upstream_idle.0
    }

    /// `inFlight`.
    pub fn in_flight(&self) -> usize {
        self.in_flight.get() as usize
    }
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            request_body: ByteSize::mib(4),
            held_result: ByteSize::mib(16),
            api_answer: ByteSize::mib(256),
            json_depth: 64,
            payment_header: ByteSize::kib(16),
            stored_results: Span::from_secs(24 * 3600),
            stored_bytes: ByteSize::mib(64 << 10),
            in_flight: const { NonZeroU32::new(1024).unwrap() },
            failed_payments: Rate::new(60, 60),
            open_requests: const { NonZeroU32::new(8192).unwrap() },
            refusals: Rate::new(1000, 60),
            request_timeout: Span::from_secs(30),
            upstream_idle: Span::from_secs(3600),
        }
    }
}

/// The JSON library stops at 128 levels, whatever is configured.
fn depth<'de, D: Deserializer<'de>>(from: D) -> Result<u8, D::Error> {
    let depth = u8::deserialize(from).ok().filter(|depth| (1..=120).contains(depth));
    depth.ok_or_else(|| D::Error::custom("expected a whole number from 1 to 120"))
}
