//! Decides which denials get a row, a receipt and a record of their own. The rest are only counted, so that an agent
//! in a loop cannot fill the ledger.

use std::collections::BTreeMap;

use bursar_receipt::Principal;
use parking_lot::Mutex;

use crate::checked_proposal::CheckedProposal;
use crate::denial::Denial;
use crate::ledger::{tag, to_json};

const PERIOD_SECONDS: u64 = 3600;
/// How many denials with the same agent, code, rule, target and tool are recorded in a period.
const MAX_PER_KIND: u32 = 10;
/// How many of one agent's are, since it can vary the tool.
const MAX_PER_AGENT: u32 = 200;
/// For how long after a repeat its agent is taken to be in a loop.
const LOOPING_SECONDS: u64 = 5;

/// The denials that this instance has recorded in the current hour.
#[derive(Default)]
pub struct RecentDenials(Mutex<Period>);

#[derive(Default)]
struct Period {
    number: u64,
    agents: BTreeMap<Principal, AgentDenials>,
}

#[derive(Default)]
struct AgentDenials {
    /// By the tag of the code, rule, target and tool.
    recorded: BTreeMap<i64, u32>,
    total: u32,
    last_repeat_at: Option<u64>,
}

impl RecentDenials {
    /// Notes a denial, and says whether to record it.
    pub fn should_record(&self, checked: &CheckedProposal, denial: &Denial) -> bool {
        let kind = tag(&to_json(&(denial.code, &denial.rule, &checked.target, &checked.action.request.name)));
        let (number, mut period) = (checked.now / PERIOD_SECONDS, self.0.lock());
        // Calls are not decided in the order of their times, so one from the period before starts no new one.
        if number != period.number && number + 1 != period.number {
            *period = Period { number, agents: BTreeMap::new() };
        }
        let agent = period.agents.entry(checked.action.principal.clone()).or_default();
        if agent.total >= MAX_PER_AGENT || agent.recorded.get(&kind).is_some_and(|count| *count >= MAX_PER_KIND) {
            agent.last_repeat_at = Some(checked.now);
            return false;
        }
        *agent.recorded.entry(kind).or_default() += 1;
        agent.total += 1;
        true
    }

    /// Whether the call's agent has just had a denial that was only counted.
    pub fn is_looping(&self, checked: &CheckedProposal) -> bool {
        let last_repeat_at = self.0.lock().agents.get(&checked.action.principal).and_then(|it| it.last_repeat_at);
        last_repeat_at.is_some_and(|at| checked.now.abs_diff(at) <= LOOPING_SECONDS)
    }
}
