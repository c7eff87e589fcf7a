//! An agent's request to a plain HTTP API, and the request that the vendor is sent for it.

use bursar_host::Host;
use bursar_mcp::plain::Mount;
use bursar_mcp::{Admitted, Arrival, Quoter};
use bursar_wire::plain::{self, content_headers};
use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{HeaderName, Request, Response, Uri};

use crate::ROLE;
use crate::config::Target;

/// An agent's plain HTTP request, with a URL that is under its target's base URL.
pub struct ApiRequest {
    /// With the query.
    pub url: Uri,
    pub body: Bytes,
    pub parsed: plain::Call,
}

impl ApiRequest {
    /// The request as it goes unpaid: the headers that describe it, the trace's and the target's credential.
    pub fn request(&self, admitted: &Admitted, target: &Target) -> Request<Bytes> {
        let mut request = target.upstream.request(admitted, self.body.clone());
        *request.uri_mut() = self.url.clone();
        let headers = request.headers_mut();
        let is_for_mcp = |name: &&HeaderName| name.as_str().starts_with("mcp-") || **name == CONTENT_TYPE;
        for name in Vec::from_iter(headers.keys().filter(is_for_mcp).cloned()) {
            headers.remove(name);
        }
        headers.extend(content_headers(&admitted.headers));
        request
    }

    /// `rest` is the path after `/http/NAME`. The error says what is malformed.
    pub fn read(arrival: &Arrival, body: Bytes, target: &Target, rest: &str) -> Result<Self, String> {
        let headers = content_headers(&arrival.headers);
        if let Some((name, _)) = headers.iter().find(|(_, value)| value.to_str().is_err()) {
            return Err(format!("the {name} header must be ASCII"));
        }
        let url = mount(target).url_for(rest, arrival.uri.query())?;
        let parsed = plain::Call::read(arrival.method.as_str(), &url.to_string(), &headers, &body);
        let parsed = parsed.map_err(|error| error.to_string())?;
        Ok(Self { url, body, parsed })
    }
}

pub fn mount(target: &Target) -> Mount<'_> {
    Mount { name: &target.name, url: target.upstream.url(), path: format!("/http/{}", target.name), hides_site: false }
}

/// Rewrites the addresses in a vendor's headers, for an agent that reaches the vendor through the gateway.
pub fn rewrite_links<B>(mut answer: Response<B>, target: &Target, host: &Host) -> Response<B> {
    let quoter = Quoter::of(&answer);
    mount(target).rewrite(answer.headers_mut(), &quoter, ROLE, host);
    answer
}
