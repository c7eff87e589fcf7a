//! Refusals that are recorded as a count, and not one by one.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{Code, Principal};

/// Past this many kinds for one agent, its further refusals are counted by code alone.
const MAX_KINDS_PER_AGENT: usize = 4;
/// Past this many kinds in all, further refusals are counted with no agent either.
const MAX_KINDS: usize = 256;
const MAX_NAME_CHARS: usize = 128;

/// What the repeats of a refusal have in common. Their arguments may differ.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct RefusalKind {
    /// Who was refused.
    pub agent: Option<Principal>,
    /// What was called, and the rule that matched.
    pub call: Option<RefusedCall>,
    /// Which role refused.
    pub role: RefusingRole,
    /// Why.
    pub code: Code,
}

/// A refused call, without its arguments.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct RefusedCall {
    /// The target's name.
    pub target: String,
    /// The tool's name, or the path.
    pub tool: String,
    /// The policy's rule, if one matched.
    pub rule: Option<String>,
}

/// The roles whose refusals the ledger counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, strum::IntoStaticStr)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum RefusingRole {
    /// It denied the call.
    Authority,
    /// It refused without asking the authority, or after a permit.
    Gateway,
}

/// How many refusals of one kind there were.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RefusalCount {
    /// Which refusals.
    #[serde(flatten)]
    pub kind: RefusalKind,
    /// How many.
    pub count: u32,
}

/// Counts that wait to be recorded. Their size is bounded: past a limit they lose detail, and never a refusal.
#[derive(Default)]
pub struct RefusalCounts(BTreeMap<RefusalKind, u32>);

impl RefusalCounts {
    /// Whether nothing has been counted.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Counts more refusals.
    pub fn add(&mut self, RefusalCount { kind, count }: RefusalCount) {
        let mut kind = kind.shortened();
        let is_full = self.0.len() >= MAX_KINDS;
        if !self.0.contains_key(&kind) && (is_full || self.kinds_of(&kind.agent) >= MAX_KINDS_PER_AGENT) {
            kind.call = None;
        }
        if !self.0.contains_key(&kind) && is_full {
            kind.agent = None;
        }
        let total = self.0.entry(kind).or_default();
        *total = total.saturating_add(count);
    }

    /// Gives the counts, and starts again from none.
    pub fn take(&mut self) -> Vec<RefusalCount> {
        std::mem::take(&mut self.0).into_iter().map(|(kind, count)| RefusalCount { kind, count }).collect()
    }

    fn kinds_of(&self, agent: &Option<Principal>) -> usize {
        self.0.keys().filter(|kind| kind.agent == *agent).count()
    }
}

impl RefusalCount {
    /// The sum of these counts.
    pub fn total(counts: &[Self]) -> u64 {
        counts.iter().map(|it| u64::from(it.count)).sum()
    }
}

impl RefusalKind {
    fn shortened(self) -> Self {
        let cut = |name: String| name.chars().take(MAX_NAME_CHARS).collect::<String>();
        let agent = self.agent.map(|Principal { iss, sub }| Principal { iss: cut(iss), sub: cut(sub) });
        let call =
            self.call.map(|it| RefusedCall { target: cut(it.target), tool: cut(it.tool), rule: it.rule.map(cut) });
        Self { agent, call, ..self }
    }
}
