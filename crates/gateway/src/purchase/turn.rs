//! Within step 3: a call waits while its vendor has yet to answer too many earlier payments.
//!
//! The authority says whether it must. Of one agent's calls that wait for one vendor here, only the first asks again.

use std::time::Duration;

use bursar_host::Backoff;
use bursar_mcp::Cancellation;
use bursar_receipt::Refusal;
use jiff::Timestamp;
use tokio::time::{Instant, sleep};

use crate::ROLE;
use crate::age::is_older;
use crate::agent_connection::AgentConnection;
use crate::buyer::Buyer;
use crate::call::AgentCall;
use crate::enforcement::Agent;
use crate::memory::TurnGuard;
use crate::refusal::{cancelled, unavailable};
use crate::wait::{is_hasty, progress_token};

const BACKOFF: Backoff = Backoff::new(Duration::from_millis(10), Duration::from_millis(200));
/// How often a call looks at the clock. It is longer than any pause of [`BACKOFF`].
const TICK: Duration = Duration::from_millis(250);
const PROGRESS_EVERY: Duration = Duration::from_secs(2);
/// A hasty client's calls wait only this fraction of `newVendorWait`.
const HASTY_DIVISOR: u32 = 10;
/// A call stops waiting so long before its token or card expires.
const EXPIRY_SECONDS: u64 = 2;

/// When a vendor's terms were seen, and how long they may wait to be paid.
#[derive(Clone, Copy)]
pub struct Freshness<'a> {
    pub seen_at: Timestamp,
    pub window: Duration,
    /// For a route, the call to each of its vendors.
    pub route_calls: &'a [&'a AgentCall],
}

/// One call's place among those that wait.
pub(super) struct Turn<'a> {
    /// Held while it is the first.
    first: Option<TurnGuard<'a>>,
    backoff: Backoff,
    progress_at: Instant,
    terms: Option<Freshness<'a>>,
    /// The end of its session, and a cancellation that may be meant for it. Either may come while the authority is asked.
    endings: Option<[Cancellation; 2]>,
}

impl Freshness<'_> {
    /// For a call that is not a route's.
    pub fn usual(seen_at: Timestamp) -> Self {
        Self { seen_at, window: Duration::from_secs(30), route_calls: &[] }
    }
}

impl<'a> Turn<'a> {
    pub fn new(terms: Option<Freshness<'a>>) -> Self {
        Self { first: None, backoff: BACKOFF, progress_at: Instant::now() + PROGRESS_EVERY, terms, endings: None }
    }
}

impl Buyer {
    /// Waits until the authority is to be asked again. `had_waited` is what it was last told. Once the terms are stale this
    /// fails with [`Refusal::not_its_turn`], and the call is to start again.
    pub(super) async fn wait_for_turn<'a>(
        &'a self,
        turn: &mut Turn<'a>,
        call: &AgentCall,
        agent: Agent<'_>,
        had_waited: bool,
        connection: &mut AgentConnection,
    ) -> Result<(), Refusal> {
        if call.queued_at.set(self.host.clock.now()).is_ok() {
            self.host.metrics.event(ROLE, "call_queued");
        }
        let cancellations = &self.memory.cancellations;
        let [session, maybe_cancelled] = turn.endings.get_or_insert_with(|| {
            [cancellations.register_session(&call.admitted), cancellations.register_wait(&call.admitted)]
        });
        let queue = (call.target.name.clone(), agent.identity.principal.clone());
        loop {
            if Instant::now() >= turn.progress_at {
                turn.progress_at = Instant::now() + PROGRESS_EVERY;
                connection
                    .report_waiting(progress_token(&call.admitted), "Waiting for the vendor to answer earlier calls.");
            }
            let next_try = async {
                match turn.first {
                    Some(_) => turn.backoff.wait().await,
                    None => turn.first = Some(self.memory.turn_locks.lock(queue.clone()).await),
                }
            };
            let is_due = tokio::select! {
                biased;
                () = connection.abandoned() => return Err(cancelled()),
                () = session.token().cancelled() => return Err(cancelled()),
                () = maybe_cancelled.token().cancelled() => return Err(unavailable("A call with this id was cancelled")),
                () = self.host.tasks.draining() => return Err(unavailable("The gateway is shutting down")),
                () = next_try => true,
                () = sleep(TICK) => false,
            };
            if turn.terms.is_some_and(|terms| is_older(terms.seen_at, terms.window, self.host.clock.now())) {
                return Err(Refusal::not_its_turn());
            }
            if is_due || (!had_waited && self.has_waited_for_turn(call)) {
                return Ok(());
            }
        }
    }

    /// Fails with [`Refusal::not_its_turn`] if another try at a route's call has gone to another vendor during the wait.
    /// The authority would not know this one for its retry, so it is to start again, and follow that try.
    pub(super) async fn check_route(&self, turn: &Turn<'_>, call: &AgentCall, agent: Agent<'_>) -> Result<(), Refusal> {
        let Some(calls) = turn.terms.map(|terms| terms.route_calls).filter(|calls| calls.len() > 1) else {
            return Ok(());
        };
        match self.recall(calls, agent.identity, false).await? {
            Some(index) if !std::ptr::eq(calls[index], call) => Err(Refusal::not_its_turn()),
            _ => Ok(()),
        }
    }

    /// Whether the call has waited as long as it may for a new vendor.
    pub(super) fn has_waited_for_turn(&self, call: &AgentCall) -> bool {
        let usual = self.payments.new_vendor_wait;
        let Some(queued_at) = call.queued_at.get() else { return usual.is_zero() };
        let (longest, now) =
            (if is_hasty(&call.admitted) { usual / HASTY_DIVISOR } else { usual }, self.host.clock.now());
        let expires_at = call.admitted.caller.as_ref().map_or(u64::MAX, |caller| caller.expires_at);
        now.duration_since(*queued_at).unsigned_abs() >= longest
            || self.host.clock.seconds() + EXPIRY_SECONDS >= expires_at
    }
}
