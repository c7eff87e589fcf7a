//! Inspects a policy without buying: whether each rule matches a call, and which totals an agent is charged to.

use bursar_rules::{Expression, Facts};
use jiff::Timestamp;
use serde_json::{Map, Value as Json};

use crate::condition::Condition;
use crate::{Charge, Policy, Purchase};

/// Whether one rule matches a purchase, and what it would do.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RuleTrace {
    /// Its name.
    pub name: String,
    /// Its `when` as written.
    pub when: Option<String>,
    /// Whether its `when` holds, or why that cannot be evaluated.
    pub matches: Result<bool, String>,
    /// What it does to a call that it matches.
    pub effect: Effect,
}

/// What a rule does to a payment in the purchase's asset.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    /// It denies.
    Deny,
    /// It permits.
    Permit {
        /// The most that one call may cost.
        ceiling_units: u128,
        /// The most that one call may cost without a person's approval.
        approval_above_units: Option<u128>,
    },
    /// Nothing, since its ceiling is not an amount of this asset.
    None,
}

impl Policy {
    /// Every rule, in the order in which [`decide`](Self::decide) consults them.
    pub fn trace(&self, purchase: &Purchase) -> Vec<RuleTrace> {
        let asset = self.assets.iter().find(|it| (it.network, it.address) == (purchase.network, purchase.asset));
        purchase.with_facts(|facts| {
            let trace = |name: &str, when: &Condition, effect| RuleTrace {
                name: name.to_owned(),
                when: when.0.as_ref().map(|when| when.source().to_owned()),
                matches: when.holds(facts).map_err(|error| error.to_string()),
                effect,
            };
            let denying = self.deny_rules.iter().map(|(name, when)| trace(name, when, Effect::Deny));
            let permitting = self.permit_rules.iter().map(|rule| {
                let effect = asset.and_then(|asset| rule.allowance_in(asset)).map_or(Effect::None, |it| {
                    Effect::Permit { ceiling_units: it.ceiling_units, approval_above_units: it.approval_above_units }
                });
                trace(&rule.name, &rule.when, effect)
            });
            denying.chain(permitting).collect()
        })
    }

    /// The totals that every call of this agent is charged to. Budgets that depend on the call are left out.
    pub fn charges_of(&self, claims: &Map<String, Json>, task: Option<&str>, now: Timestamp) -> Vec<Charge> {
        let facts = Facts::default().jwt(claims).task(task);
        let reads_call = |expression: &Expression| expression.reads("mcp") || expression.reads("payment");
        let general = self.budgets.iter().filter(|it| !it.when.0.iter().chain(&it.per).any(reads_call));
        general.flat_map(|budget| budget.charges(&facts, now).unwrap_or_default()).collect()
    }
}
