//! Buying a call: steps 2 to 6, each a call whose result the next one needs.
//!
//! Every payment takes this one path. It starts from [`Witnessed`] terms, and only a
//! [`Cleared`](crate::enforcement::Cleared) request is ever sent.

mod answer;
mod authorize;
mod choose;
mod conclude;
mod deliver;
mod hearing;
mod offers;
mod rejoin;
mod select;
mod send;
mod sign;
mod witness;

use std::sync::Arc;

use bursar_host::{Host, trace};
use bursar_identity::Identity;
use bursar_mcp::Limits;
use bursar_receipt::{Outcome, Refusal};
use tokio::time::timeout_at;

use self::authorize::Permitted;
use self::conclude::Failure;
use self::deliver::Obtained;
use crate::call::Call;
use crate::config::Payments;
use crate::enforcement::{Agent, Cleared};
use crate::line::Line;
use crate::memory::Memory;
use crate::peers::Peers;
use crate::refusal::unavailable;
use crate::{ROLE, unless};
pub use rejoin::Begun;
pub use select::is_older;
pub use sign::paid_request;
pub use witness::{Seen, WANTS_CREDENTIAL, Witnessed, no_response, not_reached, witness};

/// A gateway that pays, under one version of its settings.
pub struct Buyer {
    pub payments: Arc<Payments>,
    pub peers: Peers,
    pub limits: Limits,
    pub memory: Arc<Memory>,
    pub host: Host,
}

impl Buyer {
    /// Answers a call whose terms step 2 has witnessed, with at most one payment.
    pub async fn buy(&self, call: &Call, identity: &Identity, witnessed: &Witnessed, mut line: Line) {
        let agent = Agent { identity, task: call.labels.task.as_deref() };

        // 3. Authorize: a new reservation, or a join of an earlier purchase.
        let permitted = match self.choose(call, agent, witnessed) {
            Ok(mut chosen) => loop {
                match self.authorize(call, agent, &chosen, None, &line).await {
                    Err(refusal) if chosen.fall_back(&refusal) => {}
                    answer => break answer,
                }
            },
            Err(refusal) => {
                let Some(back) = Box::pin(self.rejoin(call, identity, Some(&refusal), line)).await else { return };
                line = back;
                Err(refusal)
            }
        };
        match permitted {
            Ok((_place, permitted)) => self.fulfil(call, agent, &permitted, line).await,
            Err(refusal) => line.refuse(refusal.into(), call.about(), &self.host).await,
        }
    }

    async fn fulfil(&self, call: &Call, agent: Agent<'_>, permitted: &Permitted, line: Line) {
        let attempt = self.attempt(call, agent, permitted, line);
        // A key says which calls are retries. Without one, it matters whether this gateway is alive.
        tokio::select! {
            biased;
            () = attempt => {}
            never = self.memory.heartbeats.send(&self.memory.reports, &self.peers), if permitted.idempotency_key.is_none() => match never {},
        }
    }

    async fn attempt(&self, call: &Call, agent: Agent<'_>, permitted: &Permitted, mut line: Line) {
        // An earlier attempt may still be at work here, and its result is the one to deliver.
        let turn = timeout_at(permitted.deadline, self.memory.purchase_turns.take(permitted.permit.receipt_id));
        let turn = unless(line.gone(), turn).await;
        let ending = match &turn {
            Some(Ok(_)) => self.obtain(call, agent, permitted, &mut line).await,
            Some(Err(_)) => Err(unavailable("An earlier try at this purchase is still under way").into()),
            None => Err(hung_up().into()),
        };

        // 6. Deliver, and tell the authority what happened.
        match ending {
            Ok(obtained) => self.deliver(call, permitted, obtained, line).await,
            Err(failure) => self.explain(call, permitted, failure, line).await,
        }
    }

    async fn obtain(
        &self,
        call: &Call,
        agent: Agent<'_>,
        permitted: &Permitted,
        line: &mut Line,
    ) -> Result<Obtained, Failure> {
        match self.memory.kept.get(permitted.permit.receipt_id) {
            // A copy of the paid request, such as a proxy's retry, may since have run the tool and been charged.
            Some(kept) if kept.is_error() && permitted.is_settled() && permitted.vendor_recognises_retries() => {
                self.pay(call, agent, permitted, line).await.or(Ok(Obtained::Held(kept)))
            }
            Some(kept) => Ok(Obtained::Held(kept)),
            None => self.pay(call, agent, permitted, line).await,
        }
    }

    async fn pay(
        &self,
        call: &Call,
        agent: Agent<'_>,
        permitted: &Permitted,
        line: &mut Line,
    ) -> Result<Obtained, Failure> {
        permitted.may_be_sent(self.host.clock.seconds())?;

        // 4. Sign. Until the payment leaves, an agent that has gone can still be spared it.
        let signed = unless(line.gone(), self.sign(permitted)).await.ok_or_else(hung_up)??;

        let gone = line.gone();
        let mut sending = Box::pin(trace::call("pay", async {
            // 5. Enforce.
            let cleared =
                self.enforce(signed.into_request(call, &self.host), call, agent, &permitted.permit.receipt)?;
            self.send(&cleared, call, permitted, line).await
        }));

        // From here the purchase runs to its end. The authority hears of a hang-up at once, so that a retry joins it.
        tokio::select! {
            biased;
            ending = &mut sending => ending,
            () = gone => tokio::join!(biased; self.report(call, permitted, permitted.report(Outcome::Undelivered)), sending).1,
        }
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

pub fn hung_up() -> Refusal {
    unavailable("The call was cancelled")
}
