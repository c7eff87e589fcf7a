//! Being an OAuth client of an upstream: finding its issuer, getting tokens, and keeping one fresh.
//!
//! Client credentials need nothing else. A `login` needs a person and a database, so its tokens come from a
//! [`TokenSource`] that is given to the upstream's [`Bearer`].

mod bearer;
mod client;
mod client_credentials;
mod login;
mod server;

pub use bearer::{AccessToken, Bearer, TokenError, TokenSource};
pub use client::{ClientAuth, Grant, Registration, Tokens};
pub(super) use client_credentials::ClientCredentials;
pub use client_credentials::ClientCredentialsConfig;
pub use login::{Login, LoginConfig};
pub use server::{Issuer, ServerMetadata, check_secure_url};

/// How long an issuer has to answer.
pub const ISSUER_TIMEOUT: std::time::Duration = std::time::Duration::from_secs(10);
