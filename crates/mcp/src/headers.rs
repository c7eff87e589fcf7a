//! The only headers that cross a role, in each direction.
//!
//! Left out on purpose: credentials and cookies; `Last-Event-ID`, which could resume a priced stream unpaid;
//! `WWW-Authenticate`, which would send the caller to another server's issuer; and `EXTENSION-RESPONSES`, which is
//! between a seller and its facilitator.

use bursar_wire::mcp::is_mirror;
use http::{HeaderMap, HeaderName};

/// Which headers may cross.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Crossing {
    /// MCP's own.
    Mcp,
    /// x402's too: for a gateway that pays nothing, and leaves payment to its clients.
    McpAndPayments,
}

impl Crossing {
    /// Those of a caller's headers that go upstream.
    pub fn outward(self, headers: &HeaderMap) -> HeaderMap {
        keep(headers, |name| OUTWARD.contains(&name) || is_mirror(name) || self.pays(name, PAYMENT_OUTWARD))
    }

    /// Those of an upstream's headers that go back to the caller.
    pub fn back(self, headers: &HeaderMap) -> HeaderMap {
        keep(headers, |name| BACK.contains(&name) || self.pays(name, PAYMENT_BACK))
    }

    fn pays(self, name: &str, payment_headers: &[&str]) -> bool {
        self == Self::McpAndPayments && payment_headers.contains(&name)
    }
}

/// A header that decides something and occurs twice. Servers disagree on which of the two counts.
pub(crate) fn repeated(headers: &HeaderMap) -> Option<&HeaderName> {
    let decides = |name: &str| name.starts_with("mcp-") || PAYMENT_OUTWARD.contains(&name) || SINGLE.contains(&name);
    headers.keys().find(|name| headers.get_all(*name).iter().nth(1).is_some() && decides(name.as_str()))
}

/// The headers in which a payment may arrive.
pub(crate) const PAYMENT_OUTWARD: &[&str] = &["payment-signature", "x-payment"];

const PAYMENT_BACK: &[&str] = &["payment-required", "payment-response", "x-payment-response", "bursar-refusal"];

const OUTWARD: &[&str] =
    &["accept", "mcp-protocol-version", "mcp-session-id", "mcp-method", "mcp-name", "traceparent", "tracestate"];

const BACK: &[&str] = &[
    "content-type",
    "cache-control",
    "mcp-protocol-version",
    "mcp-session-id",
    "retry-after",
    "allow",
    "x-accel-buffering",
];

const SINGLE: &[&str] = &["authorization", "origin", "idempotency-key", "bursar-task"];

fn keep(headers: &HeaderMap, crosses: impl Fn(&str) -> bool) -> HeaderMap {
    let crossing = headers.iter().filter(|(name, _)| crosses(name.as_str()));
    crossing.map(|(name, value)| (name.clone(), value.clone())).collect()
}
