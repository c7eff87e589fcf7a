//! Settlement. The facilitator can say that a payment was made; only the chain can say that it was not.

use bursar_money::{Address, Asset};
use bursar_wire::x402::{Payment, Submission};
use bytes::Bytes;
use serde_json::json;

use super::Sale;
use crate::claim::{Claim, Event, Flow, Lease, Order, State};
use crate::facilitator::Verified;
use crate::refusal::Refusal;
use crate::{ROLE, bazaar};

impl Sale<'_> {
    /// Settles a claim that is recorded as `settling`. It is paid if this succeeds.
    pub(super) async fn settle(&self, lease: &mut Lease<'_>, verified: Verified) -> Result<(), Refusal> {
        let event = lease.during(self.submit(&lease.claim().order, verified.into())).await;
        self.conclude(lease, event).await
    }

    /// Takes up an unknown settlement for a buyer who has come back.
    pub(super) async fn settle_again(&self, lease: &mut Lease<'_>) -> Result<(), Refusal> {
        let reason = lease.claim().progress.reason.clone().unwrap_or_default();
        lease.record(Event::Submitting).await?;
        let Claim { order, progress, .. } = lease.claim();
        // A transaction that has been named may yet be mined, and a second one would only burn gas.
        let worth_sending = progress.transaction.is_none() && !self.validity_left(lease).is_zero();
        let look = async {
            match self.shop.evidence(order.key.network).verdict(order.authorization()).await {
                Some(verdict) => verdict,
                // Never a payment that was signed again: the first can still land, and the buyer would pay twice.
                None if worth_sending && order.attempt.seal == self.attempt.seal => self.submit_again(order).await,
                None => Event::Doubted { transaction: None, reason },
            }
        };
        let event = lease.during(look).await;
        self.conclude(lease, event).await
    }

    /// The body for the facilitator, written afresh so that it settles what was checked here and nothing beside it.
    /// The payment id stays behind, since it unlocks the result.
    pub(super) fn submission(&self, asset: &Asset, pay_to: Address, amount_units: u128, flow: Flow) -> Bytes {
        let required = self.shop.settings.requirements(asset, pay_to, amount_units, flow);
        let Payment { authorization, signature, .. } = self.payment;
        // The catalogue gets the seller's own words, whatever the buyer echoed.
        let (resource, listing) = (self.call.resource(), self.call.declaration().map(|it| json!({ bazaar::NAME: it })));
        let payment = Payment::draft(&required, Some(&resource), listing.as_ref(), authorization, signature, "");
        Submission::write(&payment, &required).into()
    }

    async fn submit_again(&self, order: &Order) -> Event {
        let Some(asset) = self.shop.settings.assets.find(order.key.network, order.key.asset) else {
            return Event::Doubted { transaction: None, reason: "the asset has left the configuration".into() };
        };
        self.submit(order, self.submission(asset, order.pay_to, order.amount_units, order.flow)).await
    }

    async fn submit(&self, order: &Order, submission: Bytes) -> Event {
        let (settings, evidence) = (&self.shop.settings, self.shop.evidence(order.key.network));
        let said = settings.facilitator.settle(submission, &self.shop.host).await;
        let transaction = said.transaction_hash();
        let verdict = match (said.success, transaction) {
            (true, _) if !settings.confirm_on_chain => Some(Event::Paid(transaction)),
            (true, Some(transaction)) => evidence.confirmation(&order.authorization(), transaction).await,
            _ => evidence.verdict(order.authorization()).await,
        };
        let reason = || said.error_reason.unwrap_or_else(|| "the chain does not show the transfer yet".into());
        verdict.unwrap_or_else(|| Event::Doubted { transaction, reason: reason() })
    }

    async fn conclude(&self, lease: &mut Lease<'_>, event: Event) -> Result<(), Refusal> {
        // Whatever keeps the outcome from being recorded, the claim is still `settling` and recovery will find it.
        lease.record(event).await.map_err(|_| lease.claim().refusal())?;
        if !matches!(lease.claim().progress.state, State::Settled | State::Serving) {
            return Err(lease.claim().refusal());
        }
        self.shop.host.metrics.paid(ROLE, self.call.binding.into());
        Ok(())
    }
}
