//! Runs seeds on every core until enough purchases have been made, or replays one.

use std::{
    num::{NonZeroU64, NonZeroUsize},
    process::ExitCode,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    thread,
    time::Instant,
};

use bursar_simulation::{Failure, Kind, Outcome, Plan, Tally, run};
use clap::Parser;
use parking_lot::Mutex;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const PURCHASES: Kind = Kind::Outcome(Outcome::Purchase);
/// Every combination of tool and key, under a few configurations.
const SWEEPS: u64 = 16;
const PROGRESS_EVERY: u64 = 50;

/// Drives Bursar's roles through seeded faults, and checks its promises.
#[derive(Parser)]
#[command(name = "scripts/simulate")]
struct Arguments {
    /// Go on until this many payments have left the gateways.
    #[arg(long, default_value_t = 1_000_000, conflicts_with = "seed")]
    purchases: u64,
    /// The seed to count up from.
    #[arg(long, default_value_t = 0, conflicts_with = "seed")]
    from: u32,
    /// How many things the agents set out to buy under each seed.
    #[arg(long, default_value = "2000")]
    jobs: NonZeroU64,
    /// How many seeds to run at once [default: one for each core].
    #[arg(long, conflicts_with = "seed")]
    threads: Option<NonZeroUsize>,
    /// Run this one seed.
    #[arg(long)]
    seed: Option<u64>,
    /// Crash at each step in turn, rather than at random.
    #[arg(long, requires = "seed", conflicts_with = "jobs")]
    sweep: bool,
    /// Print every event, and the roles' logs, on standard error.
    #[arg(long, requires = "seed")]
    trace: bool,
}

#[derive(Default)]
struct Campaign {
    runs: u64,
    tally: Tally,
    failures: Vec<Failure>,
}

fn main() -> ExitCode {
    let arguments = Arguments::parse();
    let passed = match arguments.seed {
        Some(seed) => replay(seed, &arguments),
        None => campaign(&arguments),
    };
    if passed { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

fn replay(seed: u64, arguments: &Arguments) -> bool {
    if arguments.trace {
        tracing_subscriber::fmt().without_time().with_ansi(false).with_writer(std::io::stderr).init();
    }
    let plan = if arguments.sweep { Plan::sweep(seed) } else { Plan::storm(seed, arguments.jobs.get()) };
    let verdict = run(Plan { is_traced: arguments.trace, ..plan });
    match &verdict {
        Ok(report) => println!("{}seed {seed} passed, with the trace {:016x}", report.tally, report.trace),
        Err(failure) => println!("{failure}"),
    }
    verdict.is_ok()
}

fn campaign(arguments: &Arguments) -> bool {
    let (started, next, campaign) = (Instant::now(), AtomicU64::new(0), Mutex::new(Campaign::default()));
    let is_over = || {
        let campaign = campaign.lock();
        !campaign.failures.is_empty() || campaign.tally.of(PURCHASES) >= arguments.purchases
    };
    let work = || {
        while !is_over() {
            let (turn, from) = (next.fetch_add(1, Relaxed), u64::from(arguments.from));
            let storm = |turn| Plan::storm(from + turn, arguments.jobs.get());
            let verdict = run(turn.checked_sub(SWEEPS).map_or(Plan::sweep(from + turn), storm));
            let mut campaign = campaign.lock();
            campaign.runs += 1;
            match verdict {
                Ok(report) => campaign.tally.add(&report.tally),
                Err(failure) => campaign.failures.push(failure),
            }
            if campaign.runs.is_multiple_of(PROGRESS_EVERY) {
                eprintln!("{} runs, {} purchases", campaign.runs, campaign.tally.of(PURCHASES));
            }
        }
    };
    let threads = arguments.threads.or(thread::available_parallelism().ok()).map_or(1, NonZeroUsize::get);
    thread::scope(|scope| (0..threads).for_each(|_| drop(scope.spawn(work))));

    let Campaign { runs, tally, failures } = campaign.into_inner();
    if !failures.is_empty() {
        failures.iter().for_each(|failure| println!("{failure}"));
        return false;
    }
    let (purchases, seconds) = (tally.of(PURCHASES), started.elapsed().as_secs());
    println!("{tally}{purchases} purchases in {runs} runs, {seconds} s on {threads} threads: no promise was broken");
    let missing: Vec<_> = tally.missing().collect();
    if !missing.is_empty() {
        println!("but these never occurred, so run more: {missing:?}");
    }
    missing.is_empty()
}
