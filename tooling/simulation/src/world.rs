//! What all the parts of a run share: time, chance, the chain, the facts and the record.

use std::{
    fmt,
    hash::{DefaultHasher, Hash, Hasher},
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
};

use parking_lot::Mutex;
use tokio::{sync::Notify, time::Instant};

use crate::{
    Failure, Report,
    chain::Chain,
    checks::{Facts, Promise, Violation},
    cluster::Cluster,
    dice::Dice,
    fault::{Fault, Weather},
    panics,
    plan::{Plan, Scenario, Setup},
    tally::{Kind, Outcome, Tally},
};

/// Locks are taken in the order of the fields, and never held across an `await`.
pub struct World {
    pub plan: Plan,
    pub setup: Setup,
    pub cluster: Cluster,
    pub facts: Mutex<Facts>,
    pub chain: Mutex<Chain>,
    pub dice: Dice,
    record: Mutex<Record>,
    weather: Weather,
    is_stormy: AtomicBool,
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
        let dice = Dice::new(plan.seed);
        let (setup, weather) = (Setup::draw(&plan, &dice), Weather::draw(&plan, &dice));
        if plan.is_traced {
            eprintln!("{setup:?}");
        }
        Arc::new(Self {
            plan,
            cluster: Cluster::new(&setup),
            facts: Mutex::default(),
            chain: Mutex::new(Chain::new(&setup)),
            setup,
            dice,
            record: Mutex::default(),
            weather,
            is_stormy: AtomicBool::new(false),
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

    /// Moves the true time on, without living through it.
    pub fn skip_to(&self, time_ms: u64) {
        self.skipped_ms.fetch_add(time_ms.saturating_sub(self.now_ms()), Relaxed);
    }

    pub fn set_stormy(&self, is_stormy: bool) {
        self.note(is_stormy, format_args!("the faults {}", if is_stormy { "begin" } else { "stop" }));
        self.is_stormy.store(is_stormy, Relaxed);
    }

    /// Whether nothing ever breaks in this run, however badly others behave.
    pub fn is_sound(&self) -> bool {
        self.plan.scenario != Scenario::Sweep && !self.weather.has_breakdowns()
    }

    /// Whether `fault` strikes on this occasion. If so it is counted, and the caller must inject it.
    pub fn strikes(&self, fault: Fault) -> bool {
        let strikes = self.is_stormy.load(Relaxed) && self.weather.strikes(fault, &self.dice);
        if strikes {
            self.count(Kind::Fault(fault));
        }
        strikes
    }

    /// The first of these faults to strike.
    pub fn first_of(&self, faults: &[Fault]) -> Option<Fault> {
        faults.iter().copied().find(|fault| self.strikes(*fault))
    }

    pub fn reached(&self, outcome: Outcome) {
        self.count(Kind::Outcome(outcome));
    }

    pub fn count(&self, kind: Kind) {
        self.record.lock().tally.count(kind);
        self.note((), format_args!("{kind:?}"));
    }

    /// Adds an event to the trace: its time and `content` to the hash, and its `words` to what is printed.
    pub fn note(&self, content: impl Hash, words: fmt::Arguments) {
        (self.elapsed_ms(), content).hash(&mut self.record.lock().trace);
        if self.plan.is_traced {
            eprintln!("{:>7} {words}", self.elapsed_ms());
        }
    }

    /// Ends the run if a check has failed.
    pub fn judge(&self, checked: Result<(), Violation>) {
        let panicked = panics::take().map(|panic| Promise::Service.broken(panic));
        if let Some(violation) = panicked.or(checked.err()) {
            self.note((), format_args!("VIOLATION {violation}"));
            self.record.lock().failure.get_or_insert(Failure { plan: self.plan, at_ms: self.elapsed_ms(), violation });
            self.broken.notify_one();
        }
    }

    pub async fn broken(&self) {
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
