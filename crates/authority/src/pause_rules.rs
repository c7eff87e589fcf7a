//! When a vendor is paused and when it is tried again, and the `authority.pauses:` section. Nothing here does I/O.

use std::collections::{BTreeMap, BTreeSet};

use bursar_config::{Problems, Span};
use bursar_receipt::ReceiptId;
use bursar_wire::mcp::{HANDSHAKE_PURCHASE, LIST_PURCHASE};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::pause_scope::PauseScope;

const MAX_AFTER: u32 = 1000;
const LONGEST_WAIT_SECONDS: u64 = 6 * 3600;
/// Each wait for a trial is so many times the one before it.
const WAIT_FACTOR: u64 = 4;
/// A pause for several agents or cards needs so many failures besides those of the one that has the most.
const FAILURES_OF_OTHERS: u32 = 2;
/// A vendor is on probation until it has given so many results.
pub const RESULTS_TO_TRUST: u32 = 20;

/// When a vendor that takes payments and gives nothing is paused.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct PausesConfig {
    /// After how many such payments in a row. With 0, never. Default: 5.
    pub after: Option<u32>,
    /// How long until one call is let through as a trial. Each later wait is four times as long, up to 6h. Default: 1m.
    pub first_trial: Option<Span>,
}

#[derive(Clone, Copy)]
pub struct PauseRules {
    after: u32,
    first_trial_seconds: u64,
}

/// A payment that left and brought nothing, and that the chain has not released.
pub struct Failure {
    pub receipt_id: ReceiptId,
    /// The narrowest scope of whoever paid.
    pub spender: PauseScope,
    pub tool: String,
    pub units: u128,
    /// The highest price of the cheaper calls that have brought a result since. It counts only against dearer ones.
    pub spared_units: u128,
    /// Whether the vendor answered with an error, and claimed no charge for it.
    pub is_plain_error: bool,
    pub is_charged: bool,
}

impl PausesConfig {
    pub(crate) fn resolve(&self, problems: &mut Problems) -> PauseRules {
        let (after, first_trial_seconds) = (self.after.unwrap_or(5), self.first_trial.map_or(60, Span::as_secs));
        if after > MAX_AFTER {
            problems.add("after", format!("this must be from 0, which never pauses, to {MAX_AFTER}"));
        }
        if !(1..=LONGEST_WAIT_SECONDS).contains(&first_trial_seconds) {
            problems.add("firstTrial", "this must be from 1s to 6h");
        }
        PauseRules { after, first_trial_seconds }
    }
}

impl PauseRules {
    pub const OFF: Self = Self { after: 0, first_trial_seconds: LONGEST_WAIT_SECONDS };

    pub fn is_on(self) -> bool {
        self.after > 0
    }

    /// The price above which these failures, which all count in `scope`, pause its vendor for it. `None` if they do not.
    pub fn pauses_above(self, scope: &PauseScope, failures: &[Failure]) -> Option<u128> {
        let prices = BTreeSet::from_iter(failures.iter().map(|it| it.spared_units));
        prices.into_iter().filter(|_| self.is_on()).find(|units| {
            let counted = failures.iter().filter(|it| it.spared_units <= *units);
            reaches(2 * self.after, scope, counted.map(|it| (&it.spender, it.halves())))
        })
    }

    /// The most unanswered payments that a new vendor can have before a call waits.
    pub fn most_at_once(self) -> usize {
        (self.after + RESULTS_TO_TRUST) as usize
    }

    /// Whether one more payment in `scope` could be one too many, if those of these `unanswered` spenders bring
    /// nothing. Each of the vendor's `results` allows one more.
    pub fn is_full(self, scope: &PauseScope, failures: &[Failure], unanswered: &[&PauseScope], results: u32) -> bool {
        let halves = failures.iter().map(|it| (&it.spender, it.halves())).chain(unanswered.iter().map(|it| (*it, 2)));
        self.is_on() && reaches(2 * (self.after + results) - 1, scope, halves)
    }

    /// How long after the start of a pause, or its last trial, the next is due.
    pub fn wait_seconds(self, trials: u32) -> u64 {
        self.first_trial_seconds.saturating_mul(WAIT_FACTOR.saturating_pow(trials)).min(LONGEST_WAIT_SECONDS)
    }
}

/// Whether it is a handshake or a list, which the gateway buys and no agent asks for.
pub fn is_own_purchase(tool: &str) -> bool {
    [HANDSHAKE_PURCHASE, LIST_PURCHASE].contains(&tool)
}

impl Failure {
    /// Whether a result of this tool, at this price, ends it. A cheap tool that works must not keep a dear one paid.
    pub fn is_ended_by(&self, tool: &str, units: u128) -> bool {
        self.tool == tool || self.units <= units || is_own_purchase(&self.tool)
    }

    /// A failure counts before the chain shows a charge, since a vendor may settle at the last moment. But honest
    /// vendors answer with errors all the time, so until then a plain error counts as half.
    fn halves(&self) -> u32 {
        if self.is_plain_error && !self.is_charged { 1 } else { 2 }
    }
}

/// Whether these spenders' failures, in halves, come to `limit` in `scope`. Those of one agent or card within it never
/// do, since bad arguments can make an honest vendor fail in any way.
fn reaches<'a>(limit: u32, scope: &PauseScope, halves: impl Iterator<Item = (&'a PauseScope, u32)>) -> bool {
    let (mut own, mut by_part) = (0, BTreeMap::<PauseScope, u32>::new());
    for (spender, count) in halves {
        *scope.part_with(spender).map_or(&mut own, |part| by_part.entry(part).or_default()) += count;
    }
    let total = own + by_part.values().sum::<u32>();
    let of_others = total - by_part.values().max().unwrap_or(&0);
    own >= limit || (total >= limit && of_others >= 2 * FAILURES_OF_OTHERS)
}
