//! One MCP server behind a role.

use std::time::Duration;

use axum::body::Body;
use bursar_config::HttpUrl;
use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{HeaderValue, Method, Request, Response, StatusCode};
use serde_json::Value;

use super::listing::Listing;
use super::{BackendAuth, Crossing};
use crate::{Admitted, ClientTls, Host, Rejection, SendError, trace};

/// An MCP endpoint and how to reach it. A caller's path and query never change where a request goes.
#[derive(Clone)]
pub struct Upstream {
    url: HttpUrl,
    auth: BackendAuth,
    tls: Option<ClientTls>,
    crossing: Crossing,
}

impl Upstream {
    /// The endpoint at `url`.
    pub fn new(url: HttpUrl, auth: BackendAuth, tls: Option<ClientTls>, crossing: Crossing) -> Self {
        Self { url, auth, tls, crossing }
    }

    /// Where it is.
    pub fn url(&self) -> &HttpUrl {
        &self.url
    }

    /// Forwards a request as it came and streams the answer back. A list loses what the access rules hide.
    pub async fn relay(&self, admitted: &Admitted, host: &Host) -> Result<Response<Body>, Rejection> {
        let listing = Listing::of(admitted).filter(Listing::is_personal);
        self.forward(admitted, listing, host).await
    }

    /// The same, and `edit` may change each tool of a `tools/list`, or hide it by returning false.
    pub async fn relay_listing(
        &self,
        admitted: &Admitted,
        host: &Host,
        edit: impl FnMut(&mut Value) -> bool + Send + 'static,
    ) -> Result<Response<Body>, Rejection> {
        self.forward(admitted, Listing::of(admitted).map(|listing| listing.editing_tools(edit)), host).await
    }

    /// The request that carries `body` here for this caller: the listed headers and the credential, and no more.
    pub fn request(&self, admitted: &Admitted, body: Bytes) -> Request<Bytes> {
        let mut request = Request::new(body);
        *request.method_mut() = admitted.method.clone();
        // A URL that is no URI leaves this one relative, which `send` reports as not sent.
        *request.uri_mut() = self.url.as_str().parse().unwrap_or_default();
        let headers = request.headers_mut();
        *headers = self.crossing.outward(&admitted.headers);
        trace::into_headers(headers);
        if admitted.method == Method::POST {
            // Never the caller's: another charset would make the upstream read other text than was checked.
            headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        }
        self.auth.apply(headers, admitted.caller.as_deref());
        request
    }

    /// Sends a request once, and waits at most `within` for the head of the answer.
    pub async fn send(
        &self,
        request: Request<Bytes>,
        within: Duration,
        host: &Host,
    ) -> Result<Response<Body>, SendError> {
        host.client.with_tls(self.tls.clone()).send(request, within).await
    }

    /// Streams an answer on with only the listed headers.
    pub fn pass_back(
        &self,
        answer: Response<Body>,
        admitted: &Admitted,
        host: &Host,
    ) -> Result<Response<Body>, Rejection> {
        let (head, body) = answer.into_parts();
        match head.status {
            status if status.is_redirection() => {
                Err(admitted.unavailable("the upstream answered with a redirect, which is never followed", host))
            }
            // Passed on, it would send the caller for a new token when its own is not at fault.
            StatusCode::UNAUTHORIZED => {
                Err(admitted.unavailable("the upstream wants another credential; check its `backendAuth`", host))
            }
            status => {
                let mut response = Response::new(body);
                (*response.status_mut(), *response.headers_mut()) = (status, self.crossing.back(&head.headers));
                Ok(response)
            }
        }
    }

    async fn forward(
        &self,
        admitted: &Admitted,
        listing: Option<Listing>,
        host: &Host,
    ) -> Result<Response<Body>, Rejection> {
        let sending = async {
            let request = self.request(admitted, admitted.message.as_ref().map(trace::body_of).unwrap_or_default());
            self.send(request, admitted.entry.limits().upstream_idle(), host).await
        };
        let answer = trace::call("relay", sending).await.map_err(|error| {
            tracing::warn!(upstream = self.url.site(), %error, "cannot reach an upstream");
            let reason = match error {
                SendError::NotSent(_) => "the upstream cannot be reached; try again",
                SendError::MaybeSent(_) => "the upstream gave no answer, and may have acted on the request",
            };
            admitted.unavailable(reason, host)
        })?;
        let answer = self.pass_back(answer, admitted, host)?;
        match listing {
            Some(listing) if answer.status().is_success() => Ok(listing.filter(answer, host).await),
            _ => Ok(answer),
        }
    }
}
