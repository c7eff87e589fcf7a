//! Fills an empty ledger with a made-up company's spending on a test network, for benchmarks, tests and screenshots.
//!
//! The rows and the evidence are written by the same code as real ones. Only the agents and the chain are made up.

mod chain;
mod company;
mod generator;

use bursar_authority::control::ControlError;
use bursar_receipt::ReceiptKey;
use bursar_store::Store;
use jiff::Timestamp;

use crate::generator::Generator;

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

/// Fills `store`. Returns the text of the policy that the decisions were made under.
pub async fn fill(store: &Store, key: ReceiptKey, plan: Plan) -> Result<String, ControlError> {
    let (end, days) = (u64::try_from(plan.end.as_second()).unwrap_or(0), u64::from(plan.days.max(1)));
    let start = end.saturating_sub(days * 86_400);
    let (policy, top_up_units) =
        (company::policy(plan.payments / days), u128::from(plan.payments / days + 100) * 400_000);
    let mut generator = Generator::begin(store, key, &policy, start, top_up_units).await?;

    let slots = || (start..end).step_by(SLOT_SECONDS as usize);
    let (total_weight, mut weight_so_far): (u64, u64) = (slots().map(traffic_weight).sum(), 0);
    let (mut withdrawal_at, left_open) = (Some(start.midpoint(end)), (plan.payments / 10).min(8));
    for slot in slots() {
        weight_so_far += traffic_weight(slot);
        let due = ((plan.payments - left_open) * weight_so_far / total_weight).saturating_sub(generator.decided);
        let commits = due.div_ceil(CALLS_PER_COMMIT).min(SLOT_SECONDS / 10);
        for commit in 0..commits {
            let (count, length) = (due * (commit + 1) / commits - due * commit / commits, SLOT_SECONDS / commits);
            generator.make_calls(count, slot + commit * length, length).await?;
        }
        if withdrawal_at.take_if(|time| slot >= *time).is_some() {
            generator.withdraw(slot + SLOT_SECONDS, Some("Surplus returned to the treasury")).await?;
        }
    }
    if plan.leaves_unexplained {
        generator.withdraw(end, None).await?;
    }
    generator.make_open_calls(plan.payments, end).await?;
    Ok(policy)
}

/// How busy a slot is, relative to the others: most in office hours, and little at weekends.
fn traffic_weight(time: u64) -> u64 {
    let (day, hour) = (time / 86_400, time / 3600 % 24);
    let of_day = if matches!(day % 7, 2 | 3) { 3 } else { 8 + day * 7 % 5 };
    of_day * (14 - hour.abs_diff(13).min(11))
}
