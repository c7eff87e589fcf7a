//! The checks on a payment that need no chain.

use alloy_primitives::{Address, B256, Bytes, U256, keccak256};
use bursar_chain::{Hold, Since};
use bursar_money::Asset;
use bursar_scheme::{Authorization, Flow, Instrument, Offer, PaymentPayload, Unsupported};
use bursar_wire::x402::{PaymentError, Submission, VERSION};

use crate::config::Settings;
use crate::refusal::{Reason, Refusal};

/// A payment that is what the seller asked for, in an asset that this facilitator serves.
pub(crate) struct CheckedPayment {
    pub(crate) asset: Asset,
    pub(crate) signed: Authorization,
    pub(crate) signature: Bytes,
    pub(crate) flow: Flow,
    pub(crate) max_timeout_seconds: u64,
    _checked: (),
}

pub(crate) fn check(submission: Submission, settings: &Settings) -> Result<CheckedPayment, Refusal> {
    let Submission { x402_version, payment_payload, payment_requirements: requirements } = submission;
    if x402_version.is_some_and(|version| version != VERSION) {
        return Err(Reason::InvalidVersion.because(PaymentError::UnsupportedVersion));
    }
    let offer = Offer::read(&requirements).map_err(|error| match error {
        Unsupported::Scheme(_) | Unsupported::Extra(..) => Reason::UnsupportedScheme.because(error),
        Unsupported::Network(_) => Reason::InvalidNetwork.because(error),
        Unsupported::Malformed(_) => Reason::InvalidPaymentRequirements.because(error),
    })?;
    let asset = served(&offer, settings)?;
    let differs = |key, pinned: &str| requirements["extra"][key].as_str().is_some_and(|given| given != pinned);
    if differs("name", &asset.name) || differs("version", &asset.version) {
        let message =
            format!("the domain of {asset} has the name `{}` and the version `{}`", asset.name, asset.version);
        return Err(Reason::InvalidPaymentRequirements.because(message));
    }

    let PaymentPayload { accepted, authorization: signed, signature, .. } = PaymentPayload::read(payment_payload)
        .map_err(|error| match error {
            PaymentError::UnsupportedVersion => Reason::InvalidVersion.because(error),
            PaymentError::Malformed(_) => Reason::InvalidPayload.because(error),
        })?;
    let price = U256::from(offer.amount_units);
    if accepted.scheme != Instrument::EXACT || [offer.instrument, signed.instrument()] != [Instrument::Eip3009; 2] {
        Err(Reason::UnsupportedScheme.because("the payment's scheme is not `exact`"))
    } else if accepted.network() != Some(offer.network) {
        Err(Reason::InvalidNetwork.because(format!("the payment is not on {}", offer.network)))
    } else if accepted.asset() != Some(offer.asset) {
        Err(Reason::InvalidPaymentRequirements.because(format!("the payment is not in {asset}")))
    } else if signed.pay_to() != offer.pay_to || accepted.pay_to() != Some(offer.pay_to) {
        Err(Reason::RecipientMismatch.because(format!("the payment is not to {}", offer.pay_to)))
    } else if signed.amount() != price || accepted.amount != price {
        Err(Reason::ValueMismatch.because(format!("the payment is not of exactly {price} units")))
    } else {
        let Offer { flow, max_timeout_seconds, .. } = offer;
        Ok(CheckedPayment { asset: asset.clone(), signed, signature, flow, max_timeout_seconds, _checked: () })
    }
}

impl CheckedPayment {
    /// What to look for in the journal and on chain.
    pub(crate) fn hold(&self, unused_at_block: u64) -> Hold {
        Hold {
            obligation: self.signed.obligation(self.asset.network, self.asset.address),
            since: Since::Block(unused_at_block),
        }
    }

    /// Tells a repeat of this payment from another payment with the same nonce.
    pub(crate) fn fingerprint(&self) -> B256 {
        keccak256([self.signed.signing_hash(&self.asset).as_slice(), &self.signature].concat())
    }

    /// Refuses a payment that is not valid from `now` for another `margin` seconds.
    pub(crate) fn in_window(&self, now: u64, margin: u64) -> Result<(), Refusal> {
        if self.hold(0).valid_after > now {
            Err(Reason::NotYetValid.because("the payment is not valid yet"))
        } else if self.signed.valid_before() < now.saturating_add(margin) {
            Err(Reason::Expired.because(format!("the payment has expired, or will within {margin} seconds")))
        } else {
            Ok(())
        }
    }
}

fn served<'a>(offer: &Offer, settings: &'a Settings) -> Result<&'a Asset, Refusal> {
    let Offer { network, asset, pay_to, amount_units, .. } = *offer;
    let refuse = |message: String| Reason::InvalidPaymentRequirements.because(message);
    if !settings.serves(network) {
        return Err(Reason::InvalidNetwork.because(format!("this facilitator does not serve {network}")));
    }
    let unlisted = || refuse(format!("{asset} is not among this facilitator's `assets`"));
    let asset = settings.assets.iter().find(|it| (it.network, it.address) == (network, asset)).ok_or_else(unlisted)?;
    if amount_units == 0 || pay_to == Address::ZERO {
        return Err(refuse("a payment of nothing, or to nobody, would only burn gas".into()));
    }
    Ok(asset)
}
