//! What the gateways have reported of their attempts at one purchase. Nothing here does I/O.

use alloy_primitives::{B128, B256};
use bursar_receipt::{CallOrigin, Outcome, Report, Told};
use serde::{Deserialize, Serialize};

use crate::lengths::REASON_CHARS;

/// How many attempts at one purchase get records of their own. A retry costs its agent nothing, so it could otherwise
/// fill the ledger.
pub const MAX_RECORDED_ATTEMPTS: u32 = 100;
/// How many unreported attempts are tracked. Any further one is assumed to have sent the payment.
const MAX_UNREPORTED: usize = 16;

/// An attempt's outcome only ever advances, so reports can arrive in any order, any number of times.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Attempts {
    pub count: u32,
    /// If the latest attempt has not reported by this second, it counts as undelivered.
    pub deadline: u64,
    pub latest: Option<Outcome>,
    /// The furthest outcome that any earlier attempt has reported.
    pub earlier: Outcome,
    pub reason: Option<String>,
    pub claimed_transaction: Option<B256>,
    /// Whether the evidence already records the payment's signature.
    pub is_signed: bool,
    /// The call behind the latest attempt. Version 1 of the ledger does not have it.
    #[serde(default)]
    pub call: Option<Arrival>,
    /// The arrival of the first call that could have sent the payment.
    #[serde(default)]
    pub began_ms: u64,
    /// The arrival of the newest call. Another call may have got its terms after that one did.
    #[serde(default)]
    pub newest_ms: u64,
    /// The attempts before the latest that have not reported. Each may have sent the payment.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unreported: Vec<u32>,
    /// When a result was first reported as possibly unread.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unread_at: Option<u64>,
    /// For how long such a result is kept for an identical call, if that is longer than usual.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unread_seconds: Option<u64>,
    /// Whether the agent has been told that it paid and that there is no result.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_told: bool,
    /// When the agent was first told that, in an answer so late that it may not have been read.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub slowly_told_at: Option<u64>,
    /// Whether the first attempt's reports were lost with the ledger.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_lost: bool,
    /// Whether the agent has had an answer, and every answer was an error.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_only_errors: bool,
}

/// Where and when an agent's call arrived, by the authority's clock.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Arrival {
    pub gateway: B128,
    pub at_ms: u64,
    pub gives_up_silently: bool,
}

impl Arrival {
    pub fn new(CallOrigin { gateway, waited_ms, gives_up_silently, .. }: CallOrigin, now_ms: u64) -> Self {
        Self { gateway, at_ms: now_ms.saturating_sub(waited_ms), gives_up_silently }
    }
}

impl Attempts {
    pub fn first(call: Option<Arrival>, deadline: u64) -> Self {
        Self {
            count: 1,
            deadline,
            latest: None,
            earlier: Outcome::NeverSent,
            reason: None,
            claimed_transaction: None,
            is_signed: false,
            call,
            began_ms: call.map_or(0, |call| call.at_ms),
            newest_ms: call.map_or(0, |call| call.at_ms),
            unreported: Vec::new(),
            unread_at: None,
            unread_seconds: None,
            is_told: false,
            slowly_told_at: None,
            is_lost: false,
            has_only_errors: false,
        }
    }

    /// Starts another attempt.
    pub fn add(&mut self, call: Arrival, deadline: u64) {
        match self.latest {
            None if self.unreported.len() < MAX_UNREPORTED => self.unreported.push(self.count),
            latest => self.earlier = self.earlier.max(latest.unwrap_or(Outcome::Unknown)),
        }
        if self.before_latest() == Outcome::NeverSent {
            self.began_ms = call.at_ms;
        }
        (self.count, self.latest, self.deadline, self.call) =
            (self.count.saturating_add(1), None, deadline, Some(call));
        self.newest_ms = self.newest_ms.max(call.at_ms);
    }

    /// The furthest that any attempt got. One that has not reported may have sent the payment.
    pub fn outcome(&self) -> Outcome {
        self.before_latest().max(self.latest.unwrap_or(Outcome::Unknown))
    }

    /// The furthest that any attempt before the latest got.
    pub fn before_latest(&self) -> Outcome {
        if self.unreported.is_empty() { self.earlier } else { self.earlier.max(Outcome::Unknown) }
    }

    /// The furthest outcome of those that are known.
    pub fn furthest_reported(&self) -> Outcome {
        self.earlier.max(self.latest.unwrap_or(Outcome::NeverSent))
    }

    /// The [outcome](Self::outcome), or `None` while the only attempt has not reported.
    pub fn reported(&self) -> Option<Outcome> {
        (self.latest.is_some() || self.count > 1).then(|| self.outcome())
    }

    /// Applies a report, and says whether it may be new. Too little is kept of earlier attempts to tell a repeat.
    pub fn apply_report(&mut self, report: &Report, now: u64) -> bool {
        if report.attempt > self.count {
            return false;
        }
        match report.told {
            Some(Told::Promptly) => self.is_told = true,
            Some(Told::Slowly) => _ = self.slowly_told_at.get_or_insert(now),
            None => {}
        }
        let before = self.clone();
        if report.outcome >= Outcome::Unread {
            let had_result = self.furthest_reported() >= Outcome::Unread && !self.has_only_errors;
            self.has_only_errors = report.is_error && !had_result;
        }
        if report.attempt == self.count {
            self.latest = self.latest.max(Some(report.outcome));
        } else {
            self.earlier = self.earlier.max(report.outcome);
            self.unreported.retain(|attempt| *attempt != report.attempt);
        }
        if report.outcome == Outcome::Unread {
            self.unread_at.get_or_insert(now);
        }
        // Keep the vendor's reason: an attempt that never sent the payment must not overwrite it.
        let may_explain = report.outcome > Outcome::NeverSent || self.outcome() == Outcome::NeverSent;
        if let Some(reason) = report.reason.as_ref().filter(|_| may_explain) {
            self.reason = Some(truncate_reason(reason));
        }
        self.claimed_transaction = report.transaction.or(self.claimed_transaction);
        (report.attempt < self.count && report.told.is_none()) || *self != before
    }
}

/// Cuts a gateway's reason to the length that is stored.
pub fn truncate_reason(reason: &str) -> String {
    reason.chars().take(REASON_CHARS).collect()
}
