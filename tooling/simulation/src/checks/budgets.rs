//! P1, by a second and simpler bookkeeping: add up what the chain has moved, and the most that it could still move.
//!
//! A metered payment counts at its ceiling until a final block shows its charge. What a vendor reports never counts.

use std::collections::BTreeMap;

use crate::chain::authorization::Authorization;
use crate::chain::{Chain, Fate};
use crate::plan::{MAX_PRICE_UNITS, ROLLING_SECONDS, Setup, VALIDITY_SECONDS, team_of};
use crate::tally::Outcome;
use crate::violation::{Violation, require};

const HOUR_SECONDS: u64 = 3600;

#[derive(Default)]
pub struct Budgets {
    by_agent: BTreeMap<usize, u128>,
    by_team_and_second: BTreeMap<(usize, u64), u128>,
    /// Counted payments whose fate is not final, and the chain's final block when they were last reviewed.
    undecided: Vec<(usize, Authorization)>,
    reviewed_at: u64,
}

impl Budgets {
    /// Counts a new payment, and returns an outcome for each budget that is now nearly full.
    ///
    /// Nothing else can raise a sum, so a budget that holds here holds at all times.
    pub fn add(
        &mut self,
        setup: &Setup,
        chain: &Chain,
        agent: usize,
        authorization: Authorization,
    ) -> Result<Vec<Outcome>, Violation> {
        self.review(chain);
        if chain.fate(&authorization) == Fate::Void {
            return Ok(Vec::new());
        }
        let (team, second) = slot(agent, &authorization);
        *self.by_agent.entry(agent).or_default() += authorization.max_units;
        *self.by_team_and_second.entry((team, second)).or_default() += authorization.max_units;
        self.undecided.push((agent, authorization));

        let between = |first: u64, last: u64| self.by_team_and_second.range((team, first)..=(team, last));
        let sum = |first, last| between(first, last).map(|(_, units)| units).sum::<u128>();
        let hour = second - second % HOUR_SECONDS;
        // Payments leave out of order, so this one may fall in the window of a later one.
        let windows =
            between(second, second + ROLLING_SECONDS - 1).map(|((_, last), _)| sum(last + 1 - ROLLING_SECONDS, *last));
        let mut nearly_full = Vec::new();
        for (name, used, limit, full) in [
            ("total", self.by_agent[&agent], setup.agent_total_units, Outcome::TotalBudgetFull),
            ("hourly", sum(hour, hour + HOUR_SECONDS - 1), setup.team_hourly_units, Outcome::HourlyBudgetFull),
            ("rolling", windows.max().unwrap_or(0), setup.team_rolling_units, Outcome::RollingBudgetFull),
        ] {
            require!(P1, used <= limit, "agent {agent}'s {name} budget of {limit} units has {used} spent or spendable");
            if used + MAX_PRICE_UNITS > limit {
                nearly_full.push(full);
            }
        }
        Ok(nearly_full)
    }

    fn review(&mut self, chain: &Chain) {
        if std::mem::replace(&mut self.reviewed_at, chain.finalized()) == chain.finalized() {
            return;
        }
        self.undecided.retain(|(agent, authorization)| {
            let returned_units = match chain.fate(authorization) {
                Fate::Spendable | Fate::Paid { is_final: false, .. } => return true,
                Fate::Paid { units, .. } => authorization.max_units - units,
                Fate::Void => authorization.max_units,
            };
            *self.by_agent.entry(*agent).or_default() -= returned_units;
            *self.by_team_and_second.entry(slot(*agent, authorization)).or_default() -= returned_units;
            false
        });
    }
}

/// A payment counts in the window in which it was reserved, by the clock that also gave it its expiry.
fn slot(agent: usize, authorization: &Authorization) -> (usize, u64) {
    (team_of(agent), authorization.valid_before - VALIDITY_SECONDS)
}
