//! An agent's request to a plain HTTP API, and the request that the vendor is sent for it.

use bursar_mcp::{Admitted, Arrival};
use bursar_wire::plain::{self, CallError, content_headers};
use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{HeaderName, Request, Uri};

use super::path;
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
        let base = target.upstream.url().as_str();
        let base = if rest.is_empty() { base } else { base.trim_end_matches('/') };
        let query = arrival.uri.query().map(|query| format!("?{query}")).unwrap_or_default();
        let url = format!("{base}{}{query}", path::confined(rest)?).parse::<Uri>().map_err(|_| CallError::Url);
        let read = |url: Uri| Ok((plain::Call::read(arrival.method.as_str(), &url.to_string(), &headers, &body)?, url));
        let (parsed, url) = url.and_then(read).map_err(|error| error.to_string())?;
        Ok(Self { url, body, parsed })
    }
}
