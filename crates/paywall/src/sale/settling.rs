//! Settlement. The facilitator can say that a payment was made; only the chain can say that it was not.

use std::time::Duration;

use bursar_money::{Address, Asset};
use bursar_scheme::PaymentPayload;
use bursar_wire::x402::{Envelope, Submission};
use bytes::Bytes;
use serde_json::json;
use tokio::time::timeout;

use super::Sale;
use crate::claim::{Claim, Event, Flow, Lease, Order};
use crate::evidence::Sought;
use crate::facilitator::Verified;
use crate::refusal::{Code, Refusal};
use crate::{ROLE, bazaar};

/// Nobody watches the chain for a sale while its `/settle` is out, so a repeat is not waited for long.
const RESEND_PATIENCE: Duration = Duration::from_secs(5);
const NOT_ON_CHAIN: &str = "the chain does not show the transfer yet";

/// What came of one `/settle`.
struct Submitted {
    event: Event,
    /// Whether the facilitator reported success.
    is_vouched: bool,
}

impl Sale<'_> {
    /// Settles a claim that is recorded as `settling`, and says whether it is now recorded as paid.
    pub(super) async fn settle(&self, lease: &mut Lease<'_>, verified: Verified) -> bool {
        let submitted = lease.during(self.submit(&lease.claim().order, verified.into())).await;
        self.conclude(lease, submitted).await
    }

    /// Sends `/settle` again for an unknown settlement, unless the chain has decided it or another request is doing so.
    pub(super) async fn settle_again(&self, lease: &mut Lease<'_>) {
        let reason = lease.claim().progress.reason.clone().unwrap_or_default();
        if lease.record(Event::Submitting).await.is_err() {
            return;
        }
        let claim = lease.claim();
        let look_and_send = async {
            match self.shop.evidence(claim.order.key.network).verdict(Sought::of(claim)).await {
                Some(event) => Some(Submitted { event, is_vouched: false }),
                None => timeout(RESEND_PATIENCE, self.submit_again(&claim.order)).await.ok().flatten(),
            }
        };
        let as_before = Submitted { event: Event::Doubted { transaction: None, reason }, is_vouched: false };
        let mut submitted = lease.during(look_and_send).await.unwrap_or(as_before);
        if let Event::Paid(transaction) = submitted.event {
            submitted.event = Event::PaidLate(transaction);
        }
        self.conclude(lease, submitted).await;
    }

    /// A sale that rests on the word of a facilitator which has since been caught lying must be seen on chain.
    pub(super) async fn require_evidence(&self, claim: &Claim) -> Result<(), Refusal> {
        let Some(facilitator) = claim.progress.vouched_by.clone().filter(|_| claim.is_unconfirmed) else {
            return Ok(());
        };
        if self.shop.trusts(facilitator).await {
            return Ok(());
        }
        match self.shop.evidence(claim.order.key.network).verdict(Sought::of(claim)).await {
            Some(Event::Paid(_)) => Ok(()),
            _ => Err(claim.refusal_as(Code::SettlementPending, NOT_ON_CHAIN)),
        }
    }

    /// The body for the facilitator, written afresh so that it settles what was checked here and nothing beside it.
    /// The payment id and the secret stay behind, since they unlock the result.
    pub(super) fn submission(&self, asset: &Asset, pay_to: Address, amount_units: u128, flow: Flow) -> Bytes {
        let required = self.shop.settings.requirements(asset, pay_to, amount_units, flow);
        let PaymentPayload { authorization, signature, .. } = self.payment;
        // The catalogue gets the seller's own words, whatever the buyer echoed.
        let (resource, listing) = (self.call.resource(), self.call.declaration().map(|it| json!({ bazaar::NAME: it })));
        let payment =
            Envelope::write(&required, Some(&resource), listing.as_ref(), authorization.payload(signature), "");
        Submission::write(&payment, &required).into()
    }

    /// `None` if the asset has left the configuration.
    async fn submit_again(&self, order: &Order) -> Option<Submitted> {
        let asset = self.shop.settings.assets.find(order.key.network, order.key.asset)?;
        Some(self.submit(order, self.submission(asset, order.pay_to, order.amount_units, order.flow)).await)
    }

    async fn submit(&self, order: &Order, submission: Bytes) -> Submitted {
        let (shop, facilitator) = (self.shop, &self.shop.settings.facilitator);
        let is_trusted = async { !shop.settings.confirm_on_chain && shop.trusts(facilitator.name()).await };
        let (said, is_trusted) = tokio::join!(biased; facilitator.settle(submission, &shop.host), is_trusted);
        let transaction = said.transaction_hash();
        let verdict = match transaction {
            Some(_) if said.success && is_trusted => Some(Event::Paid(transaction)),
            _ => {
                let sought = Sought { authorization: order.authorization(), transaction };
                shop.evidence(order.key.network).verdict(sought).await
            }
        };
        let reason = said.error_reason.unwrap_or_else(|| NOT_ON_CHAIN.into());
        Submitted { event: verdict.unwrap_or(Event::Doubted { transaction, reason }), is_vouched: said.success }
    }

    async fn conclude(&self, lease: &mut Lease<'_>, Submitted { event, is_vouched }: Submitted) -> bool {
        if is_vouched {
            lease.note_vouched_by(self.shop.settings.facilitator.name());
        }
        if matches!(event, Event::Doubted { .. } | Event::PaidLate(_)) {
            // These give up the lease, so other instances must know by then that the buyer is still here.
            self.renew_attendance().await;
        }
        // Whatever keeps the outcome from being recorded, the claim is still `settling` and recovery will find it.
        let is_paid = lease.record(event).await.is_ok() && lease.claim().progress.state.is_paid();
        if is_paid {
            self.shop.host.metrics.paid(ROLE, self.call.binding.into());
        }
        is_paid
    }
}
