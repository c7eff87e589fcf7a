//! The local checks on a payment, in their order of precedence. Each gives the type that the next one needs.

use std::time::Duration;

use alloy_primitives::U256;
use bursar_money::Asset;
use bursar_scheme::{Instrument, PaymentPayload, SignatureError, Unsupported};

use crate::price::{Price, Quote};
use crate::refusal::{Code, Refusal};
use crate::settings::Validity;
use crate::{Offer, Shop};

/// A payment of this call's price, to the payee of its terms.
#[derive(Clone)]
pub struct Matched<'a> {
    payment: &'a PaymentPayload,
    sum: Sum<'a>,
}

/// One that also leaves time for the work and for its settlement.
pub struct Timely<'a>(Matched<'a>);

/// One whose signature has been looked at. Nothing else can be claimed.
pub struct Checked<'a> {
    sum: Sum<'a>,
    signer: Signer,
}

/// What is being paid, in the configuration's words and not the buyer's.
#[derive(Clone, Copy)]
pub struct Sum<'a> {
    pub offer: &'a Offer,
    pub units: u128,
    pub price: &'a Price,
}

/// Who stands behind a signature.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Signer {
    /// The payer's key, or the payer's contract by its own answer.
    Payer,
    /// Perhaps the payer's contract. The facilitator's word for it can start a sale, and never fetches a result.
    Unproven,
}

pub fn against_terms<'a>(
    payment: &'a PaymentPayload,
    quote: &'a Quote,
    offers: &'a [Offer],
) -> Result<Matched<'a>, Refusal> {
    let PaymentPayload { accepted, authorization, .. } = payment;
    require(
        accepted.scheme == Instrument::EXACT && authorization.instrument() == Instrument::Eip3009,
        Code::UnsupportedScheme,
        "only the exact scheme is accepted",
    )?;
    if let Err(unsupported @ Unsupported::Extra(..)) = bursar_scheme::Offer::read(&payment.json["accepted"]) {
        return Err(Code::UnsupportedScheme.because(unsupported));
    }
    require(
        Instrument::of_offer(&payment.json["accepted"]) == Ok(Instrument::Eip3009),
        Code::UnsupportedScheme,
        "only EIP-3009 is accepted",
    )?;
    let on_network = |offer: &Offer| Some(offer.asset.network) == accepted.network();
    require(offers.iter().any(on_network), Code::WrongNetwork, "that network is not accepted")?;
    let is_taken = |(offer, _): &(&Offer, _)| on_network(offer) && Some(offer.asset.address) == accepted.asset();
    let taken = offers.iter().zip(quote.amounts_units.iter().copied()).find(is_taken);
    let (offer, units) = taken.ok_or_else(|| Code::WrongAsset.because("that asset is not accepted"))?;

    if authorization.pay_to() != offer.pay_to || accepted.pay_to() != Some(offer.pay_to) {
        return Err(Code::WrongPayee.because(format!("the payee is {}", offer.pay_to)));
    }
    if let Some(offered) = [authorization.amount(), accepted.amount].into_iter().find(|sum| *sum != U256::from(units)) {
        return Err(Code::AmountMismatch.because(format!("this call costs {units} units, not {offered}")));
    }
    Ok(Matched { payment, sum: Sum { offer, units, price: &quote.price } })
}

impl<'a> Matched<'a> {
    /// The token excludes both ends of the window.
    pub fn in_time(self, validity: &Validity, now_seconds: u64) -> Result<Timely<'a>, Refusal> {
        let PaymentPayload { accepted, authorization, .. } = self.payment;
        require(
            authorization.obligation(self.sum.offer.asset.network, self.sum.offer.asset.address).valid_after
                < now_seconds,
            Code::NotYetValid,
            "validAfter has not passed",
        )?;
        let left = Duration::from_secs(authorization.valid_before().saturating_sub(now_seconds));
        require(!left.is_zero(), Code::Expired, "validBefore has passed")?;

        let needed = validity.settle_margin + self.sum.price.time_before_settlement();
        if left < needed {
            let cause = format!("{left:?} of validity are left, and the call and its settlement need {needed:?}");
            return Err(Code::InsufficientSettlementTime.because(cause));
        }
        if accepted.max_timeout_seconds != validity.asked_seconds {
            return Err(Code::TimeoutMismatch.because(format!("maxTimeoutSeconds is {}", validity.asked_seconds)));
        }
        if left > validity.longest + validity.clock_skew {
            return Err(
                Code::TimeoutTooLong.because(format!("a payment may be valid for {:?} at most", validity.longest))
            );
        }
        Ok(Timely(self))
    }
}

impl<'a> Timely<'a> {
    pub async fn signed(self, shop: &Shop) -> Result<Checked<'a>, Refusal> {
        let Matched { payment, sum } = self.0;
        Ok(Checked { signer: signer(payment, &sum.offer.asset, shop, Code::BadSignature).await?, sum })
    }
}

impl<'a> Checked<'a> {
    pub fn sum(&self) -> Sum<'a> {
        self.sum
    }

    pub fn signer(&self) -> Signer {
        self.signer
    }
}

/// A contract wallet's signature may look just like a wrong key's, so the chain is asked which the payer is.
/// If it does not say, the refusal has the code `in_doubt`.
pub async fn signer(payment: &PaymentPayload, asset: &Asset, shop: &Shop, in_doubt: Code) -> Result<Signer, Refusal> {
    let (payer, evidence) = (payment.authorization.payer(), shop.evidence(asset.network));
    let ask_wallet = async || {
        if evidence.wallet_accepts(payment, asset).await == Some(true) { Signer::Payer } else { Signer::Unproven }
    };
    let fault = match payment.authorization.signer(asset, &payment.signature) {
        Ok(signer) if signer == payer => return Ok(Signer::Payer),
        // It may carry the wallet's deployment (ERC-6492), so no code need be there yet.
        Err(SignatureError::Length) if payment.signature.len() > 65 => return Ok(ask_wallet().await),
        Ok(_) => "the signature is not the payer's".to_owned(),
        Err(error) => error.to_string(),
    };
    match evidence.is_contract(payer).await {
        Some(true) => Ok(ask_wallet().await),
        Some(false) => Err(Code::BadSignature.because(fault)),
        None => {
            Err(in_doubt.because(format!("{fault}, and the chain cannot be asked whether the payer is a contract")))
        }
    }
}

fn require(holds: bool, code: Code, otherwise: &str) -> Result<(), Refusal> {
    if holds { Ok(()) } else { Err(code.because(otherwise)) }
}
