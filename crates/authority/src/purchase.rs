//! A purchase, the attempts at it, and when a retry may join it. Nothing here does I/O.

use alloy_primitives::B256;
use bursar_receipt::{Action, Earlier, JOIN_WINDOW_SECONDS, Outcome, Payment, Principal, ReceiptId, Report, Request};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::{ask::Ask, ledger::totals::Sums};

const REASON_CHARS: usize = 500;

/// Where a payment stands. Only the chain moves one on from `Held`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display, strum::EnumString)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum State {
    /// Reserved, and perhaps signed and spendable. It counts against its budgets.
    Held,
    /// The chain shows the transfer. It counts against its budgets.
    Settled,
    /// The chain shows that the transfer can never happen.
    Released,
    /// It was refused, and nothing was reserved.
    Denied,
}

/// One permitted action, and all that a retry needs to repeat it.
#[derive(Clone)]
pub struct Purchase {
    pub id: ReceiptId,
    pub state: State,
    pub reserved_at: u64,
    pub target: String,
    pub action: Action,
    /// An [`Echo`](bursar_receipt::Echo). It stays text, since only a retry reads it.
    pub echo_json: String,
    pub policy_version: String,
    pub ceiling_units: u128,
    pub retry: RetryKey,
    pub attempts: Attempts,
    /// The transaction that the chain shows, once settled.
    pub transaction: Option<B256>,
}

/// What a purchase and its retries have in common. It covers the principal, so no agent can reach another's purchase.
#[derive(Clone, Copy)]
pub struct RetryKey {
    pub digest: B256,
    /// Whether the digest is of an idempotency key, rather than of the call.
    pub is_explicit: bool,
}

/// What the gateways have said of their attempts. It only grows more certain that the payment left, so reports can
/// arrive in any order, any number of times.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Attempts {
    pub count: u32,
    /// When silence from the latest attempt comes to mean "undelivered".
    deadline: u64,
    latest: Option<Outcome>,
    earlier: Outcome,
    pub reason: Option<String>,
    claimed_transaction: Option<B256>,
    /// Whether the evidence has its signature.
    pub is_signed: bool,
}

impl State {
    /// What a payment worth `micros` adds to each of its budgets while it is in this state.
    pub(crate) fn counts(self, micros: u64) -> Sums {
        let micros = i64::try_from(micros).unwrap_or(i64::MAX);
        match self {
            Self::Held => Sums { held: micros, settled: 0 },
            Self::Settled => Sums { held: 0, settled: micros },
            Self::Released | Self::Denied => Sums::default(),
        }
    }
}

impl Purchase {
    /// The purchase that a permitted call begins.
    pub fn first(ask: &Ask, ceiling_units: u128) -> Self {
        Self {
            id: ask.id,
            state: State::Held,
            reserved_at: ask.now,
            target: ask.target.clone(),
            action: ask.action.clone(),
            echo_json: ask.echo_json.clone(),
            policy_version: ask.policy_version.clone(),
            ceiling_units,
            retry: ask.retry,
            attempts: Attempts::first(ask.deadline),
            transaction: None,
        }
    }

    /// Whether its payment may have left, and the chain has not ruled the transfer out.
    pub fn may_have_paid(&self) -> bool {
        self.state != State::Released && self.attempts.outcome() > Outcome::NeverSent
    }

    /// Whether a call with the same [`RetryKey`] is a retry of this purchase.
    pub fn is_joined_by(&self, ask: &Ask) -> bool {
        if self.state == State::Released || self.joinable_at(ask.now).is_none_or(|from| ask.now < from) {
            return false;
        }
        if self.attempts.outcome() > Outcome::NeverSent {
            return true;
        }
        // Nothing has left, so nothing can be paid twice, and today's policy and the vendor's latest offer may decide.
        let payment = &self.action.payment;
        let is_same_offer = *payment == Payment { valid_before: payment.valid_before, ..ask.action.payment.clone() };
        if is_same_offer { ask.verdict.is_ok() } else { self.retry.is_explicit }
    }

    /// From when a retry must be compared with this purchase, or `None` if it no longer need be. An idempotency key
    /// stays bound to its call even once the purchase is over.
    pub fn joinable_at(&self, now: u64) -> Option<u64> {
        if self.retry.is_explicit {
            return Some(0);
        }
        let (age, outcome) = (now.saturating_sub(self.reserved_at), self.attempts.outcome());
        // A payment that never left is worth reusing only while a vendor would still take it.
        let is_stale =
            outcome == Outcome::NeverSent && now >= self.reserved_at.midpoint(self.action.payment.valid_before);
        if self.state == State::Released || age >= JOIN_WINDOW_SECONDS || outcome == Outcome::Delivered || is_stale {
            return None;
        }
        Some(if self.attempts.latest.is_some() { 0 } else { self.attempts.deadline })
    }

    /// Starts another attempt, and says what is known of those before. Until it ends, no stock call can join.
    pub fn join(&mut self, deadline: u64) -> Earlier {
        let attempts = &mut self.attempts;
        attempts.earlier = attempts.outcome();
        (attempts.count, attempts.latest, attempts.deadline) = (attempts.count.saturating_add(1), None, deadline);
        Earlier {
            outcome: attempts.earlier,
            settled: self.state == State::Settled,
            transaction: self.transaction.or(attempts.claimed_transaction),
            reason: attempts.reason.clone(),
        }
    }
}

impl RetryKey {
    pub fn new(principal: &Principal, request: &Request, idempotency_key: Option<&str>) -> Self {
        let identity = match idempotency_key {
            Some(key) => serde_json::to_vec(&(principal, key)),
            None => serde_json::to_vec(&(principal, request)),
        };
        let digest = Sha256::digest(identity.expect("strings serialise"));
        Self { digest: B256::new(digest.into()), is_explicit: idempotency_key.is_some() }
    }
}

impl Attempts {
    pub fn first(deadline: u64) -> Self {
        Self {
            count: 1,
            deadline,
            latest: None,
            earlier: Outcome::NeverSent,
            reason: None,
            claimed_transaction: None,
            is_signed: false,
        }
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
    pub fn hear(&mut self, report: &Report) -> bool {
        if report.attempt > self.count {
            return false;
        }
        let before = self.clone();
        if report.attempt == self.count {
            self.latest = self.latest.max(Some(report.outcome));
        } else {
            self.earlier = self.earlier.max(report.outcome);
        }
        // An attempt that sent nothing heard nothing from the vendor, whose reason is the one worth keeping.
        let may_explain = report.outcome > Outcome::NeverSent || self.outcome() == Outcome::NeverSent;
        if let Some(reason) = report.reason.as_ref().filter(|_| may_explain) {
            self.reason = Some(brief(reason));
        }
        self.claimed_transaction = report.transaction.or(self.claimed_transaction);
        report.attempt < self.count || *self != before
    }
}

/// As much of a gateway's reason as is kept.
pub fn brief(reason: &str) -> String {
    reason.chars().take(REASON_CHARS).collect()
}
