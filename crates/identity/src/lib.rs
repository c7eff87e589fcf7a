//! Who is calling: agents by their tokens, and other roles and operators by name.

mod callers;
mod error;
mod issuer;
mod key_set;
mod local;
mod remote;
mod verifier;

use bursar_receipt::Principal;
use http::HeaderMap;
use http::header::AUTHORIZATION;
use secrecy::SecretString;
use serde_json::{Map, Value};

pub use callers::{CallerConfig, Callers, guard, guard_untraced};
pub use error::TokenError;
pub use issuer::{IssuerConfig, IssuersConfig, JwksConfig};
pub use key_set::SignatureAlgorithm;
pub use local::{LocalIssuer, NewToken, NotAnIssuerKey};
pub use verifier::Verifier;

/// An agent whose token has been verified. Only a [`Verifier`] makes one.
#[derive(Debug)]
pub struct Identity {
    /// The token's issuer and subject.
    pub principal: Principal,
    /// Every claim: what CEL sees as `jwt`.
    pub claims: Map<String, Value>,
    token: SecretString,
}

impl Identity {
    /// The token itself, for the next role to verify for itself.
    pub fn token(&self) -> &SecretString {
        &self.token
    }
}

/// The token in `Authorization: Bearer`.
pub fn bearer_token(headers: &HeaderMap) -> Option<&str> {
    let (scheme, token) = headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| token.trim())
}

/// A secret's SHA-256. Comparisons and look-ups use it, so that their timing reveals nothing about the secret.
type Fingerprint = [u8; 32];

fn fingerprint(secret: &str) -> Fingerprint {
    <sha2::Sha256 as sha2::Digest>::digest(secret).into()
}
