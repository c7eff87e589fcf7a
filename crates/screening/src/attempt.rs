//! One request's payment: whether it may cost anything, and what it counts as when it ends.

use alloy_primitives::{B256, Bytes};
use bursar_chain::{Chain, Question, TokenAccount, is_erc6492};
use bursar_config::Rate;
use bursar_host::{InFlight, RetryAfter, Slot};
use bursar_money::Address;
use bursar_scheme::Obligation;
use parking_lot::Mutex;

use crate::Screening;
use crate::failures::{Group, Key};

/// A payment that is being tried. If it is dropped before [`Attempt::end`], it counts as nothing.
pub struct Attempt<'a> {
    screening: &'a Screening,
    rate: Rate,
    admissions: Mutex<Vec<Admission>>,
}

/// Why a payment is not tried.
#[derive(Clone, Copy, Debug, thiserror::Error)]
pub enum Denial {
    /// A shared read shows too low a balance.
    #[error("the payer's balance does not cover this payment")]
    Balance,
    /// The same for the allowance.
    #[error("the payer's allowance for Permit2 does not cover this payment")]
    Allowance,
    /// The same for a signature that is not the payer's key's.
    #[error("this signature is neither the payer's key's nor their wallet's")]
    Signature,
    /// The payer's own failures have used up the rate.
    #[error("too many of this payer's payments have failed")]
    Payer(RetryAfter),
    /// Those of the payers that it is counted with have.
    #[error("too many payments of unknown or unproven payers have failed")]
    Group(RetryAfter),
}

/// What to do about a signature that is not the payer's key's.
pub enum SignatureCheck {
    /// Nothing: the payer's wallet has accepted it.
    Accepted,
    /// Ask the chain about it alone, and hold this slot meanwhile.
    AskAlone(Option<Slot>),
}

/// What came of a payment.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Ending {
    /// It was made, or its request was served without it.
    Served,
    /// It brought no money, and the payer may be the cause.
    Failed,
    /// It brought none for another reason. It counts only towards the shared reads, which turn away no good payment.
    Excused,
}

struct Admission {
    key: Key,
    /// Whether it took a turn at the rate, which it gives back unless it fails.
    is_paced: bool,
}

impl<'a> Attempt<'a> {
    /// Nothing is counted until it has been admitted.
    pub fn new(screening: &'a Screening, rate: Rate) -> Self {
        Self { screening, rate, admissions: Mutex::default() }
    }

    /// For a signature that only the chain can check. Anyone can name `payer`, so nothing is counted against them.
    pub async fn admit_signature(
        &self,
        chain: Option<&Chain>,
        payer: Address,
        hash: B256,
        signature: &Bytes,
        in_flight: &InFlight,
    ) -> Result<SignatureCheck, Denial> {
        let group = if self.screening.is_known(payer) { Group::KnownWallets } else { Group::UnknownWallets };
        let is_calm = !self.is_used_up(Key::Group(group));
        let slot = is_calm.then(|| in_flight.admit([Screening::unknown_payers()]).ok()).flatten();
        if slot.is_none() {
            let question = Question::wallet_accepts(payer, hash, signature.clone());
            match self.screening.rounds.ask(chain, group, question, self.rate).await {
                Some(true) => return Ok(SignatureCheck::Accepted),
                // A wallet that is not deployed yet cannot answer.
                Some(false) if !is_erc6492(signature) => return Err(self.turn_away(group, Denial::Signature)),
                _ => {}
            }
        }
        self.admit(&[Key::Group(group)]).map(|()| SignatureCheck::AskAlone(slot))
    }

    /// For a new payment of `units`, whose payer is proven.
    pub async fn admit_payer(&self, chain: Option<&Chain>, obligation: &Obligation, units: u128) -> Result<(), Denial> {
        let (own, record) = (Key::Payments(obligation.payer), self.screening.failures.lock().record(obligation.payer));
        if record.is_known() {
            return self.admit(&[own]);
        }
        let is_funded = self.screening.is_reading_funds(self.rate) && self.read_funds(chain, obligation, units).await?;
        let group = match (is_funded, record.failures_in_a_row) {
            (false, _) => Group::Unscreened,
            (true, 0) => Group::Funded,
            (true, _) => Group::FundedAndFailing,
        };
        self.admit(&[own, Key::Group(group)])
    }

    /// For a proven payer's request about an earlier payment. Only their own such requests count against it.
    pub fn admit_repeat(&self, payer: Address) -> Result<(), Denial> {
        self.admit(&[Key::Repeats(payer)])
    }

    /// For a proven payer's payment that must not be refused. Its failure still counts against them.
    pub fn admit_regardless(&self, payer: Address) {
        self.admissions.lock().push(Admission { key: Key::Payments(payer), is_paced: false });
    }

    /// Counts it under all that it was admitted by. A second call counts nothing more.
    pub fn end(&self, ending: Ending) {
        let admissions = std::mem::take(&mut *self.admissions.lock());
        for admission in admissions {
            let is_failure = match ending {
                Ending::Served => false,
                Ending::Failed => true,
                Ending::Excused => {
                    matches!(admission.key, Key::Group(Group::Unscreened | Group::KnownWallets | Group::UnknownWallets))
                }
            };
            if !is_failure {
                self.give_back(&admission);
                continue;
            }
            let mut failures = self.screening.failures.lock();
            failures.count_mut(admission.key).add(self.rate);
            if let Key::Payments(payer) = admission.key {
                let record = failures.record_mut(payer);
                record.failures_in_a_row = record.failures_in_a_row.saturating_add(1);
            }
        }
    }

    /// Whether the funds are known to be there.
    async fn read_funds(&self, chain: Option<&Chain>, obligation: &Obligation, units: u128) -> Result<bool, Denial> {
        let account = TokenAccount { token: obligation.asset, owner: obligation.payer };
        let ask = |question| self.screening.rounds.ask(chain, Group::Unscreened, question, self.rate);
        let allowance = async {
            if obligation.instrument.needs_allowance() {
                ask(Question::allowance_covers(account, units)).await
            } else {
                Some(true)
            }
        };
        match tokio::join!(biased; ask(Question::balance_covers(account, units)), allowance) {
            (Some(false), _) => Err(self.turn_away(Group::Unscreened, Denial::Balance)),
            (_, Some(false)) => Err(self.turn_away(Group::Unscreened, Denial::Allowance)),
            answers => Ok(answers == (Some(true), Some(true))),
        }
    }

    /// Under all of `keys`, or none.
    fn admit(&self, keys: &[Key]) -> Result<(), Denial> {
        let mut admitted = Vec::new();
        for &key in keys {
            let is_paced = self.is_used_up(key);
            if is_paced && let Err(wait) = self.screening.pace.take(&key, self.rate) {
                admitted.iter().for_each(|admission| self.give_back(admission));
                return Err(if matches!(key, Key::Group(_)) { Denial::Group(wait) } else { Denial::Payer(wait) });
            }
            admitted.push(Admission { key, is_paced });
        }
        self.admissions.lock().extend(admitted);
        Ok(())
    }

    fn is_used_up(&self, key: Key) -> bool {
        self.screening.failures.lock().is_used_up(key, self.rate)
    }

    fn turn_away(&self, group: Group, denial: Denial) -> Denial {
        self.screening.failures.lock().count_mut(Key::Group(group)).prolong(self.rate);
        denial
    }

    fn give_back(&self, admission: &Admission) {
        if admission.is_paced {
            self.screening.pace.give_back(&admission.key, self.rate);
        }
    }
}

impl Drop for Attempt<'_> {
    fn drop(&mut self) {
        self.admissions.lock().iter().for_each(|admission| self.give_back(admission));
    }
}
