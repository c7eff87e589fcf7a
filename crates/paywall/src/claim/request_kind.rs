//! Retry or replay: what a request is, given the claims that already exist.

use super::{Claim, Fingerprint};
use crate::refusal::{Code, Refusal};

#[derive(Debug)]
pub enum RequestKind {
    /// No claim has its authorization or its id.
    New,
    /// This very payment was tried for this call, and failed before settlement.
    TryAgain(Claim),
    /// It is answered from this claim, with no second run or charge.
    Retry(Claim),
    /// Its authorization belongs to another request.
    Replay,
    /// Its id belongs to another call.
    IdConflict,
    /// It would begin a sale, and its payer is blocked.
    Blocked,
}

impl RequestKind {
    /// Refuses a request whose authorization or id belongs to another.
    pub fn refuse_conflict(&self) -> Result<(), Refusal> {
        match self {
            Self::New | Self::TryAgain(_) | Self::Retry(_) | Self::Blocked => Ok(()),
            Self::Replay => Err(Code::Replay.because("this authorization has been used")),
            Self::IdConflict => Err(Code::PaymentIdConflict.because("this payment id belongs to another call")),
        }
    }
}

impl Fingerprint {
    /// `of_nonce` is the claim on the same authorization; `of_id` is the one with the same id that may be charged.
    pub fn request_kind(&self, of_nonce: Option<Claim>, of_id: Option<Claim>) -> RequestKind {
        match (of_nonce, of_id) {
            (Some(claim), _) if !self.repeats(&claim) => RequestKind::Replay,
            (_, Some(claim)) if self.repeats(&claim) => RequestKind::Retry(claim),
            (Some(claim), _) if claim.order.fingerprint.payment_hash != self.payment_hash => RequestKind::Replay,
            (Some(claim), _) if !claim.progress.may_try_again => RequestKind::Retry(claim),
            (_, Some(_)) => RequestKind::IdConflict,
            (Some(claim), None) => RequestKind::TryAgain(claim),
            (None, None) => RequestKind::New,
        }
    }

    fn repeats(&self, claim: &Claim) -> bool {
        let first = &claim.order.fingerprint;
        (&self.call, &self.caller) == (&first.call, &first.caller)
            && (&self.payment_id, &self.secret) == (&first.payment_id, &first.secret)
    }
}
