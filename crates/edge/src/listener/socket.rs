//! A role's `port`, `bind` and `tls`, taken together.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use bursar_config::Problems;

use super::{BindError, Listener};
use crate::{ServerTls, ServerTlsConfig};

/// Where a role is to listen, and how.
#[derive(Clone)]
pub struct Socket {
    /// The address and port.
    pub address: SocketAddr,
    /// Its certificate, if it speaks TLS.
    pub tls: Option<ServerTls>,
}

impl Socket {
    /// Reads the certificate. Without `bind`, only this machine can connect.
    pub fn resolve(
        bind: Option<IpAddr>,
        port: u16,
        tls: Option<&ServerTlsConfig>,
        problems: &mut Problems,
    ) -> Option<Self> {
        let tls = match tls {
            Some(tls) => Some(problems.within("tls", |problems| tls.resolve(problems))?),
            None => None,
        };
        Some(Self { address: SocketAddr::new(bind.unwrap_or(Ipv4Addr::LOCALHOST.into()), port), tls })
    }

    /// Takes the address.
    pub async fn listen(&self) -> Result<Listener, BindError> {
        Ok(Listener::bind(self.address).await?.with_tls(self.tls.clone()))
    }
}
