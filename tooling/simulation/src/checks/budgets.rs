//! P1, by a second and simpler bookkeeping: add up every signed payment that the chain has paid or could still pay.

use std::collections::BTreeMap;

use super::{Checked, require};
use crate::{
    chain::{Chain, Fate, token::Transfer},
    plan::{DEAREST_UNITS, ROLLING_SECONDS, VALIDITY_SECONDS, team_of},
    tally::Outcome,
    world::World,
};

const HOUR_SECONDS: u64 = 3600;

#[derive(Default)]
pub struct Budgets {
    by_agent: BTreeMap<usize, u128>,
    by_team_and_second: BTreeMap<(usize, u64), u128>,
    /// Counted payments that may yet die, and the chain's final block when they were last looked at.
    undecided: Vec<(usize, Transfer)>,
    reviewed_at: u64,
}

impl Budgets {
    /// Only a new payment can raise a sum, since what is dead stays dead. So to check here is to check at all times.
    pub fn charge(&mut self, world: &World, chain: &Chain, agent: usize, transfer: Transfer) -> Checked {
        self.forget_the_dead(chain);
        if chain.fate(&transfer) == Fate::Dead {
            return Ok(());
        }
        let (team, second) = slot(agent, &transfer);
        *self.by_agent.entry(agent).or_default() += transfer.units;
        *self.by_team_and_second.entry((team, second)).or_default() += transfer.units;
        self.undecided.push((agent, transfer));

        let between = |first: u64, last: u64| self.by_team_and_second.range((team, first)..=(team, last));
        let sum = |first, last| between(first, last).map(|(_, units)| units).sum::<u128>();
        let hour = second - second % HOUR_SECONDS;
        // Payments leave out of order, so this one may fall in the window of a later one.
        let windows =
            between(second, second + ROLLING_SECONDS - 1).map(|((_, last), _)| sum(last + 1 - ROLLING_SECONDS, *last));
        let setup = &world.setup;
        for (name, used, limit, full) in [
            ("total", self.by_agent[&agent], setup.agent_total_units, Outcome::TotalBudgetFull),
            ("hourly", sum(hour, hour + HOUR_SECONDS - 1), setup.team_hourly_units, Outcome::HourlyBudgetFull),
            ("rolling", windows.max().unwrap_or(0), setup.team_rolling_units, Outcome::RollingBudgetFull),
        ] {
            require!(P1, used <= limit, "agent {agent}'s {name} budget of {limit} units has {used} spent or spendable");
            if used + DEAREST_UNITS > limit {
                world.reached(full);
            }
        }
        Ok(())
    }

    fn forget_the_dead(&mut self, chain: &Chain) {
        if std::mem::replace(&mut self.reviewed_at, chain.finalized()) == chain.finalized() {
            return;
        }
        self.undecided.retain(|(agent, transfer)| match chain.fate(transfer) {
            Fate::Paid { is_final, .. } => !is_final,
            Fate::Spendable => true,
            Fate::Dead => {
                *self.by_agent.entry(*agent).or_default() -= transfer.units;
                *self.by_team_and_second.entry(slot(*agent, transfer)).or_default() -= transfer.units;
                false
            }
        });
    }
}

/// A payment counts in the window in which it was reserved, by the clock that also gave it its expiry.
fn slot(agent: usize, transfer: &Transfer) -> (usize, u64) {
    (team_of(agent), transfer.valid_before - VALIDITY_SECONDS)
}
