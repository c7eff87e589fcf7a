//! One API behind the paywall, with its prices.

use std::time::Duration;

use bursar_host::{Host, SendError};
use bursar_mcp::Upstream;
use bursar_mcp::plain::Mount;
use bytes::Bytes;
use http::{HeaderMap, HeaderName, Method, StatusCode, header};

use super::routes::Routes;
use crate::names::ROLE;

/// They are always forwarded. Without them a write could overwrite another's, or a resumed download join two files.
pub const CONDITIONAL_HEADERS: [HeaderName; 5] =
    [header::IF_MATCH, header::IF_NONE_MATCH, header::IF_MODIFIED_SINCE, header::IF_UNMODIFIED_SINCE, header::IF_RANGE];

pub struct Api {
    /// What rules see as `mcp.tool.target`.
    pub name: String,
    pub upstream: Upstream,
    pub routes: Routes,
    /// The buyer's headers that it gets, beside those that describe the content.
    pub forwarded_headers: Vec<HeaderName>,
    /// Its path as buyers see it: that of `publicUrl`, and then `/http/NAME`.
    pub public_path: String,
    /// The scheme, host and port of `publicUrl`.
    pub public_site: Option<String>,
}

impl Api {
    pub fn mount(&self) -> Mount<'_> {
        Mount { name: &self.name, url: self.upstream.url(), path: self.public_path.clone(), hides_site: true }
    }

    /// Whether an answer is about the seller's own standing. A buyer would pay again for it, or fetch a new token.
    pub fn refuses_paywall(&self, status: StatusCode, host: &Host) -> bool {
        let does = status == StatusCode::PAYMENT_REQUIRED
            || status == StatusCode::UNAUTHORIZED && self.upstream.has_own_credential();
        if does && host.should_log(&("refuses the paywall", &self.name)) {
            tracing::warn!(role = ROLE, api = self.name, %status, "an API refuses the paywall; check its `backendAuth`");
        }
        does
    }

    /// The paywall's own request to the API's URL, with no body.
    pub fn base_request(&self, method: Method) -> http::Request<Bytes> {
        let url = self.upstream.url().as_str().parse().unwrap_or_default();
        self.upstream.plain_request(None, method, url, HeaderMap::new(), Bytes::new())
    }

    /// Sends `OPTIONS` to its URL, which changes nothing. Any answer will do, unless it refuses the paywall, or is a
    /// proxy's word that the API is down.
    pub async fn ping(&self, within: Duration, host: &Host) -> Result<StatusCode, String> {
        let request = self.base_request(Method::OPTIONS);
        match self.upstream.send(request, within, host).await.map(|answer| answer.status()) {
            Ok(status) if self.refuses_paywall(status, host) => {
                Err(format!("it answers {status}; check `backendAuth`"))
            }
            Ok(status) if status.as_u16() < 502 => Ok(status),
            Ok(status) => Err(format!("it answers {status}, so what is behind it may be down")),
            Err(SendError::NotSent(why) | SendError::MaybeSent(why)) => Err(format!("it does not answer: {why}")),
        }
    }
}
