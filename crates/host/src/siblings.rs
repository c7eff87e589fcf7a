//! How a listener knows a request from another role of its own process, such as a gateway's to its paywall.

use std::collections::BTreeSet;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;

use http::header::HOST;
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
        let Some(to) = addresses(request.uri()).into_iter().find(|to| self.listens_at(*to)) else { return };
        if request.uri().host() == Some("localhost") && pin_address(request, to).is_none() {
            return;
        }
        request.headers_mut().insert(HEADER, self.secret.clone());
    }

    fn listens_at(&self, to: SocketAddr) -> bool {
        let takes = |own: &SocketAddr| {
            let takes_any = own.ip().is_unspecified() && own.is_ipv4() == to.is_ipv4() && to.ip().is_loopback();
            own.port() == to.port() && (own.ip() == to.ip() || takes_any)
        };
        self.listeners.read().iter().any(takes)
    }

    /// Takes the header out, and says whether it held the secret.
    pub fn unmark(&self, headers: &mut HeaderMap) -> bool {
        let (shown, secret) = (headers.remove(HEADER), self.secret.as_bytes());
        shown.is_some_and(|shown| aws_lc_rs::constant_time::verify_slices_are_equal(shown.as_bytes(), secret).is_ok())
    }
}

/// Where a request may go. TLS needs its name kept, so with TLS `localhost` cannot be tied to one address.
fn addresses(uri: &Uri) -> Vec<SocketAddr> {
    let is_tls = uri.scheme_str() == Some("https");
    let ips: Vec<IpAddr> = match uri.host().unwrap_or_default() {
        "localhost" if !is_tls => vec![Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()],
        host => host.trim_matches(['[', ']']).parse().into_iter().collect(),
    };
    let port = uri.port_u16().unwrap_or(if is_tls { 443 } else { 80 });
    ips.into_iter().map(|ip| (ip, port).into()).collect()
}

/// Has the request dial `to`, since another process may listen at the other address of `localhost`.
fn pin_address<Body>(request: &mut Request<Body>, to: SocketAddr) -> Option<()> {
    let mut parts = request.uri().clone().into_parts();
    let named = parts.authority.replace(to.to_string().parse().ok()?)?;
    let host = HeaderValue::from_str(named.as_str().rsplit('@').next()?).ok()?;
    *request.uri_mut() = Uri::from_parts(parts).ok()?;
    request.headers_mut().entry(HOST).or_insert(host);
    Some(())
}
