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

    /// The socket of a role that listens only if gateways in other processes are to call it.
    pub fn for_callers(
        bind: Option<IpAddr>,
        port: Option<u16>,
        tls: Option<&ServerTlsConfig>,
        has_callers: bool,
        problems: &mut Problems,
    ) -> Option<Self> {
        if port.is_none() && (bind.is_some() || tls.is_some() || has_callers) {
            problems.add("port", "`bind`, `tls` and `callers` describe a listener: give it a `port`, or remove them");
        }
        if port.is_some() && !has_callers {
            let example = "{name: gateway, token: {file: PATH}}";
            problems.add("callers", format!("nobody could call this port; name each gateway, such as {example}"));
        }
        Self::resolve(bind, port?, tls, problems)
    }

    /// Takes the address.
    pub async fn listen(&self) -> Result<Listener, BindError> {
        Ok(Listener::bind(self.address).await?.with_tls(self.tls.clone()))
    }
}
