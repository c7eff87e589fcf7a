//! The only headers that a role forwards, in each direction.
//!
//! Left out on purpose: credentials and cookies; `Last-Event-ID`, which could resume a priced stream unpaid;
//! `WWW-Authenticate`, which would send the caller to another server's issuer; and `EXTENSION-RESPONSES`, which is
//! between a seller and its facilitator.

use bursar_wire::mcp::is_param_header;
use http::{HeaderMap, HeaderName};

/// Which headers are forwarded.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum HeaderFilter {
    /// MCP's own.
    Mcp,
    /// x402's too: for a gateway that pays nothing, and leaves payment to its clients.
    McpAndPayments,
}

impl HeaderFilter {
    /// Those of a caller's headers that go upstream.
    pub fn for_upstream(self, headers: &HeaderMap) -> HeaderMap {
        keep(headers, |name| {
            REQUEST_HEADERS.contains(&name)
                || is_param_header(name)
                || self.forwards_payment(name, PAYMENT_REQUEST_HEADERS)
        })
    }

    /// Those of an upstream's headers that go back to the caller.
    pub fn for_caller(self, headers: &HeaderMap) -> HeaderMap {
        keep(headers, |name| RESPONSE_HEADERS.contains(&name) || self.forwards_payment(name, PAYMENT_RESPONSE_HEADERS))
    }

    fn forwards_payment(self, name: &str, payment_headers: &[&str]) -> bool {
        self == Self::McpAndPayments && payment_headers.contains(&name)
    }
}

/// A header that affects routing, identity or payment and occurs twice. Servers disagree on which of the two counts.
pub(crate) fn repeated(headers: &HeaderMap) -> Option<&HeaderName> {
    let must_be_single = |name: &str| {
        name.starts_with("mcp-") || PAYMENT_REQUEST_HEADERS.contains(&name) || UNREPEATABLE_HEADERS.contains(&name)
    };
    headers.keys().find(|name| headers.get_all(*name).iter().nth(1).is_some() && must_be_single(name.as_str()))
}

/// The headers in which a payment may arrive.
pub(crate) const PAYMENT_REQUEST_HEADERS: &[&str] = &["payment-signature", "x-payment"];

const PAYMENT_RESPONSE_HEADERS: &[&str] =
    &["payment-required", "payment-response", "x-payment-response", "bursar-refusal"];

const REQUEST_HEADERS: &[&str] =
    &["accept", "mcp-protocol-version", "mcp-session-id", "mcp-method", "mcp-name", "traceparent", "tracestate"];

const RESPONSE_HEADERS: &[&str] = &[
    "content-type",
    "cache-control",
    "mcp-protocol-version",
    "mcp-session-id",
    "retry-after",
    "allow",
    "x-accel-buffering",
];

const UNREPEATABLE_HEADERS: &[&str] = &["authorization", "origin", "idempotency-key", "bursar-task"];

fn keep(headers: &HeaderMap, is_forwarded: impl Fn(&str) -> bool) -> HeaderMap {
    let kept = headers.iter().filter(|(name, _)| is_forwarded(name.as_str()));
    kept.map(|(name, value)| (name.clone(), value.clone())).collect()
}
