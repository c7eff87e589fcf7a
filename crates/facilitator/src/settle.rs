//! Settles a payment, or joins the settlement that it already has.

use std::time::Duration;

use alloy_primitives::B256;
use bursar_host::{Holder, Slot};
use bursar_scheme::Flow;
use bursar_screening::{Attempt, Ending, Purpose, Screening};
use tokio::time::{Instant, timeout_at};

use crate::batch::{Batcher, Ticket};
use crate::check::CheckedPayment;
use crate::config::Settings;
use crate::facilitator::Facilitator;
use crate::journal::{NonceUse, SettlementRecord, State};
use crate::network::NetworkState;
use crate::payers::ending;
use crate::refusal::{Reason, Refusal};
use crate::simulate::simulate;

/// The seller has done the work by now, so any payment that can still reach a block is worth sending.
const MARGIN_SECONDS: u64 = 2;
/// A payment waits for its batch for at most this part of `settleTimeout`, and of the time for which it is still valid.
const BATCH_WAIT_DIVISOR: u32 = 10;

/// The outcome of a payment that is in the journal.
pub(crate) struct Submitted {
    /// `None` for a charge of zero.
    pub(crate) transaction: Option<B256>,
    pub(crate) gas_wei: Option<u128>,
    pub(crate) outcome: Result<(), Refusal>,
    /// Whether it was in the journal before this request.
    pub(crate) is_repeat: bool,
}

impl Facilitator {
    pub(crate) async fn settle(&self, payment: &CheckedPayment, settings: &Settings) -> Result<Submitted, Refusal> {
        let (batcher, deadline) = (self.batcher(payment)?, Instant::now() + settings.settle_timeout);
        let take_ticket =
            || (settings.max_batch > 1 && payment.may_share_a_transaction()).then(|| batcher.queue.ticket());
        // A batch waits for the payments that have a ticket, so one that may have to wait itself takes it later.
        let (payer, screening) = (payment.signed.payer(), &self.payers.screening);
        let ticket = if screening.must_wait(payer, settings.failed_payments) { None } else { take_ticket() };

        // 1. A repeat is recognised before the chain is asked, which would only say that the nonce is used.
        if let Some(earlier) = self.look_up(payment).await? {
            drop(ticket);
            return self.repeat(earlier, payment, batcher, deadline, settings).await;
        }

        // 2. Otherwise the payment is verified and journalled. The broadcaster takes it from there.
        let attempt = self.payers.attempt(settings);
        let _slot = match self.admit_settlement(payment, &attempt, settings).await {
            Ok(slot) => slot,
            Err(refusal) => {
                drop(ticket);
                // A concurrent copy may have been settled while this one waited for a shared read.
                let earlier = self.look_up(payment).await?.ok_or(refusal)?;
                return self.repeat(earlier, payment, batcher, deadline, settings).await;
            }
        };
        let submitted = async {
            let entry = match self.journal(payment, batcher, ticket.or_else(take_ticket), settings).await {
                Ok(entry) => entry,
                // A concurrent copy may have been admitted, or a write that failed may have been applied after all.
                Err(refusal) => self.look_up(payment).await?.ok_or(refusal)?,
            };
            self.outcome(entry, payment, batcher, deadline, settings).await
        };
        let submitted = submitted.await;
        let ending = match &submitted {
            Ok(Submitted { outcome: Ok(()), transaction, .. }) => {
                if transaction.is_some() {
                    screening.note_paid(payer, settings.failed_payments);
                }
                Ending::Served
            }
            Ok(Submitted { outcome: Err(refusal), .. }) | Err(refusal) => ending(refusal),
        };
        attempt.end(ending);
        if ending != Ending::Excused {
            self.payers.forget_verified(payment.fingerprint());
        }
        submitted
    }

    /// The seller has done the work for a payment that was verified, so no rate refuses it until it has a verdict.
    async fn admit_settlement(
        &self,
        payment: &CheckedPayment,
        attempt: &Attempt<'_>,
        settings: &Settings,
    ) -> Result<Slot, Refusal> {
        // Anyone can copy such payments from the chain, so they are refused before anything counts against the payer.
        self.former_payees.check_payee_at_settlement(payment, settings).await?;
        payment.unexpired(self.host.clock.seconds(), MARGIN_SECONDS)?;
        if !self.payers.is_verified(payment.fingerprint()) {
            return self.admit_payment(payment, attempt, Purpose::Settlement).await;
        }
        attempt.admit_regardless(&payment.hold(0).obligation);
        self.take_slot(Screening::own_share(payment.signed.payer()))
    }

    async fn repeat(
        &self,
        earlier: NonceUse,
        payment: &CheckedPayment,
        batcher: &Batcher,
        deadline: Instant,
        settings: &Settings,
    ) -> Result<Submitted, Refusal> {
        // Anyone may have seen the payment by now, so it does not count against its payer's share.
        let _slot = self.take_slot(Holder::Caller("repeats".into()))?;
        let submitted = self.outcome(earlier, payment, batcher, deadline, settings).await?;
        Ok(Submitted { is_repeat: true, ..submitted })
    }

    /// The answer is what the journal says once the broadcaster has seen a block, or at the deadline.
    async fn outcome(
        &self,
        entry: NonceUse,
        payment: &CheckedPayment,
        batcher: &Batcher,
        deadline: Instant,
        settings: &Settings,
    ) -> Result<Submitted, Refusal> {
        if entry.fingerprint() != payment.fingerprint() {
            return Err(Reason::NonceUsed.because("this nonce has been used for another authorization"));
        }
        if entry.charge_units() != payment.charge_units {
            let message = format!("this authorization has been used for a charge of {} units", entry.charge_units());
            return Err(Reason::NonceUsed.because(message));
        }

        let (state, transaction, gas_wei) = match &entry {
            NonceUse::Transfer(settlement) => {
                let settlement = self.wait(SettlementRecord::clone(settlement), &batcher.network, deadline).await;
                (settlement.state, Some(settlement.transaction), settlement.gas_wei)
            }
            NonceUse::ZeroCharge { .. } => (State::Settled, None, None),
        };
        let outcome = match state {
            State::Pending => {
                Err(Reason::SettlementPending.because("it is not in a block yet; send the same request again"))
            }
            State::Failed(reason) => {
                Err(reason.because("this settlement is over, and the chain shows no transfer for it"))
            }
            // An upfront seller calls no `/verify`, so each success that it hears is another run of its tool.
            State::Settled if settings.report_once || payment.flow == Flow::Upfront => self.report_once(entry).await,
            State::Settled => Ok(()),
        };
        Ok(Submitted { transaction, gas_wei, outcome, is_repeat: false })
    }

    async fn journal(
        &self,
        payment: &CheckedPayment,
        batcher: &Batcher,
        ticket: Option<Ticket<'_>>,
        settings: &Settings,
    ) -> Result<NonceUse, Refusal> {
        // An upfront payment has not been verified, so this is where its work begins.
        if payment.flow == Flow::Upfront {
            self.store.check_room().await?;
        }
        let verified = simulate(payment, &batcher.network, settings, self.host.clock.seconds(), MARGIN_SECONDS).await?;
        let Some(ticket) = ticket else { return batcher.journal_alone(verified).await };
        let now = self.host.clock.seconds().max(verified.pricing.market.head.timestamp);
        let time_left = Duration::from_secs(verified.hold.valid_before.saturating_sub(now + MARGIN_SECONDS));
        ticket.submit(verified, Instant::now() + time_left.min(settings.settle_timeout) / BATCH_WAIT_DIVISOR).await
    }

    async fn wait(
        &self,
        mut settlement: SettlementRecord,
        network: &NetworkState,
        deadline: Instant,
    ) -> SettlementRecord {
        let (id, mut is_late) = (settlement.id, false);
        while settlement.state == State::Pending && !is_late {
            let progress_changed = network.progress_changed.notified();
            is_late = Instant::now() >= deadline;
            // Our broadcaster knows nothing of an instance that has another key.
            let may_be_finished =
                settlement.relayer != self.relayer || network.progress.lock().is_past(settlement.nonce);
            if is_late || may_be_finished {
                // If the journal cannot be read, "pending" is still the truth.
                settlement = self.store.read(move |tx| SettlementRecord::get(tx, id)).await.unwrap_or(settlement);
            }
            if settlement.state == State::Pending {
                let _ = timeout_at(deadline, progress_changed).await;
            }
        }
        settlement
    }

    async fn report_once(&self, entry: NonceUse) -> Result<(), Refusal> {
        let is_first = self.store.write(move |tx| entry.claim_report(tx)).await?;
        is_first
            .then_some(())
            .ok_or_else(|| Reason::NonceUsed.because("this payment's success has already been reported"))
    }
}
