//! What all the parts of a run share: time, randomness, the chain, the facts and the trace.

use std::{
    fmt,
    hash::{DefaultHasher, Hash, Hasher},
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
};

use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::{sync::Notify, time::Instant};

use crate::chain::Chain;
use crate::chain::provider_state::Providers;
use crate::checks::Facts;
use crate::cluster::Cluster;
use crate::fault::{Fault, FaultRates};
use crate::panics;
use crate::plan::{Plan, Scenario, Setup};
use crate::random::Random;
use crate::tally::{Kind, Outcome, Tally};
use crate::verdict::{Failure, Report};
use crate::violation::{Promise, Violation};

/// Locks are taken in the order of the fields, and never held across an `await`.
pub struct World {
    pub plan: Plan,
    pub setup: Setup,
    pub cluster: Cluster,
    pub facts: Mutex<Facts>,
    pub chain: Mutex<Chain>,
    pub providers: Mutex<Providers>,
    pub random: Random,
    record: Mutex<Record>,
    fault_rates: FaultRates,
    faults_enabled: AtomicBool,
    started: Instant,
    skipped_ms: AtomicU64,
    broken: Notify,
}

#[derive(Default)]
struct Record {
    tally: Tally,
    trace: DefaultHasher,
    failure: Option<Failure>,
}

impl World {
    pub fn new(plan: Plan) -> Arc<Self> {
        let random = Random::new(plan.seed);
        let (setup, fault_rates) = (Setup::draw(&plan, &random), FaultRates::draw(&plan, &random));
        if plan.is_traced {
            eprintln!("{setup:?}");
        }
        Arc::new(Self {
            plan,
            cluster: Cluster::new(&setup),
            facts: Mutex::default(),
            chain: Mutex::new(Chain::new(&setup)),
            providers: Mutex::default(),
            setup,
            random,
            record: Mutex::default(),
            fault_rates,
            faults_enabled: AtomicBool::new(false),
            started: Instant::now(),
            skipped_ms: AtomicU64::new(0),
            broken: Notify::new(),
        })
    }

    /// The true time, which is the chain's, in milliseconds since 1970.
    pub fn now_ms(&self) -> u64 {
        self.setup.start_seconds * 1000 + self.skipped_ms.load(Relaxed) + self.elapsed_ms()
    }

    pub fn now_seconds(&self) -> u64 {
        self.now_ms() / 1000
    }

    pub fn now(&self) -> Timestamp {
        Timestamp::from_second(self.now_seconds().cast_signed()).expect("it is within days of the start")
    }

    /// Jumps the true time forward. No timer fires for the time that is skipped.
    pub fn skip_to(&self, time_ms: u64) {
        self.skipped_ms.fetch_add(time_ms.saturating_sub(self.now_ms()), Relaxed);
    }

    pub fn set_faults_enabled(&self, faults_enabled: bool) {
        self.trace(faults_enabled, format_args!("the faults {}", if faults_enabled { "begin" } else { "stop" }));
        self.faults_enabled.store(faults_enabled, Relaxed);
    }

    /// Whether this run has no breakdowns. Agents, buyers, vendors and the facilitator may still misbehave.
    pub fn has_no_breakdowns(&self) -> bool {
        self.plan.scenario != Scenario::Sweep && !self.fault_rates.has_breakdowns()
    }

    /// Whether `fault` occurs now. If so it is counted, and the caller must inject it.
    pub fn occurs(&self, fault: Fault) -> bool {
        let occurs = self.faults_enabled.load(Relaxed) && self.fault_rates.occurs(fault, &self.random);
        if occurs {
            self.count(Kind::Fault(fault));
        }
        occurs
    }

    /// The first of these faults that occurs now.
    pub fn first_to_occur(&self, faults: &[Fault]) -> Option<Fault> {
        faults.iter().copied().find(|fault| self.occurs(*fault))
    }

    pub fn reached(&self, outcome: Outcome) {
        self.count(Kind::Outcome(outcome));
    }

    pub fn count(&self, kind: Kind) {
        self.record.lock().tally.count(kind);
        self.trace((), format_args!("{kind:?}"));
    }

    /// Adds an event to the trace: its time and `content` to the hash, and its `text` to what is printed.
    pub fn trace(&self, content: impl Hash, text: fmt::Arguments) {
        (self.elapsed_ms(), content).hash(&mut self.record.lock().trace);
        if self.plan.is_traced {
            eprintln!("{:>7} {text}", self.elapsed_ms());
        }
    }

    /// Ends the run if a check has failed.
    pub fn enforce(&self, checked: Result<(), Violation>) {
        let panicked = panics::take().map(|panic| Promise::Service.broken(panic));
        if let Some(violation) = panicked.or(checked.err()) {
            self.trace((), format_args!("VIOLATION {violation}"));
            self.record.lock().failure.get_or_insert(Failure { plan: self.plan, at_ms: self.elapsed_ms(), violation });
            self.broken.notify_one();
        }
    }

    pub async fn wait_for_violation(&self) {
        self.broken.notified().await;
    }

    pub fn verdict(&self) -> Result<Report, Failure> {
        let Record { tally, trace, failure } = std::mem::take(&mut *self.record.lock());
        failure.map_or(Ok(Report { tally, trace: trace.finish() }), Err)
    }

    fn elapsed_ms(&self) -> u64 {
        self.started.elapsed().as_millis() as u64
    }
}
