//! Fills an empty ledger with a made-up company's spending on a test network, for benchmarks and screenshots.
//!
//! The rows and the evidence are written by the same code as real ones. Only the agents and the chain are made up.

mod cast;
mod chain;

use std::path::Path;
use std::sync::Arc;

use alloy_primitives::B256;
use bursar_gate::Policy;
use bursar_host::{Clock, Entropy, Host};
use bursar_money::{Asset, Assets};
use bursar_receipt::{Code, Outcome, ReceiptKey, Report};
use bursar_store::{Store, StoreError};
use jiff::{SignedDuration, Timestamp};

use self::cast::{Errand, PAYER, TREASURY, roll};
use self::chain::History;
use crate::ask::{Agent, Ask};
use crate::config::Procedure;
use crate::control::{self, ControlError, Person};
use crate::ledger::decide;
use crate::ledger::reports::{self, Heard};
use crate::ledger::ruling::Ruling;
use crate::ledger::wallets::WalletKey;
use crate::ledger::{evidence, instant, seconds};

/// Calls are decided, reported and reconciled ten minutes' worth at a time.
const SLOT_SECONDS: u64 = 600;
const CALLS_PER_COMMIT: u64 = 1000;

/// How much to make up.
#[derive(Clone, Copy, Debug)]
pub struct Plan {
    /// How many decisions, denials included.
    pub payments: u64,
    /// How many days they span.
    pub days: u32,
    /// When the last of them are made.
    pub end: Timestamp,
    /// Whether to end with a withdrawal that nobody has explained, which an audit rightly fails on.
    pub leaves_unexplained: bool,
}

/// Fills `store`, telling `progress` how many decisions it holds. Gives the text of the policy that they were made under.
pub async fn fill(
    store: &Store,
    key: ReceiptKey,
    plan: Plan,
    mut progress: impl FnMut(u64),
) -> Result<String, ControlError> {
    let (end, days) = (seconds(plan.end), u64::from(plan.days.max(1)));
    let start = end.saturating_sub(days * 86_400);
    let text = cast::policy(plan.payments / days);
    let mut company =
        Company::found(store, key, &text, start, u128::from(plan.payments / days + 100) * 400_000).await?;

    let slots = || (start..end).step_by(SLOT_SECONDS as usize);
    let (whole, mut passed): (u64, u64) = (slots().map(bustle).sum(), 0);
    let (mut withdrawal_at, held_back) = (Some(start.midpoint(end)), (plan.payments / 10).min(8));
    for slot in slots() {
        passed += bustle(slot);
        let due = ((plan.payments - held_back) * passed / whole).saturating_sub(company.made);
        let commits = due.div_ceil(CALLS_PER_COMMIT).min(SLOT_SECONDS / 10);
        for commit in 0..commits {
            let (count, length) = (due * (commit + 1) / commits - due * commit / commits, SLOT_SECONDS / commits);
            company.work(count, slot + commit * length, length).await?;
            progress(company.made);
        }
        if withdrawal_at.take_if(|time| slot >= *time).is_some() {
            company.withdraw(slot + SLOT_SECONDS, Some("Surplus returned to the treasury")).await?;
        }
    }
    if plan.leaves_unexplained {
        company.withdraw(end, None).await?;
    }
    // The last few are left as they are: some held, and some waiting for a person.
    let errand = |at| if at % 3 == 0 { Errand::costly } else { Errand::random }(&company.asset, &company.host.entropy);
    let asks = (company.made..plan.payments).map(|at| company.ask(errand(at), instant(end))).collect();
    company.decide(asks).await?;
    progress(company.made);
    Ok(text)
}

/// How busy a slot is: most in office hours, and little at weekends.
fn bustle(time: u64) -> u64 {
    let (day, hour) = (time / 86_400, time / 3600 % 24);
    let of_day = if matches!(day % 7, 2 | 3) { 3 } else { 8 + day * 7 % 5 };
    of_day * (14 - hour.abs_diff(13).min(11))
}

struct Company {
    store: Store,
    asset: Asset,
    procedure: Procedure,
    host: Host,
    history: History,
    float_units: u128,
    /// Calls that a person has approved, and that their agents will repeat.
    approved: Vec<Errand>,
    made: u64,
}

impl Company {
    async fn found(
        store: &Store,
        key: ReceiptKey,
        text: &str,
        start: u64,
        float_units: u128,
    ) -> Result<Self, ControlError> {
        let policy = Policy::parse(Path::new("policy.yaml"), text, &Assets::built_in());
        let policy = policy.map_err(|faults| ControlError::Invalid(faults.join("; ")))?;
        let (asset, entropy) = (policy.assets()[0].clone(), Entropy::seeded(1));
        let wallet = WalletKey { network: asset.network, asset: asset.address, payer: PAYER };
        let mut history = History::new(wallet, float_units, entropy.clone());

        let (version, text, first_pass) = (policy.version().to_owned(), text.to_owned(), history.pass(start));
        let open = store.write(move |tx| {
            let is_empty = evidence::head(tx)?.0.seq == 0;
            if is_empty {
                evidence::adopt(tx, version, text, instant(start))?;
                first_pass(tx)?;
            }
            Ok(is_empty)
        });
        if !open.await? {
            return Err(ControlError::Conflict("Only a ledger that has never been used can be filled.".into()));
        }
        let (key, policy) = (Arc::new(key), Arc::new(policy));
        let procedure = Procedure { key, policy, decide_seconds: 86_400, use_seconds: 3600, keeps_arguments: false };
        let (store, host) = (store.clone(), Host { entropy, ..Host::system() });
        Ok(Self { store, asset, procedure, host, history, float_units, approved: Vec::new(), made: 0 })
    }

    /// Makes `count` calls in the `length` seconds from `start`, and follows each to its end.
    async fn work(&mut self, count: u64, start: u64, length: u64) -> Result<(), ControlError> {
        let (mut errands, mut asks) = (Vec::new(), Vec::new());
        for index in 0..count {
            let errand = self.approved.pop().unwrap_or_else(|| Errand::random(&self.asset, &self.host.entropy));
            // The last few seconds are left for the last call to settle in.
            let millis = 1000 + (index * 1000 + roll(&self.host.entropy, 1000)) * (length - 5) / count;
            asks.push(self.ask(errand.clone(), instant(start) + SignedDuration::from_millis(millis.cast_signed())));
            errands.push(errand);
        }
        let (rulings, end) = (self.decide(asks.clone()).await?, start + length);

        let mut reports = Vec::new();
        for ((ask, ruling), errand) in asks.iter().zip(rulings).zip(errands) {
            match ruling {
                Ruling::Reserved(_) => reports.push(self.conclude(ask)),
                Ruling::Denied(denial, Some(_)) => {
                    self.review(&denial.approval.unwrap_or_default(), errand, end).await?
                }
                _ => {}
            }
        }
        if self.history.balance_units < self.float_units / 3 {
            self.history.deposit(end, self.float_units);
        }
        let (pass, key) = (self.history.pass(end), self.procedure.key.clone());
        let close = self.store.write(move |tx| {
            reports::hear(tx, &reports)?;
            pass(tx)?;
            evidence::seal(tx, &key, instant(end)).map(drop)
        });
        Ok(close.await?)
    }

    fn ask(&self, Errand { principal, claims, proposal }: Errand, time: Timestamp) -> Arc<Ask> {
        let host = Host { clock: Clock::new(move || time), ..self.host.clone() };
        let ask = Ask::new(proposal, Agent { principal: &principal, claims: &claims }, &self.procedure, &host);
        Arc::new(Ask { trace: Some(host.entropy.bytes()), ..ask.expect("errands are well formed") }.prepared())
    }

    async fn decide(&mut self, asks: Vec<Arc<Ask>>) -> Result<Vec<Ruling>, StoreError> {
        self.made += asks.len() as u64;
        let rulings = self.store.write(move |tx| decide::decide(tx, &asks)).await?;
        let ruled = |(ruling, _)| ruling;
        let postponed = |_| StoreError::corrupt("another process is using the ledger");
        rulings.into_iter().map(|decision| decision.map(ruled).map_err(postponed)).collect()
    }

    /// What the gateway reports of a permitted call, which is paid for on chain unless it never left.
    fn conclude(&mut self, ask: &Ask) -> Heard {
        let (outcome, code, reason) = match roll(&self.host.entropy, 1000) {
            0 | 1 => (Outcome::NeverSent, Some(Code::SignerLimit), Some("The signer's limit for the day is reached")),
            2 => (Outcome::Unknown, Some(Code::OutcomeUnknown), Some("The vendor did not answer in time")),
            _ => (Outcome::Delivered, None, None),
        };
        let (payment, is_sent) = (&ask.action.payment, outcome != Outcome::NeverSent);
        let pay = || self.history.pay(ask.now + 2, payment.pay_to, payment.amount, Some(ask.id.nonce(ask.digest)));
        let transaction = is_sent.then(pay).filter(|_| code.is_none());
        let (reason, signature_digest) =
            (reason.map(str::to_owned), is_sent.then(|| B256::new(self.host.entropy.bytes())));
        let report = Report { reason, transaction, code, signature_digest, ..Report::new(ask.id, 1, outcome) };
        Heard { report, time: ask.time + SignedDuration::from_millis(900), trace: ask.trace }
    }

    async fn review(&mut self, id: &str, errand: Errand, time: u64) -> Result<(), ControlError> {
        if roll(&self.host.entropy, 5) == 0 {
            control::deny(&self.store, id, &finance(), Some("Last month's report covers this"), instant(time)).await?;
        } else {
            control::approve(&self.store, id, &finance(), None, instant(time)).await?;
            self.approved.push(errand);
        }
        Ok(())
    }

    async fn withdraw(&mut self, time: u64, note: Option<&str>) -> Result<(), ControlError> {
        let transaction = self.history.pay(time, TREASURY, self.float_units / 20, None);
        self.store.write(self.history.pass(time)).await?;
        if let Some(note) = note {
            control::explain(&self.store, transaction, &finance(), note, instant(time)).await?;
        }
        Ok(())
    }
}

fn finance() -> Person {
    Person { name: "finance".into(), aliases: Vec::new() }
}
