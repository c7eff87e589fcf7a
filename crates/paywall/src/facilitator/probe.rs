//! Testing a facilitator with a payment from an empty, throwaway wallet, which can move no money.

use alloy_primitives::Address;
use bursar_host::Host;
use bursar_money::Network;
use bursar_scheme::{Authorization, Instrument};
use bursar_wire::x402::{Cause, Envelope, Submission};
use bytes::Bytes;
use http::{Method, StatusCode};
use secp256k1::SecretKey;

use super::breaker::Probe;
use super::{Facilitator, Fault};
use crate::claim::Flow;
use crate::offer::Offer;
use crate::settings::Settings;

impl Settings {
    /// The facilitator's answer, if it objects to the offer's payee and not merely to the empty wallet.
    pub(super) async fn probe_payee(
        &self,
        offer: &Offer,
        instrument: Instrument,
        host: &Host,
    ) -> Result<Option<String>, String> {
        match self.facilitator.verify(self.empty_payment(offer, instrument, host)?, host).await.verified {
            Err(Fault { cause: Cause::Payee, detail, .. }) => Ok(Some(detail)),
            Err(Fault { cause: Cause::Account | Cause::Limit | Cause::Passing, detail, .. }) => Err(detail),
            _ => Ok(None),
        }
    }

    /// Whether `/verify` fails for the same cause on a request that holds nothing of a buyer's.
    pub(crate) async fn probe_fails_too(
        &self,
        cause: Cause,
        offer: &Offer,
        instrument: Instrument,
        host: &Host,
    ) -> bool {
        let Ok(payment) = self.empty_payment(offer, instrument, host) else { return false };
        self.facilitator.verify(payment, host).await.verified.is_err_and(|fault| fault.cause == cause)
            || cause == Cause::Passing && self.facilitator.why_not_ready(offer.asset.network, host).await.is_some()
    }

    /// Has the facilitator settle the payment. One that works gets as far as refusing it for the empty wallet.
    pub(crate) async fn probe_settling(&self, offer: &Offer, instrument: Instrument, host: &Host) -> Probe {
        if let Some(detail) = self.facilitator.why_not_ready(offer.asset.network, host).await {
            return Probe::Refused(detail);
        }
        let payment = match self.empty_payment(offer, instrument, host) {
            Ok(payment) => payment,
            Err(detail) => return Probe::Failed(detail),
        };
        match self.facilitator.settle(payment, host).await.fault {
            Some(Fault { cause: Cause::Account, detail, .. }) => Probe::Refused(detail),
            Some(Fault { cause: Cause::Limit | Cause::Passing, detail, .. }) => Probe::Failed(detail),
            Some(_) => Probe::Passed,
            None => Probe::Failed("it reported success for a payment from an empty wallet".into()),
        }
    }

    fn empty_payment(&self, offer: &Offer, instrument: Instrument, host: &Host) -> Result<Bytes, String> {
        let Offer { asset, pay_to, min_units, .. } = offer;
        let key = SecretKey::from_secret_bytes(host.entropy.bytes()).map_err(|error| error.to_string())?;
        // A hundredth of a token is above the least amount that facilitators take.
        let units = 10_u128.saturating_pow(u32::from(asset.decimals).saturating_sub(2)).max(*min_units);
        let required = self.requirements(instrument, asset, *pay_to, units, (Flow::Last, self.validity.asked_seconds));
        let offer = bursar_scheme::Offer::read(&required).map_err(|error| error.to_string())?;
        let payer = Address::from_raw_public_key(&key.public_key().serialize_uncompressed()[1..]);
        let (valid_before, nonce) = (host.clock.seconds() + self.validity.asked_seconds, host.entropy.bytes::<32>());
        let authorization = Authorization::of(&offer.obligation(payer, valid_before, nonce.into()));
        let payment =
            Envelope::write(&required, None, None, authorization.payload(&authorization.sign(asset, &key)), "");
        Ok(Submission::write(&payment, &required).into())
    }
}

impl Facilitator {
    /// Bursar's own facilitator refuses an empty wallet before it looks at its relayer, but tells of that in `/readyz`.
    async fn why_not_ready(&self, network: Network, host: &Host) -> Option<String> {
        if self.cdp.is_some() {
            return None;
        }
        let answer = self.ask(Method::GET, "readyz", Bytes::new(), host).await.ok()?;
        let cause = str::from_utf8(answer.body()).ok()?.strip_prefix("not ready: ")?;
        let words = cause.split(|it: char| !it.is_ascii_alphanumeric() && it != ':');
        let named: Vec<Network> = words.filter_map(|word| word.trim_end_matches(':').parse().ok()).collect();
        let applies =
            answer.status() == StatusCode::SERVICE_UNAVAILABLE && (named.is_empty() || named.contains(&network));
        applies.then(|| self.fault_in("readyz", &answer).detail)
    }
}
