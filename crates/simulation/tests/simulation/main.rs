//! A few seeds of the simulation. `scripts/simulate` runs many.

use bursar_simulation::{Failure, Kind, Outcome, Plan, Promise, Report, Tally, Violation, run};

const JOBS: u64 = 100;
const MOST_SEEDS: u64 = 40;

fn passed(plan: Plan) -> Report {
    run(plan).unwrap_or_else(|failure| panic!("{failure}"))
}

#[test]
fn the_promises_hold_through_every_kind_of_fault_and_outcome() {
    // Any change to a role changes what each seed does, so it takes as many as it needs.
    let missing = |tally: &Tally| tally.missing().filter(|kind| !matches!(kind, Kind::Crash(..))).collect::<Vec<_>>();
    let mut tally = Tally::default();
    for seed in 0..MOST_SEEDS {
        tally.absorb(&passed(Plan::storm(seed, JOBS)).tally);
        if missing(&tally).is_empty() {
            return;
        }
    }
    panic!("these never occurred: {:?}\n{tally}", missing(&tally));
}

#[test]
fn the_promises_hold_through_a_crash_of_each_role_at_each_step() {
    let mut tally = passed(Plan::sweep(0)).tally;
    tally.absorb(&passed(Plan::sweep(1)).tally);
    let missing: Vec<_> = tally.missing().filter(|kind| matches!(kind, Kind::Crash(..))).collect();
    assert_eq!(missing, [], "these never occurred:\n{tally}");
    assert!(tally.of(Kind::Outcome(Outcome::JoinedWithKey)) > 0);
}

#[test]
fn a_seed_decides_the_whole_run() {
    let first = passed(Plan::storm(101, JOBS / 3));
    assert_eq!(passed(Plan::storm(101, JOBS / 3)), first);
    assert_ne!(passed(Plan::storm(102, JOBS / 3)).trace, first.trace);
}

#[test]
fn a_failure_names_its_seed_and_the_command_that_replays_it() {
    let violation = Violation { promise: Promise::P1, detail: "too much".into() };
    let failure = Failure { plan: Plan::storm(7, 300), at_ms: 1500, violation };
    let expected =
        "seed 7 failed at 1500 ms: P1: too much\nreplay it with: scripts/simulate --seed 7 --jobs 300 --trace";
    assert_eq!(failure.to_string(), expected);
}
