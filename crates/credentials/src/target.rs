//! What a sign-in is for.

use std::sync::Arc;

use bursar_config::HttpUrl;
use bursar_host::{Client, ClientTls, Host};

use crate::BackendAuth;
use crate::oauth::Login;

/// A gateway's target that has a `backendAuth.login`.
#[derive(Clone)]
pub struct Target {
    pub(crate) name: String,
    pub(crate) url: HttpUrl,
    pub(crate) login: Arc<Login>,
    tls: Option<ClientTls>,
}

impl Target {
    /// `None` if `auth` is not a login.
    pub fn of(name: &str, url: &HttpUrl, auth: &BackendAuth, tls: Option<ClientTls>) -> Option<Self> {
        Some(Self { name: name.into(), url: url.clone(), login: auth.login()?.clone(), tls })
    }

    pub(crate) fn vendor_client(&self, host: &Host) -> Client {
        host.client.with_tls(self.tls.clone())
    }

    pub(crate) fn issuer_client(&self, host: &Host) -> Client {
        host.client.with_tls(self.login.tls.clone())
    }
}
