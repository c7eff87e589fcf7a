//! `/verify`: whether a payment would settle now.

use std::collections::BTreeMap;

use bursar_screening::{Ending, Purpose};
use bursar_store::Tx;

use crate::check::CheckedPayment;
use crate::config::Settings;
use crate::facilitator::Facilitator;
use crate::journal::NonceUse;
use crate::payers::ending;
use crate::refusal::{Reason, Refusal};
use crate::simulate::simulate;

/// How long a payment must stay valid, since the seller has yet to do the work. The official facilitators ask the same.
const MARGIN_SECONDS: u64 = 6;

impl Facilitator {
    pub(crate) async fn verify(&self, payment: &CheckedPayment, settings: &Settings) -> Result<(), Refusal> {
        // What room is left is for settling the payments that have been verified.
        self.store.check_room().await?;
        // Anyone can copy an old payment from the chain, so it must neither cost a call nor count against its payer.
        payment.unexpired(self.host.clock.seconds(), MARGIN_SECONDS)?;
        if self.look_up(payment).await?.is_some() && payment.is_signed_by_key {
            return Err(already_used());
        }
        let (attempt, fingerprint) = (self.payers.attempt(settings), payment.fingerprint());
        let _slot = self.admit_payment(payment, &attempt, Purpose::Sale).await?;
        self.would_settle(payment, settings).await.inspect_err(|refusal| attempt.end(ending(refusal)))?;
        if settings.is_public && self.payers.is_verified(fingerprint) {
            attempt.end(Ending::Copied);
        }
        self.payers.note_verified(fingerprint);
        Ok(())
    }

    async fn would_settle(&self, payment: &CheckedPayment, settings: &Settings) -> Result<(), Refusal> {
        let batcher = self.batcher(payment)?;
        let network = &batcher.network;
        let verified = simulate(payment, network, settings, self.host.clock.seconds(), MARGIN_SECONDS).await?;

        // The chain does not show the settlements that are queued for a batch, or journalled and not yet mined.
        let (account, max_pending, hold) = (network.account.clone(), settings.max_pending, verified.hold);
        let queued =
            batcher.queue.unjournalled().into_iter().filter(|it| (it.payer, it.asset) == (hold.payer, hold.asset));
        let queued: BTreeMap<_, _> = queued.map(|it| (it.nonce, it)).collect();
        let judge = move |tx: &mut Tx| {
            let is_queued = queued.get(&hold.nonce).is_some_and(|it| it.instrument == hold.instrument);
            if is_queued || NonceUse::find(tx, &hold)?.is_some() {
                return Ok(Err(already_used()));
            }
            let mut promised = account.promised(tx, &verified)?;
            for other in queued.values() {
                // It may have been journalled just now, and is then counted already.
                if NonceUse::find(tx, other)?.is_none() {
                    promised.add(other.max_units, other.instrument);
                }
            }
            let free_nonce = account.free_nonce(tx, verified.mined_nonces, max_pending)?;
            Ok(free_nonce.and_then(|_| verified.funds.cover(verified.charge_units, promised)))
        };
        let verdict = self.store.read(judge).await?;
        if verdict.as_ref().is_err_and(|refusal| refusal.reason == Reason::Unavailable) {
            // The queue looks full. An idle broadcaster may not have noticed, so wake it.
            network.wake.notify_one();
        }
        verdict
    }
}

fn already_used() -> Refusal {
    Reason::NonceUsed.because("this authorization has already been used in a settlement")
}
