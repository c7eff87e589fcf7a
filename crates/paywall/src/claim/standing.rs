//! Retry or replay: how a request stands to the claims that already exist.

use super::{Claim, Digest};
use crate::refusal::{Code, Refusal};

/// What a request must repeat to be a retry.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Attempt {
    /// The call's digest.
    pub call: Digest,
    /// The authenticated principal, as `issuer#subject`.
    pub caller: Option<String>,
    /// A hash of the payer and the `payment-identifier` id.
    pub payment_id: Option<Digest>,
    /// A hash of the challenge's secret. A payment with an id has none here, since the id is its proof.
    pub secret: Option<Digest>,
    /// A hash of the authorization and its signature. An equal seal needs no second look at the signature.
    pub seal: Digest,
    /// Hashes of the names by which any instance can tell that this request was cancelled. A retry need not repeat them.
    pub client: Option<Digest>,
    pub request: Option<Digest>,
}

/// What the existing claims make of a request.
#[derive(Debug)]
pub enum Standing {
    /// Nothing stands in its way.
    New,
    /// This very payment was tried for this call, and failed before settlement.
    TryAgain(Claim),
    /// It is answered from this claim, with no second run or charge.
    Retry(Claim),
    /// Its authorization belongs to another request.
    Replay,
    /// Its id belongs to another call.
    IdConflict,
}

impl Standing {
    /// The claim that answers the request, if one does, or else why the request cannot have a claim of its own.
    pub fn precedent(self) -> Result<Option<Claim>, Refusal> {
        match self {
            Self::New | Self::TryAgain(_) => Ok(None),
            Self::Retry(claim) => Ok(Some(claim)),
            Self::Replay => Err(Code::Replay.because("this authorization has been used")),
            Self::IdConflict => Err(Code::PaymentIdConflict.because("this payment id belongs to another call")),
        }
    }
}

impl Attempt {
    /// `of_nonce` is the claim on the same authorization; `of_id` is the one with the same id that may be charged.
    pub fn standing(&self, of_nonce: Option<Claim>, of_id: Option<Claim>) -> Standing {
        match (of_nonce, of_id) {
            (Some(claim), _) if !self.repeats(&claim) => Standing::Replay,
            (_, Some(claim)) if self.repeats(&claim) => Standing::Retry(claim),
            (Some(claim), _) if claim.order.attempt.seal != self.seal => Standing::Replay,
            (Some(claim), _) if !claim.progress.may_try_again => Standing::Retry(claim),
            (_, Some(_)) => Standing::IdConflict,
            (Some(claim), None) => Standing::TryAgain(claim),
            (None, None) => Standing::New,
        }
    }

    /// Whether the request holds something that neither the chain nor a facilitator shows.
    pub fn has_proof(&self) -> bool {
        self.payment_id.is_some() || self.secret.is_some()
    }

    fn repeats(&self, claim: &Claim) -> bool {
        let first = &claim.order.attempt;
        (&self.call, &self.caller) == (&first.call, &first.caller)
            && (&self.payment_id, &self.secret) == (&first.payment_id, &first.secret)
    }
}
