//! Who may use the console: signing in and out, sessions, and telling the console's own forms from another site's.

mod cookies;
pub(crate) mod cross_site;
mod entrance;
pub(crate) mod oidc;
mod session;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use bursar_host::Entropy;
use sha2::{Digest, Sha256};

pub(crate) use entrance::routes;
pub use session::SCHEMA;
pub(crate) use session::Session;

/// 256 random bits, fit for a cookie or a URL.
fn new_secret(entropy: &Entropy) -> String {
    URL_SAFE_NO_PAD.encode(entropy.bytes::<32>())
}

/// SHA-256, in the form that PKCE calls `S256`.
fn digest(text: &str) -> String {
    URL_SAFE_NO_PAD.encode(Sha256::digest(text))
}

/// Compares digests, so that the time taken says nothing of the secret.
fn is_same_secret(shown: &str, wanted: &str) -> bool {
    digest(shown) == digest(wanted)
}
