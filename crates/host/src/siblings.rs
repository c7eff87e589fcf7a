//! How a listener knows a request from another role of its own process, such as a gateway's to its paywall.

use std::collections::BTreeSet;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::Arc;

use http::{HeaderMap, HeaderName, HeaderValue, Request, Uri};
use parking_lot::RwLock;

use crate::Entropy;

const HEADER: HeaderName = HeaderName::from_static("bursar-sibling");

/// A secret of the process, and the listeners that it is sent to. It opens nothing but room in the memory budget.
#[derive(Clone)]
pub(crate) struct Siblings {
    secret: HeaderValue,
    listeners: Arc<RwLock<BTreeSet<SocketAddr>>>,
}

impl Siblings {
    pub fn new(entropy: &Entropy) -> Self {
        let secret = format!("{:032x}", u128::from_be_bytes(entropy.bytes()));
        let mut secret = HeaderValue::try_from(secret).expect("hex is a valid header value");
        secret.set_sensitive(true);
        Self { secret, listeners: Arc::default() }
    }

    pub fn add(&self, listener: SocketAddr) {
        self.listeners.write().insert(listener);
    }

    pub fn remove(&self, listener: SocketAddr) {
        self.listeners.write().remove(&listener);
    }

    /// Adds the secret to a request that goes straight to one of the listeners.
    pub fn mark<Body>(&self, request: &mut Request<Body>) {
        let Some(to) = address(request.uri()) else { return };
        let takes = |own: &SocketAddr| {
            let takes_any = own.ip().is_unspecified() && own.is_ipv4() == to.is_ipv4() && to.ip().is_loopback();
            own.port() == to.port() && (own.ip() == to.ip() || takes_any)
        };
        if self.listeners.read().iter().any(takes) {
            request.headers_mut().insert(HEADER, self.secret.clone());
        }
    }

    /// Takes the header out, and says whether it held the secret.
    pub fn unmark(&self, headers: &mut HeaderMap) -> bool {
        let (shown, secret) = (headers.remove(HEADER), self.secret.as_bytes());
        shown.is_some_and(|shown| aws_lc_rs::constant_time::verify_slices_are_equal(shown.as_bytes(), secret).is_ok())
    }
}

fn address(uri: &Uri) -> Option<SocketAddr> {
    let ip: IpAddr = match uri.host()? {
        "localhost" => Ipv4Addr::LOCALHOST.into(),
        host => host.trim_matches(['[', ']']).parse().ok()?,
    };
    let default_port = if uri.scheme_str() == Some("https") { 443 } else { 80 };
    Some((ip, uri.port_u16().unwrap_or(default_port)).into())
}
