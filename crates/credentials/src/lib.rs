//! Signs the gateway in to vendors that use OAuth, and keeps the tokens encrypted.
//!
//! `bursar login` takes a [`Target`] through a [`SignIn`] and leaves the tokens in the [`Vault`]. Each gateway is
//! [supplied](Vault::supply) from there, and one of them at a time refreshes what has run out.

mod callback;
mod client;
mod discovery;
mod key;
mod refresh;
mod sign_in;
mod vault;

use std::sync::Arc;

use bursar_config::HttpUrl;
use bursar_edge::oauth::Login;
use bursar_edge::{Client, Host, Upstream};
use bursar_store::StoreError;

pub use crate::client::metadata_document;
pub use crate::key::{Config, Key};
pub use crate::sign_in::{SignIn, SignedIn};
pub use crate::vault::{SCHEMA, Vault, forget, signed_in};

/// A gateway's target that has a `backendAuth.login`.
#[derive(Clone)]
pub struct Target {
    name: String,
    url: HttpUrl,
    login: Arc<Login>,
}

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

impl Target {
    /// `None` if it is reached with no login.
    pub fn of(name: &str, upstream: &Upstream) -> Option<Self> {
        Some(Self { name: name.into(), url: upstream.url().clone(), login: upstream.login()?.clone() })
    }

    fn issuer_client(&self, host: &Host) -> Client {
        host.client.with_tls(self.login.tls.clone())
    }
}

impl From<String> for Error {
    fn from(why: String) -> Self {
        Self::Refused(why)
    }
}
