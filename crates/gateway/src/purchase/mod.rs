//! Buying a tool call: steps 2 to 6, each a call whose result the next one needs.
//!
//! Every payment takes this one path. It starts from [`Witnessed`] terms, and only a
//! [`Cleared`](crate::enforcement::Cleared) request is ever sent.

mod authorize;
mod conclude;
mod hearing;
mod offers;
mod send;
mod sign;
mod witness;

use std::sync::Arc;

use bursar_edge::{Entry, Host, Identity, Responder};
use bursar_receipt::{Outcome, Refusal};
use tokio::time::timeout_at;

pub use sign::paid_request;
pub use witness::Binding;

use self::authorize::Permitted;
use self::conclude::Failure;
use self::witness::{Seen, Witnessed};
use crate::ROLE;
use crate::call::Call;
use crate::config::Payments;
use crate::enforcement::{Agent, Cleared};
use crate::line::Line;
use crate::memory::{Bought, Memory};
use crate::peers::Peers;
use crate::refusal::{Refused, unavailable};

/// A gateway that pays, under one version of its settings.
pub struct Buyer {
    pub payments: Arc<Payments>,
    pub peers: Peers,
    pub entry: Entry,
    pub memory: Arc<Memory>,
    pub host: Host,
}

impl Buyer {
    /// Answers one tool call, with at most one payment. It runs detached, so it outlives an agent that hangs up.
    pub async fn serve(&self, call: &Call, responder: Responder) {
        let mut line = self.memory.lines.open(&call.admitted, call.id(), responder);
        // 2. Witness. Nothing is at stake yet, so a closed connection cancels the call, as it would at the vendor.
        let Some(seen) = unless(line.closed(), self.witness(call, &mut line)).await else { return };
        let response = match seen {
            Ok(Seen::Free(response)) => response,
            Ok(Seen::Priced(witnessed)) => match self.entry.require_caller(&call.admitted, &self.host) {
                Ok(identity) => return self.buy(call, &identity, witnessed, line).await,
                Err(rejection) => rejection.into(),
            },
            Err(refusal) => Refused::from(refusal).answer(call, &self.host),
        };
        line.finish(response).await;
    }

    async fn buy(&self, call: &Call, identity: &Identity, witnessed: Witnessed, mut line: Line) {
        let agent = Agent { identity, task: call.task.as_deref() };

        // 3. Authorize: a new reservation, or a join of an earlier purchase.
        let (_place, permitted) = match self.authorize(call, agent, witnessed, &line).await {
            Ok(permitted) => permitted,
            Err(refusal) => return self.refuse(call, refusal.into(), line).await,
        };

        // An earlier attempt may still be at work here, and its result is the one to deliver.
        let turn = timeout_at(permitted.deadline, self.memory.purchase_turns.take(permitted.permit.receipt_id));
        let turn = unless(line.gone(), turn).await;
        let ending = match &turn {
            Some(Ok(_)) => self.obtain(call, agent, &permitted, &mut line).await,
            Some(Err(_)) => Err(unavailable("An earlier try at this purchase is still under way").into()),
            None => Err(hung_up().into()),
        };

        // 6. Deliver, and tell the authority what happened.
        match ending {
            Ok(bought) => self.deliver(call, &permitted, bought, line).await,
            Err(failure) => self.explain(call, &permitted, failure, line).await,
        }
    }

    async fn obtain(
        &self,
        call: &Call,
        agent: Agent<'_>,
        permitted: &Permitted,
        line: &mut Line,
    ) -> Result<Bought, Failure> {
        if let Some(kept) = self.memory.kept.get(permitted.permit.receipt_id) {
            return Ok(kept);
        }
        permitted.may_be_sent(self.host.clock.seconds())?;

        // 4. Sign. Until the payment leaves, an agent that has gone can still be spared it.
        let signed = unless(line.gone(), self.sign(permitted)).await.ok_or_else(hung_up)??;

        // 5. Enforce.
        let cleared = self.enforce(signed.into_request(call, &self.host), call, agent, &permitted.permit.receipt)?;

        // From here the purchase runs to its end. The authority hears of a hang-up at once, so that a retry joins it.
        let gone = line.gone();
        let mut sending = Box::pin(self.send(&cleared, call, permitted, line));
        if let Some(ending) = unless(gone, &mut sending).await {
            return ending;
        }
        tokio::join!(biased; self.report(permitted, Outcome::Undelivered, None, None), sending).1
    }

    fn enforce(
        &self,
        request: http::Request<bytes::Bytes>,
        call: &Call,
        agent: Agent,
        receipt: &str,
    ) -> Result<Cleared, Refusal> {
        let point = &self.payments.enforcement;
        let cleared = point.clear(request, &call.target.name, agent, receipt, self.host.clock.now())?;
        let (receipt, own) = (cleared.receipt(), point.policy().version());
        if receipt.policy_version != own {
            let authority = &receipt.policy_version;
            tracing::warn!(role = ROLE, receipt = %receipt.receipt_id, own, authority, "the policy versions differ");
            self.host.metrics.event(ROLE, "policy_version_differs");
        }
        Ok(cleared)
    }
}

/// The work's result, or `None` if `stop` comes first.
async fn unless<T>(stop: impl Future<Output = ()>, work: impl Future<Output = T>) -> Option<T> {
    tokio::select! {
        biased;
        () = stop => None,
        done = work => Some(done),
    }
}

fn hung_up() -> Refusal {
    unavailable("The call was cancelled")
}
