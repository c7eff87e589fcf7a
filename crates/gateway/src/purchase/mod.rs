//! Buying a call: steps 2 to 6, each a call whose result the next one needs.
//!
//! | Step | File | Result |
//! |---|---|---|
//! | 1. Entry | `../screen.rs`, after the token and the access rules | `Screened` |
//! | 2. Witness | `witness.rs`, then `choose.rs` | `Witnessed`, then `Chosen` |
//! | 3. Authorize | `authorize.rs` | `Permitted` |
//! | If the vendor has yet to answer too many payments | `turn.rs` | |
//! | If a person must approve | `approval.rs`, and then step 1 again | |
//! | 4. Sign | `sign.rs` | `Signed` |
//! | 5. Enforce | `../enforcement/`, then `send.rs` | `Cleared`, then `PaidAnswer` |
//! | 6. Deliver | `deliver.rs`, or `failure.rs` | |
//!
//! Every payment takes this one path. It starts from [`Witnessed`] terms, and only a
//! [`Cleared`](crate::enforcement::Cleared) request is ever sent.

mod approval;
mod authorize;
mod choose;
mod classify;
mod deliver;
mod failure;
mod offers;
mod payment_info;
mod proposal;
mod recall;
mod report;
mod retry;
mod route;
mod send;
mod sign;
mod turn;
mod witness;

use bursar_host::memory::{self, AnswerBuffer};
use bursar_host::trace;
use bursar_identity::Identity;
use bursar_receipt::{Outcome, Refusal, Report};
use tokio::time::timeout_at;

use self::authorize::Permitted;
use self::deliver::PaidAnswer;
use self::failure::AttemptFailure;
use self::turn::Freshness;
use crate::agent_connection::AgentConnection;
use crate::buyer::Buyer;
use crate::call::AgentCall;
use crate::enforcement::{Agent, Cleared};
use crate::refusal::{cancelled, unavailable};
use crate::refusal_limit::AskedAs;
use crate::{ROLE, unless};
pub use approval::Refused;
pub use offers::{check_supported, choose as choose_offer};
pub use sign::paid_request;
pub use witness::{UnpaidAnswer, Witnessed, read_402, witness};

impl Buyer {
    /// Answers a call whose terms step 2 has witnessed, with at most one payment. If step 3 refuses it, the refusal
    /// is returned and not sent.
    pub async fn buy<'a>(
        &self,
        call: &'a AgentCall,
        identity: &Identity,
        witnessed: &Witnessed,
        mut connection: AgentConnection,
    ) -> Option<Refused<'a>> {
        let agent = Agent { identity, task: call.labels.task.as_deref() };

        // 3. Authorize: a new reservation, or a join of an earlier purchase.
        let terms = Some(Freshness::usual(witnessed.at()));
        let permitted = match self.choose(call, agent, witnessed) {
            Ok(mut chosen) => loop {
                match self.authorize(call, agent, &chosen, None, terms, &mut connection).await {
                    Err(refusal) if chosen.fall_back(&refusal) => {}
                    answer => break answer,
                }
            },
            Err(refusal) => Box::pin(self.authorize_retry(call, agent, Some(&refusal), &mut connection))
                .await
                .unwrap_or(Err(refusal)),
        };
        match permitted {
            Ok((_guard, permitted)) => self.fulfil(call, agent, &permitted, connection).await,
            Err(refusal) => {
                return Some(Refused { call, refusal: self.limit_refusal(call, AskedAs::Call, refusal), connection });
            }
        }
        None
    }

    /// Answers a retry from its earlier purchase when there are no fresh terms. If the call is not known to be a retry,
    /// it gives the connection back. `failure` is why there are no terms, or `None` if the vendor sent its own error.
    pub async fn rejoin(
        &self,
        call: &AgentCall,
        identity: &Identity,
        failure: Option<&Refusal>,
        mut connection: AgentConnection,
    ) -> Option<AgentConnection> {
        let agent = Agent { identity, task: call.labels.task.as_deref() };
        match self.authorize_retry(call, agent, failure, &mut connection).await {
            Some(Ok((_guard, permitted))) => self.fulfil(call, agent, &permitted, connection).await,
            Some(Err(refusal)) => connection.refuse(refusal.into(), call.summary(), &self.host).await,
            None => return Some(connection),
        }
        None
    }

    /// Steps 4 to 6.
    async fn fulfil(&self, call: &AgentCall, agent: Agent<'_>, permitted: &Permitted, connection: AgentConnection) {
        let attempt = self.attempt(call, agent, permitted, connection);
        // With an idempotency key, the authority knows which calls are retries. Without one, it needs heartbeats to
        // tell a purchase that is still running from one whose gateway crashed.
        tokio::select! {
            biased;
            () = attempt => {}
            never = self.memory.heartbeats.send(&self.memory.reports, &self.peers), if permitted.idempotency_key.is_none() => match never {},
        }
    }

    async fn attempt(
        &self,
        call: &AgentCall,
        agent: Agent<'_>,
        permitted: &Permitted,
        mut connection: AgentConnection,
    ) {
        // An earlier attempt may still be running in this gateway. Wait for it, and deliver its result.
        let lock = timeout_at(permitted.deadline, self.memory.purchase_locks.lock(permitted.permit.receipt_id));
        let lock = unless(connection.abandoned(), lock).await;
        let ending = match &lock {
            Some(Ok(_)) => self.cached_or_pay(call, agent, permitted, &mut connection).await,
            Some(Err(_)) => Err(unavailable("An earlier try at this purchase is still under way").into()),
            None => Err(cancelled().into()),
        };

        // 6. Deliver, and tell the authority what happened.
        match ending {
            Ok(paid_answer) => self.deliver(call, permitted, paid_answer, connection).await,
            Err(failure) => self.deliver_failure(call, permitted, failure, connection).await,
        }
    }

    async fn cached_or_pay(
        &self,
        call: &AgentCall,
        agent: Agent<'_>,
        permitted: &Permitted,
        connection: &mut AgentConnection,
    ) -> Result<PaidAnswer, AttemptFailure> {
        match self.memory.results.get(permitted.permit.receipt_id) {
            // The cached result is an error, yet the payment settled. A duplicate of the paid request, such as a
            // proxy's retry, may have run the tool since, so ask the vendor again with the same payment.
            Some(cached) if cached.is_error() && permitted.is_settled() && permitted.vendor_recognises_retries() => {
                self.pay(call, agent, permitted, connection).await.or(Ok(PaidAnswer::Buffered(cached)))
            }
            Some(cached) => {
                // Delivering it makes a copy. At the deadline it is delivered whether or not there is room.
                memory::expect_paid_answer();
                let _ =
                    timeout_at(permitted.deadline, AnswerBuffer::until_request_ends().grow_to(cached.size_bytes)).await;
                Ok(PaidAnswer::Buffered(cached))
            }
            None => self.pay(call, agent, permitted, connection).await,
        }
    }

    async fn pay(
        &self,
        call: &AgentCall,
        agent: Agent<'_>,
        permitted: &Permitted,
        connection: &mut AgentConnection,
    ) -> Result<PaidAnswer, AttemptFailure> {
        permitted.may_be_sent(self.host.clock.seconds())?;

        // 4. Sign. The payment has not left yet, so stop if the agent hangs up.
        let signed = unless(connection.abandoned(), self.sign(permitted)).await.ok_or_else(cancelled)??;

        let abandoned = connection.abandoned();
        let mut sending = Box::pin(trace::call("pay", async {
            // 5. Enforce.
            let cleared =
                self.enforce(signed.into_request(call, &self.host), call, agent, &permitted.permit.receipt)?;
            self.send(&cleared, call, permitted, connection).await
        }));

        // From here the purchase runs to its end. A hang-up is reported at once, so that a retry joins this purchase.
        let hang_up = || Report { is_under_way: true, ..permitted.report(Outcome::Undelivered) };
        tokio::select! {
            biased;
            ending = &mut sending => ending,
            () = abandoned => tokio::join!(biased; self.report(call, permitted, hang_up()), sending).1,
        }
    }

    fn enforce(
        &self,
        request: http::Request<bytes::Bytes>,
        call: &AgentCall,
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
