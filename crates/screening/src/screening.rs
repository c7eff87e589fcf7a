//! What one instance remembers of its payers.

use bursar_config::Rate;
use bursar_host::{Holder, RateLimiter, Tasks};
use bursar_money::Address;
use parking_lot::Mutex;

use crate::failures::{Failures, Key};
use crate::rounds::Rounds;

/// The payers' standing and their recent failures. The rate is passed to each call, so it outlives a reload.
pub struct Screening {
    pub(crate) failures: Mutex<Failures>,
    /// Paces those whose failures have used up the rate.
    pub(crate) pace: RateLimiter,
    /// The authorizations and payers that have been counted lately.
    pub(crate) counted: RateLimiter,
    pub(crate) rounds: Rounds,
}

impl Screening {
    /// The shared reads of the chain run among `tasks`.
    pub fn new(tasks: Tasks) -> Self {
        Self {
            failures: Mutex::default(),
            pace: RateLimiter::default(),
            counted: RateLimiter::default(),
            rounds: Rounds::new(tasks),
        }
    }

    /// Whether this instance remembers a payment of theirs. If not, the role's database may.
    pub fn has_paid(&self, payer: Address) -> bool {
        self.failures.lock().record(payer).has_paid
    }

    /// Whether they have paid, and have not failed many times since.
    pub fn is_known(&self, payer: Address) -> bool {
        self.failures.lock().record(payer).is_known()
    }

    /// The role's database shows a payment of theirs.
    pub fn note_paid_before(&self, payer: Address) {
        self.failures.lock().record_mut(payer).has_paid = true;
    }

    /// A payment of theirs has just been made. It makes up for some of their failures.
    pub fn note_paid(&self, payer: Address, rate: Rate) {
        let mut failures = self.failures.lock();
        let record = failures.record_mut(payer);
        (record.has_paid, record.failures_in_a_row) = (true, 0);
        failures.count_mut(Key::Payments(payer)).credit_payment(rate);
    }

    /// Whether a payment of theirs must now wait for a shared read.
    pub fn must_wait(&self, payer: Address, rate: Rate) -> bool {
        let failures = self.failures.lock();
        failures.must_read_funds(payer, rate) || failures.is_used_up(failures.copies_of(payer), rate)
    }

    /// Whose share of the slots a proven payer's new payment counts against.
    pub fn holder(&self, payer: Address) -> Holder {
        if self.is_known(payer) { Self::own_share(payer) } else { Self::unknown_payers() }
    }

    /// The share of one payer.
    pub fn own_share(payer: Address) -> Holder {
        Holder::Caller(format!("{payer:x}"))
    }

    /// The one share of all payers who are unknown or unproven.
    pub fn unknown_payers() -> Holder {
        Holder::Caller("unknown payers".into())
    }
}
