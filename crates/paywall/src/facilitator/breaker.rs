//! A circuit breaker for each network, which stops sales while the facilitator will not settle. It does no I/O.
//!
//! ```text
//! closed ─▶ open       three payments in a row were refused
//! open ─▶ closed       probes showed the fault, and one now passes
//! open ─▶ on trial     probes cannot tell, and a pause has passed
//! on trial ─▶ open     a payment was refused; the pause doubles
//! on trial ─▶ closed   nothing was refused for a long time; the next refusal opens it again
//! any ─▶ closed        a payment was settled
//! ```

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use bursar_chain::B256;
use bursar_money::Network;

const REFUSALS_TO_OPEN: usize = 3;
/// The time between probes is an eighth of the time that sales have been stopped, within these bounds.
const SHORTEST_PROBE_GAP_MS: u64 = 15_000;
const LONGEST_PROBE_GAP_MS: u64 = 300_000;
/// The pause before a trial, which may cost one run of a tool.
const FIRST_PAUSE_MS: u64 = 30_000;
const LONGEST_PAUSE_MS: u64 = 600_000;
/// A trial in which nothing is refused for this long has passed, even if nobody has bought anything.
const TRIAL_MS: u64 = 600_000;
/// Passing faults of `/verify` count no more often than this, so that a moment's outage under load opens nothing.
const VERIFY_FAULT_EVERY_MS: u64 = 2_000;

pub type Breakers = BTreeMap<Network, Breaker>;

/// The default is closed.
#[derive(Default)]
pub struct Breaker {
    state: State,
    /// The nonces of the payments that were refused since one was last settled.
    refused: BTreeMap<B256, Step>,
    verify_fault_ms: Option<i64>,
    /// The facilitator's last answer, for the operator.
    detail: String,
}

#[derive(Default)]
enum State {
    #[default]
    Closed,
    Open {
        since_ms: i64,
        pause_ms: u64,
        probed_ms: Option<i64>,
        /// Whether probes show the fault, so that one which passes proves it mended. `None` before the first.
        probes_show_fault: Option<bool>,
    },
    OnTrial {
        since_ms: i64,
        pause_ms: u64,
        sale: Weak<()>,
    },
}

/// Where a breaker stands.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Position {
    Closed,
    Open,
    /// One sale at a time is let through.
    OnTrial,
}

/// The request that a facilitator refused.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Step {
    Verify,
    Settle,
}

/// What came of a probe, with the facilitator's answer.
pub enum Probe {
    /// Only the probe's empty wallet was objected to. A fault that comes after that check would not show.
    Passed,
    /// No payment of this seller's would be settled.
    Refused(String),
    /// The facilitator is down, or that is how it answers an empty wallet.
    Failed(String),
}

/// Keeps other sales out of a trial, until it is dropped.
#[derive(Default)]
pub struct TrialSale {
    _alive: Arc<()>,
}

impl Breaker {
    pub fn position(&self) -> Position {
        match self.state {
            State::Closed => Position::Closed,
            State::Open { .. } => Position::Open,
            State::OnTrial { .. } => Position::OnTrial,
        }
    }

    pub fn detail(&self) -> &str {
        &self.detail
    }

    /// `None` if no sale may begin now.
    pub fn admit(&mut self) -> Option<TrialSale> {
        match &mut self.state {
            State::Closed => Some(TrialSale::default()),
            State::OnTrial { sale, .. } if sale.strong_count() == 0 => {
                let alive = Arc::new(());
                *sale = Arc::downgrade(&alive);
                Some(TrialSale { _alive: alive })
            }
            State::OnTrial { .. } | State::Open { .. } => None,
        }
    }

    /// Whether a passing fault of `/verify` may count now. If so, the next one must wait.
    pub fn take_verify_fault(&mut self, now_ms: i64) -> bool {
        let is_due = self.verify_fault_ms.is_none_or(|ms| now_ms.abs_diff(ms) >= VERIFY_FAULT_EVERY_MS);
        if is_due {
            self.verify_fault_ms = Some(now_ms);
        }
        is_due
    }

    /// A payment was refused through no fault of its payer's.
    pub fn note_refused(&mut self, nonce: B256, step: Step, detail: &str, now_ms: i64) {
        let open = |pause_ms| State::Open { since_ms: now_ms, pause_ms, probed_ms: None, probes_show_fault: None };
        match self.state {
            State::Closed => {
                self.refused.insert(nonce, step);
                if self.refused.len() >= REFUSALS_TO_OPEN {
                    self.state = open(FIRST_PAUSE_MS);
                }
            }
            State::OnTrial { pause_ms, .. } => self.state = open((pause_ms * 2).min(LONGEST_PAUSE_MS)),
            State::Open { .. } => return,
        }
        self.detail = detail.into();
    }

    pub fn note_verified(&mut self) {
        self.refused.retain(|_, step| *step != Step::Verify);
    }

    pub fn close(&mut self) {
        *self = Self::default();
    }

    /// Ends a trial that has lasted, and says whether a probe is due.
    pub fn tick(&mut self, now_ms: i64) -> bool {
        match self.state {
            State::Open { since_ms, probed_ms, .. } => {
                let gap_ms = (now_ms.abs_diff(since_ms) / 8).clamp(SHORTEST_PROBE_GAP_MS, LONGEST_PROBE_GAP_MS);
                return probed_ms.is_none_or(|ms| now_ms.abs_diff(ms) >= gap_ms);
            }
            // Nothing has been settled, so the refusals still count.
            State::OnTrial { since_ms, .. } if now_ms.abs_diff(since_ms) >= TRIAL_MS => self.state = State::Closed,
            State::OnTrial { .. } | State::Closed => {}
        }
        false
    }

    /// Makes a probe due at once.
    pub fn probe_soon(&mut self) {
        if let State::Open { probed_ms, .. } = &mut self.state {
            *probed_ms = None;
        }
    }

    pub fn note_probe(&mut self, probe: Probe, now_ms: i64) {
        let State::Open { since_ms, pause_ms, probes_show_fault, .. } = self.state else { return };
        let open = |probes_show_fault| State::Open { since_ms, pause_ms, probed_ms: Some(now_ms), probes_show_fault };
        let open_ms = now_ms.abs_diff(since_ms);
        let trial = State::OnTrial { since_ms: now_ms, pause_ms, sale: Weak::new() };
        match probe {
            Probe::Passed if probes_show_fault == Some(true) => self.close(),
            Probe::Passed if open_ms >= pause_ms => self.state = trial,
            Probe::Passed => self.state = open(Some(false)),
            // A facilitator that always fails on an empty wallet must not keep the breaker open for good.
            Probe::Failed(_) if open_ms >= LONGEST_PAUSE_MS => self.state = trial,
            // A failure that follows a pass is another fault than the one that stopped sales.
            Probe::Failed(detail) => (self.state, self.detail) = (open(probes_show_fault.or(Some(true))), detail),
            Probe::Refused(detail) => (self.state, self.detail) = (open(Some(true)), detail),
        }
    }
}
