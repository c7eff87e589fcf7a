//! Running the tool, before its payment is settled or after.

use std::time::Duration;

use bursar_config::Span;
use bursar_host::{memory, trace};
use bursar_mcp::{Cancellations, Responder};
use bursar_rules::Expression;
use bursar_wire::json::Object;
use bursar_wire::x402::header;
use tokio::time::{Instant, sleep};

use super::holding::FIRST_RESEND_PAUSE;
use super::{Deliverable, Sale};
use crate::call::Call;
use crate::check::Checked;
use crate::claim::{Claim, Event, Lease, PaidRun};
use crate::departure::{client_hash, hash_of_name};
use crate::facilitator::Verified;
use crate::names::ROLE;
use crate::ping::{PingFailure, ping_upstream};
use crate::price::Usage;
use crate::refusal::{Code, Refusal};
use crate::run::{Answer, Failure, Run};
use crate::{download, tool};

impl<'a> Sale<'a> {
    pub(super) async fn run_then_settle(
        &self,
        mut lease: Lease<'a>,
        checked: &Checked<'_>,
        verified: Verified,
        responder: &mut Responder,
    ) -> Result<Deliverable<'a>, Refusal> {
        let left = self.validity_left(&lease).saturating_sub(self.seller.settings.validity.settle_margin);
        if left.is_zero() {
            let refusal = Code::InsufficientSettlementTime.because("verifying the payment used up the tool's time");
            return lease.record(Event::Failed(refusal.cause.clone())).await.and(Err(refusal));
        }
        let time_limit = async {
            if let Some(timeout) = self.timeout().filter(|timeout| *timeout < left) {
                if let Ok(cause) = tokio::time::timeout(left, expire_after(timeout, || Duration::ZERO)).await {
                    return cause;
                }
            } else {
                sleep(left).await;
            }
            "the tool did not finish within the payment's validity, less `settleMargin`; its price needs a longer `timeout`".into()
        };
        let started = Instant::now();
        let cause = match lease.during(self.run(lease.claim(), time_limit, responder)).await {
            Run::Failed(Failure { answer, reason, may_repeat }) => {
                lease.record(if may_repeat { Event::Failed(reason) } else { Event::CutOff(reason) }).await?;
                return Ok(Deliverable::Unpaid(answer));
            }
            Run::Succeeded(result) if !self.validity_left(&lease).is_zero() => {
                match self.charge(checked, lease.claim(), &result, started.elapsed()) {
                    Ok(units) => return self.store_and_settle(lease, verified, result, units, responder).await,
                    Err(cause) => cause,
                }
            }
            Run::Down(cause) => {
                return lease.record(Event::Failed(cause.clone())).await.and(Err(Code::Unavailable.because(cause)));
            }
            Run::Succeeded(_) => "the payment expired while the tool ran".into(),
            Run::CutOff(cause) => cause,
        };
        lease.record(Event::CutOff(cause)).await?;
        Err(lease.claim().refusal())
    }

    /// If a charge cannot be worked out, the result is withheld. Otherwise a buyer could make calls that cost nothing.
    fn charge(&self, checked: &Checked, claim: &Claim, answer: &Answer, elapsed: Duration) -> Result<u128, String> {
        let result = |charge: &Expression| match answer {
            Answer::Mcp(reply) => reply.body().result().map_or("null".into(), Object::to_bytes),
            Answer::Api(answer) => answer.result_for(charge),
        };
        let tool = claim.order.tool.as_str();
        let usage =
            Usage { call: self.request.call.price_input(&self.request.admitted, tool), result: &result, elapsed };
        checked.price().charge(checked.offer(), claim.order.obligation.max_units, &usage).map_err(|error| {
            tracing::error!(role = ROLE, sale = claim.id, tool, %error, "cannot evaluate a price's `charge`; the result is withheld");
            self.seller.host.metrics.event(ROLE, "charge_failed");
            format!("the seller cannot work out this call's charge, so its result is withheld: {error}")
        })
    }

    /// The charge is stored with the result, so that every `/settle` of this payment asks for the same amount.
    async fn store_and_settle(
        &self,
        mut lease: Lease<'a>,
        verified: Verified,
        result: Answer,
        charge_units: u128,
        responder: &mut Responder,
    ) -> Result<Deliverable<'a>, Refusal> {
        lease.record_with(Event::Charged(charge_units), result.to_bytes()).await?;
        if charge_units == 0 || self.settle(&mut lease, verified).await {
            return Ok(Deliverable::Paid(Box::new(lease), result));
        }
        // The result is stored, and need not stay in memory while the request is held.
        drop(result);
        Box::pin(self.finish(lease, FIRST_RESEND_PAUSE, responder)).await
    }

    pub(super) async fn settle_then_run(
        &self,
        mut lease: Lease<'a>,
        verified: Verified,
        responder: &mut Responder,
    ) -> Result<Deliverable<'a>, Refusal> {
        match lease.during(ping_upstream(self.request)).await {
            Some(PingFailure::Down(cause)) => {
                lease.record(Event::Failed(cause.clone())).await.and(Err(Code::Unavailable.because(cause)))
            }
            Some(PingFailure::Refused(answer)) => {
                lease.record(Event::Failed("the upstream refused the caller's session or version".into())).await?;
                Ok(Deliverable::Unpaid(answer))
            }
            None if self.request.is_cancelled() => {
                lease.record(Event::CutOff(tool::CANCELLED.into())).await?;
                Err(lease.claim().refusal())
            }
            None => {
                lease.record(Event::Submitting).await?;
                self.settle(&mut lease, verified).await;
                Box::pin(self.finish(lease, FIRST_RESEND_PAUSE, responder)).await
            }
        }
    }

    /// Runs a call that is already paid for. A request for input counts as its result, and the next round is a new sale.
    pub(super) async fn run_as_paid(
        &self,
        mut lease: Lease<'a>,
        responder: &mut Responder,
    ) -> Result<Deliverable<'a>, Refusal> {
        responder.stream_headers().insert(header::PAYMENT_RESPONSE, header::encode(&lease.claim().settlement()));
        responder.stream_headers().extend(self.collected_header(lease.claim()));
        let paid_run = self.paid_run(lease.claim());
        if (paid_run.client.is_some() || !paid_run.is_cancellable)
            && let Err(error) = lease.during(self.seller.claims.write(move |tables| tables.begin_run(paid_run))).await
        {
            // The call is paid for, so it runs all the same.
            tracing::warn!(role = ROLE, %error, sale = paid_run.sale, "cannot record that a paid call has begun");
        }
        let (abandoned, idle) = (responder.abandoned(), self.seller.settings.entry.limits().upstream_idle);
        let (mut was_abandoned, time_waited) = (false, responder.time_waited());
        let time_limit = async {
            let Some(timeout) = self.timeout() else {
                // Without this, an endless stream would keep its place among `limits.inFlight` for good.
                abandoned.await;
                sleep(idle.0).await;
                was_abandoned = true;
                return format!("the tool went on for `limits.upstreamIdle` ({idle}) after the buyer had gone");
            };
            expire_after(timeout, time_waited).await
        };
        let run = lease.during(self.run(lease.claim(), time_limit, responder)).await;
        let was_taken = !matches!(run, Run::Down(_));
        let was_cut_off = matches!(run, Run::CutOff(_) | Run::Failed(Failure { may_repeat: false, .. }));
        let cause = match run {
            Run::Succeeded(result) => {
                lease.store_or_begin_sending(result.to_bytes()).await?;
                return Ok(Deliverable::Paid(Box::new(lease), result));
            }
            Run::Failed(Failure { reason: cause, .. }) | Run::Down(cause) | Run::CutOff(cause) => cause,
        };
        // The buyer may have read nearly all of the stream before stopping it, so that earns no refund.
        let event = if was_abandoned {
            Event::Cancelled(cause)
        } else if was_taken && self.request.is_cancelled() {
            Event::Cancelled(tool::CANCELLED.into())
        } else if was_taken && self.request.session_end.token().is_cancelled() {
            Event::Cancelled("the buyer ended the session during the call".into())
        } else if was_taken && self.was_stopped_elsewhere(paid_run).await {
            Event::Cancelled("the buyer cancelled the call, or ended its session".into())
        } else if responder.has_begun_body() {
            Event::BrokeOff(cause)
        } else if was_cut_off && !paid_run.is_cancellable {
            Event::EffectUnknown(cause)
        } else {
            Event::Failed(cause)
        };
        lease.record(event).await?;
        Err(lease.claim().refusal())
    }

    fn paid_run(&self, claim: &Claim) -> PaidRun {
        let admitted = &self.request.admitted;
        let is_mcp = matches!(self.request.call, Call::Mcp(..));
        PaidRun {
            sale: claim.id,
            client: client_hash(admitted).filter(|_| is_mcp),
            request: Cancellations::call_name(admitted).filter(|_| is_mcp).map(hash_of_name),
            is_cancellable: self.request.price().is_none_or(|price| price.is_cancellable),
        }
    }

    /// If the store cannot say, the write that ends the run still keeps it from an automatic refund.
    async fn was_stopped_elsewhere(&self, PaidRun { sale, client, .. }: PaidRun) -> bool {
        client.is_some() && self.seller.claims.read(move |tables| tables.is_run_stopped(sale)).await.unwrap_or(false)
    }

    /// The run ends early when `time_limit` resolves, with a sentence that names the limit.
    async fn run(&self, claim: &Claim, time_limit: impl Future<Output = String>, responder: &mut Responder) -> Run {
        match &self.request.call {
            Call::Mcp(server, _) => tool::run(self.request, server, claim, time_limit, responder).await,
            Call::Api(call) => tokio::select! {
                biased;
                run = trace::call("tool", Box::pin(download::run(self.request, call, claim, responder))) => run,
                cause = time_limit => Run::CutOff(cause),
            },
        }
    }

    pub(super) fn validity_left(&self, lease: &Lease) -> Duration {
        let now = Duration::from_millis(self.seller.host.clock.millis().unsigned_abs());
        Duration::from_secs(lease.claim().order.obligation.valid_before).saturating_sub(now)
    }

    fn timeout(&self) -> Option<Duration> {
        self.request.price()?.timeout
    }
}

/// The time in which a finished tool's result waits for memory does not count. Nor does the `time_waited` for the buyer,
/// who could otherwise earn a refund by reading a stream slowly.
async fn expire_after(timeout: Duration, time_waited: impl Fn() -> Duration) -> String {
    const RECHECK: Duration = Duration::from_millis(100);
    let (started, mut allowed) = (Instant::now(), Duration::ZERO);
    loop {
        memory::timeout_at(started + timeout + allowed, std::future::pending::<()>()).await;
        match time_waited() {
            waited if waited > allowed => allowed = waited + RECHECK,
            _ => break,
        }
    }
    format!("the tool did not finish within its `timeout` ({})", Span(timeout))
}
