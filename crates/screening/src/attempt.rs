//! One request's payment: whether it may cost anything, and what it counts as when it ends.

use std::num::NonZeroU32;

use alloy_primitives::{B256, Bytes};
use bursar_chain::{Chain, Question, TokenAccount, is_erc6492};
use bursar_config::Rate;
use bursar_host::{InFlight, RetryAfter, Slot};
use bursar_money::Address;
use bursar_scheme::Obligation;
use parking_lot::Mutex;

use crate::Screening;
use crate::failures::{Group, Key};

/// How often one authorization may count against its payer, and one payer against [`Group::Funded`].
const HOURLY: Rate = Rate::new(1, 3_600);

/// A payment that is being tried. If it is dropped before [`Attempt::end`], it counts as nothing.
pub struct Attempt<'a> {
    screening: &'a Screening,
    rate: Rate,
    admissions: Mutex<Vec<Admission>>,
    /// Set once a new payment of a proven payer is admitted.
    authorization: Mutex<Option<Authorization>>,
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
    /// The same for a nonce.
    #[error("this authorization has been used or cancelled")]
    Nonce,
    /// Copies have used up the rate, and this authorization was one of them.
    #[error("this authorization has been tried too often")]
    Copy(RetryAfter),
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

/// Why a payment is tried.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    /// To begin a sale.
    Sale,
    /// To pay for work that may be done already. No rate refuses it if the shared reads find it good.
    Settlement,
}

/// What came of a payment.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Ending {
    /// It was made, or its request was served without it.
    Served,
    /// It brought no money, and the payer may be the cause.
    Failed,
    /// Its nonce is used, or it has been tried before, so anyone may have sent it.
    Copied,
    /// It brought none for another reason. It counts only towards the shared reads, which turn away no good payment.
    Excused,
}

#[derive(Clone, Copy, Hash)]
struct Authorization {
    payer: Address,
    asset: Address,
    nonce: B256,
}

/// What [`Screening::counted`] remembers.
#[derive(Hash)]
enum Counted {
    Failure(Authorization),
    Copy(Authorization),
    FundedPayer(Address),
}

struct Admission {
    key: Key,
    /// Whether it took a turn at the rate, which it gives back unless it fails.
    is_paced: bool,
}

impl<'a> Attempt<'a> {
    /// Nothing is counted until it has been admitted.
    pub fn new(screening: &'a Screening, rate: Rate) -> Self {
        Self { screening, rate, admissions: Mutex::default(), authorization: Mutex::default() }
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
                Some(false) if !is_erc6492(signature) => {
                    return Err(self.turn_away(Key::Group(group), Denial::Signature));
                }
                _ => {}
            }
        }
        self.admit(&[Key::Group(group)]).map(|()| SignatureCheck::AskAlone(slot))
    }

    /// For a new payment of `units`, whose payer is proven.
    pub async fn admit_payer(
        &self,
        chain: Option<&Chain>,
        obligation: &Obligation,
        units: u128,
        purpose: Purpose,
    ) -> Result<(), Denial> {
        let (own, authorization) = (Key::Payments(obligation.payer), Authorization::of(obligation));
        let (nonce, funds) = (self.screen_nonce(chain, obligation, purpose), self.read_funds(chain, obligation, units));
        let ((), is_funded) = tokio::try_join!(biased; nonce, funds)?;
        // Read after the wait, in which other payments of theirs may have ended.
        let record = self.screening.failures.lock().record(obligation.payer);
        match is_funded {
            true if purpose == Purpose::Settlement => self.admit_regardless(obligation),
            _ if record.is_known() => self.admit(&[own])?,
            false => self.admit(&[own, Key::Group(Group::Unscreened)])?,
            true if record.keeps_failing() => self.admit(&[own, Key::Group(Group::FundedAndFailing)])?,
            true => self.admit(&[own, Key::Group(Group::Funded)])?,
        }
        *self.authorization.lock() = Some(authorization);
        Ok(())
    }

    /// For a proven payer's request about an earlier payment. Only their own such requests count against it.
    pub fn admit_repeat(&self, payer: Address) -> Result<(), Denial> {
        self.admit(&[Key::Repeats(payer)])
    }

    /// For a proven payer's payment that must not be refused. Its failure still counts against them.
    pub fn admit_regardless(&self, obligation: &Obligation) {
        self.admissions.lock().push(Admission { key: Key::Payments(obligation.payer), is_paced: false });
        *self.authorization.lock() = Some(Authorization::of(obligation));
    }

    /// Counts it under all that it was admitted by. A second call counts nothing more.
    pub fn end(&self, mut ending: Ending) {
        let (admissions, authorization) =
            (std::mem::take(&mut *self.admissions.lock()), self.authorization.lock().take());
        let is_first = |counted| self.screening.counted.take(&counted, HOURLY).is_ok();
        if ending == Ending::Failed && authorization.is_some_and(|it| !is_first(Counted::Failure(it))) {
            ending = Ending::Copied;
        }
        if let (Ending::Copied, Some(authorization)) = (ending, authorization) {
            let _ = self.screening.counted.take(&Counted::Copy(authorization), self.once_a_period());
            let mut failures = self.screening.failures.lock();
            let copies = failures.copies_of(authorization.payer);
            failures.add(copies, self.rate);
        }
        for admission in admissions {
            let is_failure = match ending {
                Ending::Served => false,
                Ending::Failed => true,
                Ending::Copied | Ending::Excused => {
                    matches!(admission.key, Key::Group(Group::Unscreened | Group::KnownWallets | Group::UnknownWallets))
                }
            };
            if !is_failure {
                self.give_back(&admission);
            } else if admission.key != Key::Group(Group::Funded)
                || authorization.is_some_and(|it| is_first(Counted::FundedPayer(it.payer)))
            {
                self.screening.failures.lock().add(admission.key, self.rate);
            }
        }
    }

    /// Past the rate of copies, turns away the used nonces and the authorizations that were copied lately.
    async fn screen_nonce(
        &self,
        chain: Option<&Chain>,
        obligation: &Obligation,
        purpose: Purpose,
    ) -> Result<(), Denial> {
        let copies = self.screening.failures.lock().copies_of(obligation.payer);
        if !self.is_used_up(copies) {
            return Ok(());
        }
        match self.screening.rounds.ask(chain, Group::Copies, Question::nonce_is_unspent(obligation), self.rate).await {
            Some(false) => Err(self.turn_away(copies, Denial::Nonce)),
            Some(true) if purpose == Purpose::Settlement => Ok(()),
            _ => {
                let copy = Counted::Copy(Authorization::of(obligation));
                let turn = self.screening.counted.check(&copy, self.once_a_period());
                turn.map_err(|wait| self.turn_away(copies, Denial::Copy(wait)))
            }
        }
    }

    /// Whether the funds are known to be there. Within the rate they are not read.
    async fn read_funds(&self, chain: Option<&Chain>, obligation: &Obligation, units: u128) -> Result<bool, Denial> {
        if !self.screening.failures.lock().must_read_funds(obligation.payer, self.rate) {
            return Ok(false);
        }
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
            (Some(false), _) => Err(self.turn_away(Key::Group(Group::Unscreened), Denial::Balance)),
            (_, Some(false)) => Err(self.turn_away(Key::Group(Group::Unscreened), Denial::Allowance)),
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

    fn once_a_period(&self) -> Rate {
        Rate { count: NonZeroU32::MIN, ..self.rate }
    }

    /// Counts the denial, which keeps the shared reads going until one period after a flood.
    fn turn_away(&self, key: Key, denial: Denial) -> Denial {
        self.screening.failures.lock().add(key, self.rate);
        denial
    }

    fn give_back(&self, admission: &Admission) {
        if admission.is_paced {
            self.screening.pace.give_back(&admission.key, self.rate);
        }
    }
}

impl Authorization {
    fn of(&Obligation { payer, asset, nonce, .. }: &Obligation) -> Self {
        Self { payer, asset, nonce }
    }
}

impl Drop for Attempt<'_> {
    fn drop(&mut self) {
        self.admissions.lock().iter().for_each(|admission| self.give_back(admission));
    }
}
