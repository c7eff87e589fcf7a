//! What a run is asked to do, and the configuration that its seed chooses.

use std::ops::Range;

use crate::chain_setup::ChainSetup;
use crate::random::Random;

/// A limit, in units, that no run reaches.
pub const PLENTY: u128 = 1_000_000_000;

/// Everything that decides a run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Plan {
    /// Decides the configuration, the workload and every fault.
    pub seed: u64,
    /// What kind of run it is.
    pub scenario: Scenario,
    /// Whether to print each event. It changes nothing else.
    pub is_traced: bool,
}

/// The kinds of run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scenario {
    /// Agents and buyers at work together, under random faults.
    Storm {
        /// How many things the agents set out to buy.
        jobs: u64,
    },
    /// One purchase after another, each with a crash at a different step, until no step is left.
    Sweep,
}

impl Plan {
    /// A [storm](Scenario::Storm). A seed that leaves 2 when divided by 3 has a chain like Base, and its remainder by 15
    /// decides the provider:
    ///
    /// | 2 | 5 | 8 | 11 | 14 |
    /// |---|---|---|---|---|
    /// | Refuses logs | Allows 10 blocks | Limits the rate | Lags | Has no limits, and a second beside it |
    pub fn storm(seed: u64, jobs: u64) -> Self {
        Self { seed, scenario: Scenario::Storm { jobs }, is_traced: false }
    }

    /// A [sweep](Scenario::Sweep). The seed's remainder by 8 decides what is bought:
    ///
    /// | With a key | With none | |
    /// |---|---|---|
    /// | 0 | 2 | A fixed price by EIP-3009, settled last |
    /// | 1 | 3 | The same, settled first |
    /// | 4 | 6 | A metered price |
    /// | 5 | 7 | A fixed price over Permit2, settled first |
    pub fn sweep(seed: u64) -> Self {
        Self { seed, scenario: Scenario::Sweep, is_traced: false }
    }

    pub(crate) fn arguments(&self) -> String {
        match self.scenario {
            Scenario::Storm { jobs } => format!("--seed {} --jobs {jobs}", self.seed),
            Scenario::Sweep => format!("--seed {} --sweep", self.seed),
        }
    }
}

pub const AGENTS: usize = 8;
pub const TEAMS: usize = 2;
/// An extra agent in a team of its own. It buys only after the faults stop, so its budgets have room.
pub const EXTRA_AGENT: usize = AGENTS;
pub const ROLLING_SECONDS: u64 = 20;
/// How long every seller asks a payment to stay valid.
pub const VALIDITY_SECONDS: u64 = 40;
/// No tool costs more.
pub const MAX_PRICE_UNITS: u128 = 3000;
/// Enough for all that the extra agent buys.
const MIN_LIMIT_UNITS: u128 = 2 * MAX_PRICE_UNITS;
const USUAL_UNITS: u128 = 1500;
/// The start of an hour.
const HOUR: u64 = 1_800_000_000;

/// The configuration of one run.
#[derive(Debug)]
pub struct Setup {
    pub start_seconds: u64,
    pub instances: usize,
    /// How many calls each agent has under way.
    pub concurrency: u64,
    pub chain: ChainSetup,
    pub confirm_on_chain: bool,
    pub max_unsettled: u64,
    /// Whether the paywall takes `exact` only over Permit2. Otherwise it offers EIP-3009 too, which gateways prefer.
    pub is_permit2_only: bool,
    /// How long a call waits for a new vendor. With 0, all of the agents' calls can be under way together from the start.
    pub new_vendor_wait_seconds: u64,
    /// The balance of the agents' wallet, and its allowance to Permit2. A storm raises both after a while.
    pub funds_units: u128,
    pub allowance_units: u128,
    pub agent_total_units: u128,
    pub team_hourly_units: u128,
    pub team_rolling_units: u128,
    /// The refund wallet's `maxPerDay`.
    pub daily_refund_units: u128,
}

impl Setup {
    pub fn draw(plan: &Plan, random: &Random) -> Self {
        let unlimited = Self {
            // Most runs cross the turn of an hour.
            start_seconds: HOUR - random.within(0..90),
            instances: random.pick(&[1, 2, 2, 3]),
            concurrency: 1,
            chain: ChainSetup::quick_to_finalize(random.within(1..5)),
            confirm_on_chain: random.one_in(3),
            max_unsettled: random.pick(&[8, 1000, 1000]),
            is_permit2_only: random.one_in(4),
            new_vendor_wait_seconds: plan.seed % 2 * 10,
            funds_units: PLENTY,
            allowance_units: PLENTY,
            agent_total_units: PLENTY,
            team_hourly_units: PLENTY,
            team_rolling_units: PLENTY,
            daily_refund_units: PLENTY,
        };
        let Scenario::Storm { jobs } = plan.scenario else {
            return Self { instances: 1, is_permit2_only: plan.seed % 8 >= 4, ..unlimited };
        };

        // Limits are set close to what the agents try to spend, since a limit that is never reached is not tested.
        let concurrency = (jobs / 40).clamp(2, 24);
        let share =
            |units: u128, percent: Range<u64>| (units * u128::from(random.within(percent)) / 100).max(MIN_LIMIT_UNITS);
        let wanted_units = u128::from(jobs) * USUAL_UNITS;
        let team_calls = u128::from(concurrency) * (AGENTS / TEAMS) as u128;
        let chain = unlimited.chain.for_storm(plan.seed, random);
        Self {
            concurrency,
            // Where finality trails by minutes, a payment expires before its transfer is final.
            confirm_on_chain: unlimited.confirm_on_chain && !chain.is_like_base(),
            // A refund that waits for the next day would spoil the count of idle calls on a chain like Base.
            daily_refund_units: if chain.is_like_base() { PLENTY } else { u128::from(jobs / 100 + 1) * USUAL_UNITS },
            chain,
            funds_units: if random.one_in(4) { share(wanted_units, 10..40) } else { PLENTY },
            allowance_units: if random.one_in(3) { share(wanted_units, 5..30) } else { PLENTY },
            agent_total_units: share(wanted_units / AGENTS as u128, 60..130),
            team_hourly_units: share(wanted_units / TEAMS as u128, 50..150),
            team_rolling_units: share(team_calls * USUAL_UNITS, 200..900),
            ..unlimited
        }
    }
}

pub fn team_of(agent: usize) -> usize {
    if agent == EXTRA_AGENT { TEAMS } else { agent % TEAMS }
}
