//! Settles a payment, or joins the settlement that it already has.

use alloy_primitives::B256;
use bursar_scheme::Flow;
use tokio::time::{Instant, timeout_at};

use crate::check::Checked;
use crate::journal::{Admission, Settlement, State};
use crate::lane::Lane;
use crate::refusal::{Reason, Refusal};
use crate::{Facilitator, Settings};

/// The work is done by now, so anything that can still make a block is worth sending.
const MARGIN_SECONDS: u64 = 2;

/// What to say of a payment that has a transaction.
pub(crate) struct Submitted {
    pub(crate) transaction: B256,
    pub(crate) outcome: Result<(), Refusal>,
}

impl Facilitator {
    pub(crate) async fn settle(&self, payment: &Checked, settings: &Settings) -> Result<Submitted, Refusal> {
        let (lane, deadline) = (self.lane(payment)?, Instant::now() + settings.settle_timeout);

        // 1. A repeat is recognised before the chain is asked, which would only say that the nonce is used.
        let settlement = match self.earlier(payment).await? {
            Some(earlier) => earlier,
            // 2. Otherwise the payment is verified and journalled. The tender broadcasts it from there.
            None => match self.take_on(payment, lane, settings).await {
                Ok(settlement) => settlement,
                // A copy may have got there meanwhile, or a write that failed may have been applied after all.
                Err(refusal) => self.earlier(payment).await?.ok_or(refusal)?,
            },
        };
        if settlement.fingerprint != payment.fingerprint() {
            return Err(Reason::NonceUsed.because("this nonce has been used for another authorization"));
        }

        // 3. The answer is what the journal says once the tender has seen a block, or at the deadline.
        let Settlement { id, state, transaction, .. } = self.wait(settlement, lane, deadline).await;
        let outcome = match state {
            State::Pending => {
                Err(Reason::SettlementPending.because("it is not in a block yet; send the same request again"))
            }
            State::Failed(reason) => Err(reason.because("the chain shows that the transfer was not made")),
            // An upfront seller calls no `/verify`, so each success that it hears is another run of its tool.
            State::Settled if settings.report_once || payment.flow == Flow::Upfront => self.report_once(id).await,
            State::Settled => Ok(()),
        };
        Ok(Submitted { transaction, outcome })
    }

    async fn earlier(&self, payment: &Checked) -> Result<Option<Settlement>, Refusal> {
        let (network, authorization) = (payment.asset.network, payment.authorization(0));
        Ok(self.store.read(move |tx| Settlement::holding(tx, network, &authorization)).await?)
    }

    async fn take_on(&self, payment: &Checked, lane: &Lane, settings: &Settings) -> Result<Settlement, Refusal> {
        self.check_payee_at_settlement(payment, settings).await?;
        let verified = self.try_out(payment, lane, settings, MARGIN_SECONDS).await?;
        let (account, now) = (lane.account.clone(), self.host.clock.millis());
        let admitted =
            self.admissions.submit(Admission { account, verified, max_pending: settings.max_pending, now }).await;
        lane.wake.notify_one();
        admitted?
    }

    async fn wait(&self, mut settlement: Settlement, lane: &Lane, deadline: Instant) -> Settlement {
        let (id, mut is_late) = (settlement.id, false);
        while settlement.state == State::Pending && !is_late {
            let news = lane.news.notified();
            is_late = Instant::now() >= deadline;
            // Our tender knows nothing of an instance that has another key.
            let is_news = settlement.relayer != self.relayer || lane.progress.lock().is_past(settlement.nonce);
            if is_late || is_news {
                // If the journal cannot be read, "pending" is still the truth.
                settlement = self.store.read(move |tx| Settlement::get(tx, id)).await.unwrap_or(settlement);
            }
            if settlement.state == State::Pending {
                let _ = timeout_at(deadline, news).await;
            }
        }
        settlement
    }

    async fn report_once(&self, id: i64) -> Result<(), Refusal> {
        let is_first = self.store.write(move |tx| Settlement::claim_report(tx, id)).await?;
        is_first
            .then_some(())
            .ok_or_else(|| Reason::NonceUsed.because("this payment's success has already been reported"))
    }
}
