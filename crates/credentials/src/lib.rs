//! The credentials that a role shows its upstreams: fixed keys, OAuth tokens and stored sign-ins.
//!
//! A [`BackendAuth`] says which, and [`oauth`] gets the tokens. A [`HeaderModifier`] adds further headers.
//! `bursar login` runs a [`SignIn`] for a [`Target`] and stores the tokens in the [`Vault`]. Each gateway
//! [reads them](Vault::supply) from there, and one gateway at a time refreshes those that are about to expire.

mod backend_auth;
mod callback;
mod client;
mod discovery;
mod header_modifier;
mod key;
pub mod oauth;
mod record;
mod refresh;
mod sign_in;
mod target;
mod vault;

use bursar_store::StoreError;

pub use crate::backend_auth::{BackendAuth, BackendAuthConfig, KeyConfig, Location, header_value};
pub use crate::client::metadata_document;
pub use crate::header_modifier::{HeaderModifier, HeaderModifierConfig, changeable_header};
pub use crate::key::{Config, Key};
pub use crate::sign_in::{SignIn, SignedIn};
pub use crate::target::Target;
pub use crate::vault::{SCHEMA, Vault, forget, signed_in};

/// Why there is no sign-in. The text holds no secret, but may quote a vendor or an issuer.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The vendor, its issuer or the browser's answer is at fault, or does not fit the configuration.
    #[error("{0}")]
    Refused(String),
    /// The database failed.
    #[error(transparent)]
    Store(#[from] StoreError),
}

impl From<String> for Error {
    fn from(why: String) -> Self {
        Self::Refused(why)
    }
}
