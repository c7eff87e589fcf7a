//! Finding out whether a facilitator serves a payee, by having it verify a payment from an empty, throwaway wallet.

use alloy_primitives::Address;
use bursar_host::Host;
use bursar_scheme::{Authorization, Instrument};
use bursar_wire::x402::{Envelope, Submission};
use secp256k1::SecretKey;

use super::Unverified;
use crate::claim::Flow;
use crate::offer::Offer;
use crate::refusal::Code;
use crate::settings::Settings;

impl Settings {
    /// The facilitator's words, if it objects to the offer's payee and not merely to the empty wallet.
    pub(super) async fn probe_payee(
        &self,
        Offer { asset, pay_to, .. }: &Offer,
        instrument: Instrument,
        host: &Host,
    ) -> Result<Option<String>, String> {
        let key = SecretKey::from_secret_bytes(host.entropy.bytes()).map_err(|error| error.to_string())?;
        // A hundredth of a token is above the least amount that facilitators take.
        let units = 10_u128.saturating_pow(u32::from(asset.decimals).saturating_sub(2));
        let required = self.requirements(instrument, asset, *pay_to, units, Flow::Last);
        let offer = bursar_scheme::Offer::read(&required).map_err(|error| error.to_string())?;
        let payer = Address::from_raw_public_key(&key.public_key().serialize_uncompressed()[1..]);
        let (valid_before, nonce) = (host.clock.seconds() + self.validity.asked_seconds, host.entropy.bytes::<32>());
        let authorization = Authorization::of(&offer.obligation(payer, valid_before, nonce.into()));
        let payment =
            Envelope::write(&required, None, None, authorization.payload(&authorization.sign(asset, &key)), "");
        match self.facilitator.verify(Submission::write(&payment, &required).into(), host).await {
            Err(Unverified::Payee(said)) => Ok(Some(said)),
            Err(Unverified::Other(refusal)) if refusal.code == Code::Unavailable => Err(refusal.cause),
            _ => Ok(None),
        }
    }
}
