//! The ways in which a signed receipt, grant or seal can fail verification.

/// Why a receipt or grant is not accepted, in the order of the checks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Invalid {
    /// It cannot be read.
    #[error("it is not a well-formed Ed25519 JWS of this version")]
    Malformed,
    /// A grant was given for a receipt, or the reverse.
    #[error("it is another kind of token")]
    WrongKind,
    /// Its `kid` is not in the key set.
    #[error("it is signed by a key that is not in receiptKeys")]
    UnknownKey,
    /// It was forged or altered.
    #[error("its signature does not verify")]
    BadSignature,
    /// It is not from the authority.
    #[error("it names another issuer")]
    WrongIssuer,
    /// It is not for this role.
    #[error("it is for another audience")]
    WrongAudience,
    /// It is too old.
    #[error("it has expired")]
    Expired,
    /// The receipt is genuine, but its decision is a denial.
    #[error("it is a denial")]
    Denial,
    /// The grant's action is not the one that its digest names.
    #[error("its action does not match its digest")]
    WrongDigest,
}

pub(crate) fn require(holds: bool, otherwise: Invalid) -> Result<(), Invalid> {
    if holds { Ok(()) } else { Err(otherwise) }
}
