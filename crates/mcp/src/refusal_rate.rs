//! `limits.refusals`: one allowance for each agent, whichever step refuses it.

use bursar_config::Rate;
use bursar_host::{Host, RateLimiter, RetryAfter};
use bursar_identity::Identity;

use crate::Limits;

/// The agents' allowances at one role. They outlive a reload.
pub struct RefusalRate {
    limiter: RateLimiter,
    rate: Rate,
}

/// An agent has been refused more often than `limits.refusals` allows.
#[derive(Clone, Copy, Debug, thiserror::Error)]
#[error("this agent has been refused more often than `limits.refusals` ({rate}) allows")]
pub struct TooManyRefusals {
    /// When it has room for another.
    pub wait: RetryAfter,
    rate: Rate,
}

#[derive(Clone, Default)]
struct Allowances(RateLimiter);

impl RefusalRate {
    /// Those of the role that `host` belongs to.
    pub fn new(limits: &Limits, host: &Host) -> Self {
        Self { limiter: host.caches.get::<Allowances>().0, rate: limits.refusals }
    }

    /// Counts one refusal, unless the agent is past its limit.
    pub fn take(&self, agent: &Identity) -> Result<(), TooManyRefusals> {
        self.limiter.take(&agent.principal, self.rate).map_err(|wait| TooManyRefusals { wait, rate: self.rate })
    }
}
