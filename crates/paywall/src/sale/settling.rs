//! Settlement. The facilitator can say that a payment was made; only the chain can say that it was not.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use bursar_money::Asset;
use bursar_scheme::{Obligation, PaymentPayload};
use bursar_wire::x402::{Cause, Envelope, Submission};
use bytes::Bytes;
use serde_json::json;
use tokio::time::timeout;

use super::Sale;
use crate::bazaar;
use crate::claim::{Claim, Event, Lease, Order, State, Transfer};
use crate::facilitator::{Fault, SettleAnswer, Step, Verified};
use crate::finding::TransferQuery;
use crate::names::ROLE;
use crate::refusal::{Code, Refusal, with_detail};

/// Nobody watches the chain for a sale while its `/settle` is out, so a repeat is not waited for long.
const RESEND_TIMEOUT: Duration = Duration::from_secs(5);
const NOT_ON_CHAIN: &str = "the chain does not show the transfer yet";
const NOT_SETTLED: &str = "the facilitator has not reported a settlement";

/// What came of one `/settle`.
struct Submitted {
    event: Event,
    /// Whether the facilitator reported success.
    is_reported_paid: bool,
    /// Why the sale is left in doubt, if it is.
    fault: Option<Fault>,
}

impl Sale<'_> {
    /// Settles a claim that is recorded as `settling`, and says whether it is now recorded as paid in full.
    pub(super) async fn settle(&self, lease: &mut Lease<'_>, _: Verified) -> bool {
        let submitted = lease.during(self.submit(lease.claim())).await;
        self.conclude(lease, submitted.expect("an offer's asset is in the asset table")).await
    }

    /// Sends `/settle` again for an unknown settlement, unless the chain has decided it or another request is doing so.
    pub(super) async fn settle_again(&self, lease: &mut Lease<'_>) {
        let reason = lease.claim().progress.reason.clone().unwrap_or_default();
        if lease.record(Event::Submitting).await.is_err() {
            return;
        }
        let claim = lease.claim();
        let look_and_send = async {
            match self.seller.evidence(claim.order.obligation.network).verdict(TransferQuery::of(claim)).await {
                Some(event) => Some(Submitted { event, is_reported_paid: false, fault: None }),
                None => timeout(RESEND_TIMEOUT, self.submit(claim)).await.ok().flatten(),
            }
        };
        let (event, fault) =
            (Event::Doubted { transaction: None, reason }, Fault::passing("it does not answer /settle"));
        let as_before = Submitted { event, is_reported_paid: false, fault: Some(fault) };
        let mut submitted = lease.during(look_and_send).await.unwrap_or(as_before);
        if let Event::Paid(transfer) = submitted.event {
            submitted.event = Event::PaidLate(transfer);
        }
        self.conclude(lease, submitted).await;
    }

    /// A sale that rests on the word of a facilitator which has since been caught lying must be seen on chain.
    pub(super) async fn require_evidence(&self, claim: &Claim) -> Result<(), Refusal> {
        let Some(facilitator) = claim.progress.reported_by.clone().filter(|_| claim.is_unconfirmed) else {
            return Ok(());
        };
        if self.seller.trusts(facilitator).await {
            return Ok(());
        }
        match self.seller.evidence(claim.order.obligation.network).verdict(TransferQuery::of(claim)).await {
            Some(Event::Paid(transfer)) if transfer.units >= claim.progress.charge_units => Ok(()),
            _ => Err(claim.refusal_as(Code::SettlementPending, NOT_ON_CHAIN)),
        }
    }

    /// The body for the facilitator, written afresh so that it settles what was checked here and nothing else.
    /// The payment id and the secret are left out, since they unlock the result.
    ///
    /// The payment repeats the terms that were signed for, and the requirements name the `units` to take.
    pub(super) fn submission(&self, asset: &Asset, order: &Order, units: u128) -> Bytes {
        let Obligation { instrument, pay_to, max_units, .. } = order.obligation;
        // A retry's price may have been removed since.
        let otherwise = || self.seller.settings.validity.asked_seconds.max(order.lifetime().as_secs());
        let asked_seconds = self.request.price().map_or_else(otherwise, |price| price.validity.asked_seconds);
        let terms =
            |units| self.seller.settings.requirements(instrument, asset, pay_to, units, (order.flow, asked_seconds));
        let (accepted, required) = (terms(max_units), terms(units));
        let PaymentPayload { authorization, signature, .. } = &self.payment.payload;
        // The catalogue gets the seller's own words, whatever the buyer echoed.
        let declaration = self.request.declaration().filter(|_| !self.omits_listing.load(Relaxed));
        let (resource, listing) = (self.request.listed_resource(), declaration.map(|it| json!({ bazaar::NAME: it })));
        let payment =
            Envelope::write(&accepted, Some(&resource), listing.as_ref(), authorization.payload(signature), "");
        Submission::write(&payment, &required).into()
    }

    /// Sends `/settle`. `None` if the asset has left the configuration.
    async fn submit(&self, claim: &Claim) -> Option<Submitted> {
        let (seller, facilitator, order) = (self.seller, &self.seller.settings.facilitator, &claim.order);
        let asset = seller.settings.assets.find(order.obligation.network, order.obligation.asset)?;
        let units = claim.progress.charge_units;
        let submission = self.submission(asset, order, units);
        let is_trusted = async { !seller.settings.confirm_on_chain && seller.trusts(facilitator.name()).await };
        let (answer, is_trusted) = tokio::join!(biased; facilitator.settle(submission, &seller.host), is_trusted);
        let SettleAnswer { said, fault, listing } = answer;
        self.note_listing(Step::Settle, listing, fault.as_ref());
        if let Some(Fault { detail, .. }) = &fault {
            let (sale, facilitator) = (claim.id, facilitator.name());
            tracing::warn!(role = ROLE, sale, facilitator, cause = detail, "a settlement is in doubt");
        }
        let transaction = said.transaction_hash();
        // A facilitator may answer with an earlier settlement of the same payment, which need not have taken this charge.
        let confirms_charge = !order.obligation.instrument.is_metered() || said.amount == Some(units.to_string());
        let verdict = match transaction {
            Some(transaction) if said.success && confirms_charge && is_trusted => {
                Some(Event::Paid(Transfer { transaction, units }))
            }
            _ => {
                let query = TransferQuery { hold: order.hold(), transaction, sighting: None };
                seller.evidence(order.obligation.network).verdict(query).await
            }
        };
        if let Some(event) = verdict {
            return Some(Submitted { event, is_reported_paid: said.success, fault: None });
        }
        let reason = fault.as_ref().map_or(NOT_ON_CHAIN.into(), reason_for_doubt);
        let fault = fault.unwrap_or_else(|| Fault::passing("it reported a success that the chain does not show"));
        Some(Submitted {
            event: Event::Doubted { transaction, reason },
            is_reported_paid: said.success,
            fault: Some(fault),
        })
    }

    async fn conclude(&self, lease: &mut Lease<'_>, Submitted { event, is_reported_paid, fault }: Submitted) -> bool {
        if is_reported_paid {
            lease.note_reported_by(self.seller.settings.facilitator.name());
        }
        if matches!(event, Event::Doubted { .. } | Event::PaidLate(_)) {
            // These give up the lease, so other instances must know by then that the buyer is still here.
            self.renew_presence().await;
        }
        // Whatever keeps the outcome from being recorded, the claim is still `settling` and recovery will find it.
        let is_paid = lease.record(event).await.is_ok() && lease.claim().progress.state.is_paid();
        if is_paid {
            self.seller.host.metrics.paid(ROLE, self.request.call.binding().into());
            self.note_settled(&lease.claim().order);
        } else if let Some(fault) = fault {
            Box::pin(self.judge_settle_fault(lease.claim(), &fault)).await;
        }
        is_paid && lease.claim().progress.state != State::Unserved
    }
}

/// The buyer hears the facilitator's words only if they are about the payer. Others may be about the seller's account.
fn reason_for_doubt(fault: &Fault) -> String {
    let for_buyer = fault.for_buyer.as_deref().filter(|_| fault.cause != Cause::Unexplained);
    with_detail(for_buyer.unwrap_or(NOT_SETTLED), Some(&fault.detail))
}
