//! Tells operators when the looks at a network keep failing.

use std::time::Duration;

use bursar_chain::Chain;
use bursar_host::{Host, TroubleKind};
use tokio::time::Instant;

use crate::{ROLE, ReconcileError};

/// Failures are a trouble once they have lasted so many poll intervals, or this long.
const POLLS_OF_GRACE: u32 = 30;
const LONGEST_GRACE: Duration = Duration::from_secs(30);

/// Since when each part of the looks at one network has been failing.
pub struct Failures<'a> {
    host: &'a Host,
    chain: &'a Chain,
    books_since: Option<Instant>,
    funds_since: Option<Instant>,
}

impl<'a> Failures<'a> {
    pub fn new(host: &'a Host, chain: &'a Chain) -> Self {
        Self { host, chain, books_since: None, funds_since: None }
    }

    /// Notes how a look went, and for how long the head had been the same block.
    pub fn note(&mut self, books: Option<&ReconcileError>, funds: Option<&ReconcileError>, standstill: Duration) {
        let (network, finality) = (self.chain.network(), self.chain.finality());
        if let Some(error) = books.or(funds) {
            tracing::warn!(role = ROLE, %network, %error, "cannot reconcile; payments stay held");
            self.host.metrics.event(ROLE, "reconcile_failed");
        }
        let grace = self.chain.poll_interval().saturating_mul(POLLS_OF_GRACE).min(LONGEST_GRACE);
        let lasting = |since: &mut Option<Instant>, error: Option<&ReconcileError>| {
            *since = error.map(|_| since.unwrap_or_else(Instant::now));
            error.filter(|_| since.is_some_and(|since| since.elapsed() >= grace)).map(ToString::to_string)
        };
        let advice = format!("Check `networks.{network}.rpc` with `bursar check --online`.");

        // Twice the longest standstill, so that another provider has been tried by then.
        let is_stuck = standstill > 2 * finality.longest_standstill();
        let stuck = is_stuck.then(|| format!("its {finality} block has stopped advancing"));
        let stalled = lasting(&mut self.books_since, books).or(stuck).map(|cause| {
            format!("No payment on {network} is being settled or released, so budgets stay held: {cause}. {advice}")
        });
        let stale = lasting(&mut self.funds_since, funds).map(|cause| {
            format!("The wallet's balance on {network} cannot be read, so a top-up would not show: {cause}. {advice}")
        });
        for (kind, message, has_failed) in [
            (TroubleKind::ReconcilerStalled, stalled, books.is_some()),
            (TroubleKind::BalanceStale, stale, funds.is_some()),
        ] {
            match message {
                Some(message) => self.host.troubles.raise(kind, network, message, self.host.clock.now()),
                None if !has_failed => self.host.troubles.clear(kind, network),
                None => {}
            }
        }
    }
}
