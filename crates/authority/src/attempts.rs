//! What the gateways have said of their attempts at one purchase. Nothing here does I/O.

use alloy_primitives::{B128, B256};
use bursar_receipt::{Outcome, Report, Sender};
use serde::{Deserialize, Serialize};

const REASON_CHARS: usize = 500;

/// It only grows more certain that the payment left, so reports can arrive in any order, any number of times.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Attempts {
    pub count: u32,
    /// When silence from the latest attempt comes to mean "undelivered".
    pub deadline: u64,
    pub latest: Option<Outcome>,
    pub earlier: Outcome,
    pub reason: Option<String>,
    pub claimed_transaction: Option<B256>,
    /// Whether the evidence has its signature.
    pub is_signed: bool,
    /// The call behind the latest attempt. Version 1 of the ledger does not have it.
    #[serde(default)]
    pub call: Option<Arrival>,
    /// When the call arrived that first could have sent the payment.
    #[serde(default)]
    pub began_ms: u64,
    /// When a result was first reported as possibly unread.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unread_at: Option<u64>,
    /// Whether the agent has been told that it paid and that there is no result.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_told: bool,
}

/// Where and when an agent's call arrived, by the authority's clock.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Arrival {
    pub gateway: B128,
    pub at_ms: u64,
    pub gives_up_silently: bool,
}

impl Arrival {
    pub fn new(Sender { gateway, waited_ms, gives_up_silently }: Sender, now_ms: u64) -> Self {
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
            unread_at: None,
            is_told: false,
        }
    }

    /// Starts another attempt.
    pub fn add(&mut self, call: Arrival, deadline: u64) {
        self.earlier = self.outcome();
        if self.earlier == Outcome::NeverSent {
            self.began_ms = call.at_ms;
        }
        (self.count, self.latest, self.deadline, self.call) =
            (self.count.saturating_add(1), None, deadline, Some(call));
    }

    /// The furthest that any attempt got. One that has not reported may have sent the payment.
    pub fn outcome(&self) -> Outcome {
        self.earlier.max(self.latest.unwrap_or(Outcome::Unknown))
    }

    /// The [outcome](Self::outcome), or `None` while the only attempt has not reported.
    pub fn reported(&self) -> Option<Outcome> {
        (self.latest.is_some() || self.count > 1).then(|| self.outcome())
    }

    /// Says whether the report may be news. Of an attempt before the latest, too little is kept to rule that out.
    pub fn hear(&mut self, report: &Report, now: u64) -> bool {
        if report.attempt > self.count {
            return false;
        }
        self.is_told |= report.is_told;
        let before = self.clone();
        if report.attempt == self.count {
            self.latest = self.latest.max(Some(report.outcome));
        } else {
            self.earlier = self.earlier.max(report.outcome);
        }
        if report.outcome == Outcome::Unread {
            self.unread_at.get_or_insert(now);
        }
        // An attempt that sent nothing heard nothing from the vendor, whose reason is the one worth keeping.
        let may_explain = report.outcome > Outcome::NeverSent || self.outcome() == Outcome::NeverSent;
        if let Some(reason) = report.reason.as_ref().filter(|_| may_explain) {
            self.reason = Some(brief(reason));
        }
        self.claimed_transaction = report.transaction.or(self.claimed_transaction);
        (report.attempt < self.count && !report.is_told) || *self != before
    }
}

/// As much of a gateway's reason as is kept.
pub fn brief(reason: &str) -> String {
    reason.chars().take(REASON_CHARS).collect()
}
