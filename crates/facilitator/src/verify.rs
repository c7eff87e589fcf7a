//! `/verify`: whether a payment would settle now.

use bursar_store::Tx;

use crate::check::CheckedPayment;
use crate::config::Settings;
use crate::facilitator::Facilitator;
use crate::journal::NonceUse;
use crate::refusal::{Reason, Refusal};
use crate::simulate::simulate;

/// How long a payment must stay valid, since the seller has yet to do the work. The official facilitators ask the same.
const MARGIN_SECONDS: u64 = 6;

impl Facilitator {
    pub(crate) async fn verify(&self, payment: &CheckedPayment, settings: &Settings) -> Result<(), Refusal> {
        let network = self.network(payment)?;
        let verified = simulate(payment, network, settings, self.host.clock.seconds(), MARGIN_SECONDS).await?;

        // The chain does not show the settlements that are journalled and not yet mined.
        let (account, max_pending) = (network.account.clone(), settings.max_pending);
        let judge = move |tx: &mut Tx| {
            if NonceUse::find(tx, &verified.hold)?.is_some() {
                return Ok(Err(Reason::NonceUsed.because("this authorization has already been used in a settlement")));
            }
            Ok(account.nonce_if_admissible(tx, &verified, max_pending)?.map(drop))
        };
        let verdict = self.store.read(judge).await?;
        if verdict.as_ref().is_err_and(|refusal| refusal.reason == Reason::Unavailable) {
            // The queue looks full. An idle broadcaster may not have noticed, so wake it.
            network.wake.notify_one();
        }
        verdict
    }
}
