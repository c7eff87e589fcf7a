//! A request's payment, and how it relates to the claims that exist. Its terms have not been checked.

use bursar_mcp::{Admitted, Cancellations};
use bursar_money::Asset;
use bursar_rules::agent_name;
use bursar_scheme::{Obligation, PaymentPayload};
use bursar_store::StoreError;
use sha2::{Digest as _, Sha256};

use crate::call::Call;
use crate::claim::{Claim, Claims, Digest, Fingerprint, RequestKind, payers};
use crate::departure::{client_hash, hash_of_name};
use crate::seller::Seller;
use crate::settings::Settings;

pub struct Payment {
    pub payload: PaymentPayload,
    pub fingerprint: Fingerprint,
    /// Whether the payer's key signed it, for a token of the asset table.
    pub is_signed_by_key: bool,
}

impl Payment {
    pub fn new(payload: PaymentPayload, admitted: &Admitted, call: &Call, settings: &Settings) -> Self {
        let payment = Self { fingerprint: fingerprint(admitted, call, &payload), payload, is_signed_by_key: false };
        let PaymentPayload { authorization, signature, .. } = &payment.payload;
        let signer = payment.asset(settings).map(|asset| authorization.signer(asset, signature));
        Self { is_signed_by_key: signer == Some(Ok(authorization.payer())), ..payment }
    }

    /// What it commits its payer to. `None` if it does not name an EVM network and a token's address.
    pub fn obligation(&self) -> Option<Obligation> {
        let PaymentPayload { accepted, authorization, .. } = &self.payload;
        Some(authorization.obligation(accepted.network()?, accepted.asset()?))
    }

    /// Its token, if the asset table has it.
    pub fn asset<'a>(&self, settings: &'a Settings) -> Option<&'a Asset> {
        self.obligation().and_then(|obligation| settings.assets.find(obligation.network, obligation.asset))
    }

    pub async fn request_kind(&self, claims: &Claims) -> Result<RequestKind, StoreError> {
        let (Some(obligation), fingerprint) = (self.obligation(), self.fingerprint.clone()) else {
            return Ok(RequestKind::New);
        };
        claims.read(move |tables| tables.request_kind(&obligation, &fingerprint)).await
    }

    /// As [`Payment::request_kind`], at the door. The same read finds out whether the payer has paid before, and
    /// whether they are blocked.
    pub async fn look_up(&self, seller: &Seller) -> Result<RequestKind, StoreError> {
        let (Some(obligation), fingerprint) = (self.obligation(), self.fingerprint.clone()) else {
            return Ok(RequestKind::New);
        };
        let (payer, screening) = (obligation.payer, &seller.shared.screening);
        let is_known = self.is_signed_by_key && screening.is_known(payer);
        let _turn = if is_known { None } else { Some(seller.strangers_turn().await) };
        let read = seller.claims.read(move |tables| {
            Ok((payers::standing(tables.tx, payer)?, tables.request_kind(&obligation, &fingerprint)?))
        });
        let (standing, kind) = read.await?;
        if standing.has_paid && !screening.has_paid(payer) {
            screening.note_paid_before(payer);
        }
        Ok(match kind {
            RequestKind::New | RequestKind::TryAgain(_) if standing.is_blocked => RequestKind::Blocked,
            kind => kind,
        })
    }

    /// Whether it is the very payment that made this claim, signature included.
    pub fn made(&self, claim: &Claim) -> bool {
        claim.order.fingerprint.payment_hash == self.fingerprint.payment_hash
    }

    /// Whether it made this claim, or pays this seller in a known token. One for another seller is not a retry.
    pub fn could_pay_for(&self, claim: &Claim, settings: &Settings) -> bool {
        let pay_to = self.payload.authorization.pay_to();
        let pays_us = pay_to == claim.order.obligation.pay_to || settings.offers.iter().any(|it| it.pay_to == pay_to);
        self.made(claim) || pays_us && self.asset(settings).is_some()
    }
}

/// The authenticated principal, as `issuer#subject`.
pub fn caller(admitted: &Admitted) -> Option<String> {
    admitted.caller.as_ref().map(|caller| agent_name(&caller.principal.iss, &caller.principal.sub))
}

fn fingerprint(admitted: &Admitted, call: &Call, payment: &PaymentPayload) -> Fingerprint {
    let PaymentPayload { authorization: signed, signature, id, secret, .. } = payment;
    let can_cancel = id.is_none() && matches!(call, Call::Mcp(..));
    Fingerprint {
        call: call.digest(admitted),
        caller: caller(admitted),
        payment_id: id.as_ref().map(|id| hash(&[signed.payer().as_slice(), id.as_bytes()])),
        secret: secret.as_ref().filter(|_| id.is_none()).map(|it| hash(&[signed.nonce().as_slice(), it.as_bytes()])),
        payment_hash: hash(&[&signed.to_bytes(), signature]),
        client: client_hash(admitted).filter(|_| can_cancel),
        request: Cancellations::call_name(admitted).filter(|_| can_cancel).map(hash_of_name),
    }
}

/// Only the last part may vary in length, so that the parts need no separator.
fn hash(parts: &[&[u8]]) -> Digest {
    parts.iter().fold(Sha256::new(), Sha256::chain_update).finalize().into()
}
