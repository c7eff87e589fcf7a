//! Plain HTTP APIs as targets, at `/http/NAME/…`: step 1 of buying, for a request that is not MCP.

mod download;
mod path;

use std::sync::Arc;

use axum::response::Response;
use bursar_mcp::{Admitted, Arrival, Rejection};
use bursar_wire::plain::{self, CallError, describing};
use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{HeaderName, Request, StatusCode, Uri};

use crate::call::Call;
use crate::config::{Protocol, Target};
use crate::gateway::Desk;
use crate::line::{Line, respond_plainly};
use crate::wait::Wait;
pub use download::Download;

/// An agent's plain HTTP request, aimed at a place under its target's base URL.
pub struct Errand {
    /// With the query.
    pub url: Uri,
    pub body: Bytes,
    pub call: plain::Call,
}

pub async fn serve(desk: Arc<Desk>, request: Request<axum::body::Body>) -> Result<Response, Rejection> {
    let Desk { settings, host, .. } = &*desk;
    let (arrival, body) = settings.entry.receive_plain(request, host).await?;
    let path = arrival.uri.path().strip_prefix("/http/").unwrap_or_default();
    let (name, rest) = path.split_at(path.find('/').unwrap_or(path.len()));
    let Some(target) = settings.target(name, Protocol::Http).cloned() else {
        let why = "No HTTP target is served at this path. Use /http/NAME/…, with a name from the gateway's `targets`.";
        return Ok(desk.reject(StatusCode::NOT_FOUND, "UNKNOWN_TARGET", None, why));
    };
    let errand = match Errand::read(&arrival, body, &target, rest) {
        Ok(errand) => errand,
        Err(why) => return Ok(desk.malformed(None, &why)),
    };
    let admitted =
        settings.entry.admit_plain(arrival, &target.name, &errand.call.path, &errand.call.arguments, host)?;
    let (own, wait) = (desk.clone(), Wait::begin(&admitted, host));
    Ok(match Call::of_errand(admitted, target, errand, wait) {
        Ok(call) => respond_plainly(host, |outlet| async move { own.answer(&call, Line::plain(outlet)).await }).await,
        Err(why) => desk.malformed(None, &why),
    })
}

impl Errand {
    /// The request as it goes unpaid: the headers that describe it, the trace's and the target's credential.
    pub fn request(&self, admitted: &Admitted, target: &Target) -> Request<Bytes> {
        let mut request = target.upstream.request(admitted, self.body.clone());
        *request.uri_mut() = self.url.clone();
        let headers = request.headers_mut();
        let is_for_mcp = |name: &&HeaderName| name.as_str().starts_with("mcp-") || **name == CONTENT_TYPE;
        for name in Vec::from_iter(headers.keys().filter(is_for_mcp).cloned()) {
            headers.remove(name);
        }
        headers.extend(describing(&admitted.headers));
        request
    }

    fn read(arrival: &Arrival, body: Bytes, target: &Target, rest: &str) -> Result<Self, String> {
        let headers = describing(&arrival.headers);
        if let Some((name, _)) = headers.iter().find(|(_, value)| value.to_str().is_err()) {
            return Err(format!("the {name} header must be ASCII"));
        }
        let base = target.upstream.url().as_str();
        let base = if rest.is_empty() { base } else { base.trim_end_matches('/') };
        let query = arrival.uri.query().map(|query| format!("?{query}")).unwrap_or_default();
        let url = format!("{base}{}{query}", path::confined(rest)?).parse::<Uri>().map_err(|_| CallError::Url);
        let read = |url: Uri| Ok((plain::Call::read(arrival.method.as_str(), &url.to_string(), &headers, &body)?, url));
        let (call, url) = url.and_then(read).map_err(|error| error.to_string())?;
        Ok(Self { url, body, call })
    }
}
