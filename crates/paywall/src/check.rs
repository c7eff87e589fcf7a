//! The local checks on a payment, in their order of precedence. Each gives the type that the next one needs.

use std::time::Duration;

use alloy_primitives::U256;
use bursar_money::{Address, Asset};
use bursar_scheme::{Instrument, Obligation, PaymentPayload, SignatureError, Unsupported};
use bursar_screening::{Attempt, SignatureCheck};

use crate::offer::{Offer, Scheme};
use crate::payment::Payment;
use crate::price::{Price, Quote};
use crate::refusal::{Code, Refusal};
use crate::seller::Seller;

/// A payment of this call's price, to the payee of its terms.
#[derive(Clone, Copy)]
pub struct Matched<'a> {
    payment: &'a PaymentPayload,
    offer: &'a Offer,
    price: &'a Price,
    obligation: Obligation,
}

/// One that also leaves time for the work and for its settlement.
pub struct Timely<'a>(Matched<'a>);

/// One whose signature is also not known to be wrong. Nothing else can be claimed.
pub struct Checked<'a> {
    matched: Matched<'a>,
    signer: Signer,
}

/// Who stands behind a signature.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Signer {
    /// The payer's key, or the payer's contract by its own answer.
    Payer,
    /// Perhaps the payer's contract. The facilitator's word for it can start a sale, and never fetches a result.
    Unproven {
        /// Whether the chain said that no deployed wallet accepts it. Otherwise the chain did not answer.
        was_rejected: bool,
    },
}

/// The payment is compared with the configuration's terms, and never with those that the buyer echoes.
pub async fn against_terms<'a>(
    payment: &'a PaymentPayload,
    quote: &'a Quote,
    seller: &'a Seller,
) -> Result<Matched<'a>, Refusal> {
    let PaymentPayload { accepted, authorization, .. } = payment;
    let (instrument, offers) = (instrument(payment)?, &seller.settings.offers);
    let scheme = quote.price.scheme();
    if instrument.is_metered() != (scheme == Scheme::Upto) {
        return Err(Code::UnsupportedScheme.because(format!("this call is sold under the {scheme} scheme")));
    }
    let with_instrument = |offer: &Offer| instrument.is_metered() || offer.instrument == instrument;
    require(offers.iter().any(with_instrument), Code::UnsupportedScheme, "that transfer method is not accepted")?;
    let on_network = |offer: &Offer| with_instrument(offer) && Some(offer.asset.network) == accepted.network();
    require(offers.iter().any(on_network), Code::WrongNetwork, "that network is not accepted")?;
    let is_taken = |(offer, _): &(&Offer, _)| on_network(offer) && Some(offer.asset.address) == accepted.asset();
    let taken = offers.iter().zip(quote.amounts_units.iter().copied()).find(is_taken);
    let (offer, units) = taken.ok_or_else(|| Code::WrongAsset.because("that asset is not accepted"))?;
    let obligation = authorization.obligation(offer.asset.network, offer.asset.address);
    require(obligation.asset == offer.asset.address, Code::WrongAsset, "the signature is for another asset")?;

    let is_our_payee = obligation.pay_to == offer.pay_to || {
        let _turn = seller.strangers_turn().await;
        seller.recent_terms.named_payee(&offer.asset, obligation.pay_to, &seller.claims).await?
    };
    if !is_our_payee || accepted.pay_to() != Some(obligation.pay_to) {
        return Err(Code::WrongPayee.because(format!("the payee is {}", offer.pay_to)));
    }
    if let Some(address) = instrument.facilitator() {
        facilitator(address, offer, seller).await?;
    }
    if let Some(offered) = [authorization.amount(), accepted.amount].into_iter().find(|sum| *sum != U256::from(units)) {
        return Err(Code::AmountMismatch.because(format!("this call costs {units} units, not {offered}")));
    }
    Ok(Matched { payment, offer, price: &quote.price, obligation })
}

/// Only the address that a metered payment names can settle it, so it must be that of current or recent terms.
async fn facilitator(address: Address, offer: &Offer, seller: &Seller) -> Result<(), Refusal> {
    let current = seller.instrument(offer, Scheme::Upto).map(Instrument::facilitator);
    if current == Ok(Some(address)) {
        return Ok(());
    }
    let _turn = seller.strangers_turn().await;
    if seller.recent_terms.named_facilitator(offer.asset.network, address, &seller.claims).await? {
        return Ok(());
    }
    Err(match current {
        Ok(_) => Code::WrongFacilitator.because(format!("{address} is not the facilitator's address in the terms")),
        Err(cause) => Code::Unavailable.because(format!("the facilitator cannot settle this payment: {cause}")),
    })
}

/// The instrument that the payment both names and is signed for.
fn instrument(payment: &PaymentPayload) -> Result<Instrument, Refusal> {
    let accepted = &payment.json["accepted"];

    if let Err(unsupported @ Unsupported::Extra(..)) = bursar_scheme::Offer::read(accepted) {
        return Err(Code::UnsupportedScheme.because(unsupported));
    }
    let named = Instrument::of_offer(accepted).map_err(|unsupported| Code::UnsupportedScheme.because(unsupported))?;
    let is_signed_for = named == payment.authorization.instrument();
    require(is_signed_for, Code::UnsupportedScheme, "the signed message is not the one that `accepted` asks for")?;
    Ok(named)
}

impl<'a> Matched<'a> {
    pub fn in_time(self, now_seconds: u64) -> Result<Timely<'a>, Refusal> {
        let validity = &self.price.validity;
        require(self.obligation.valid_after < now_seconds, Code::NotYetValid, "validAfter has not passed")?;
        let left = Duration::from_secs(self.obligation.valid_before.saturating_sub(now_seconds));
        require(!left.is_zero(), Code::Expired, "validBefore has passed")?;

        let needed = validity.settle_margin + self.price.time_before_settlement();
        if left < needed {
            let cause = format!("{left:?} of validity are left, and the call and its settlement need {needed:?}");
            return Err(Code::InsufficientSettlementTime.because(cause));
        }
        if self.payment.accepted.max_timeout_seconds != validity.asked_seconds {
            return Err(Code::TimeoutMismatch.because(format!("maxTimeoutSeconds is {}", validity.asked_seconds)));
        }
        if left > validity.longest() + validity.clock_skew {
            return Err(
                Code::TimeoutTooLong.because(format!("a payment may be valid for {:?} at most", validity.longest()))
            );
        }
        Ok(Timely(self))
    }
}

impl<'a> Timely<'a> {
    pub async fn signed(
        self,
        payment: &Payment,
        seller: &Seller,
        attempt: &Attempt<'_>,
    ) -> Result<Checked<'a>, Refusal> {
        let Self(matched) = self;
        Ok(Checked {
            signer: signer(payment, &matched.offer.asset, seller, attempt, Code::BadSignature).await?,
            matched,
        })
    }
}

impl<'a> Checked<'a> {
    pub fn offer(&self) -> &'a Offer {
        self.matched.offer
    }

    pub fn price(&self) -> &'a Price {
        self.matched.price
    }

    pub fn obligation(&self) -> Obligation {
        self.matched.obligation
    }

    /// Whether the payer's key or deployed wallet is known to stand behind the signature.
    pub fn is_proven(&self) -> bool {
        self.signer == Signer::Payer
    }

    /// Checks the validity again, after a wait.
    pub fn still_in_time(&self, now_seconds: u64) -> Result<(), Refusal> {
        self.matched.in_time(now_seconds).map(drop)
    }
}

/// A contract wallet's signature may look just like a wrong key's, so the chain is asked which the payer is.
/// If it does not say, the refusal has the code `in_doubt`.
pub async fn signer(
    Payment { payload: payment, is_signed_by_key, .. }: &Payment,
    asset: &Asset,
    seller: &Seller,
    attempt: &Attempt<'_>,
    in_doubt: Code,
) -> Result<Signer, Refusal> {
    if *is_signed_by_key {
        return Ok(Signer::Payer);
    }
    let (payer, evidence) = (payment.authorization.payer(), seller.evidence(asset.network));
    let (chain, hash) = (evidence.chain, payment.authorization.signing_hash(asset));
    let _slot = match attempt.admit_signature(chain, payer, hash, &payment.signature, &seller.shared.in_flight).await? {
        SignatureCheck::Accepted => return Ok(Signer::Payer),
        SignatureCheck::AskAlone(slot) => slot,
    };
    let ask_wallet = async || match evidence.wallet_accepts(payment, asset).await {
        Some(true) => Signer::Payer,
        answer => Signer::Unproven { was_rejected: answer.is_some() },
    };
    let fault = match payment.authorization.signer(asset, &payment.signature) {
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
