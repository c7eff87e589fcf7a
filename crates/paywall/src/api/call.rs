//! A buyer's request to an API.

use std::sync::Arc;

use bursar_mcp::plain::confined;
use bursar_mcp::{Arrival, Item, Limits, RatedCall};
use bursar_wire::json::Raw;
use bursar_wire::plain::{METHODS, content_headers};
use bytes::Bytes;
use http::header::{CONTENT_ENCODING, CONTENT_TYPE};
use http::{HeaderMap, Method, Version};
use memchr::memmem;
use sha2::{Digest as _, Sha256};

use super::arguments::Content;
use super::routes::Route;
use super::settings::{Api, CONDITIONAL_HEADERS};
use crate::claim::Digest;
use crate::offer::Offer;
use crate::price::{PriceInput, Quote};
use crate::refusal::{Code, Refusal};

#[derive(Clone)]
pub struct ApiCall {
    pub api: Arc<Api>,
    pub method: Method,
    /// What follows `/http/NAME`. It is in normal form, or else the call has no price.
    pub rest: String,
    pub query: Option<String>,
    /// Those of the buyer's that the API gets.
    pub headers: HeaderMap,
    pub body: Bytes,
    pub arguments: Raw,
    /// Over HTTP/1.0, a body with no length that is broken off looks whole.
    pub can_stream: bool,
    content: Arc<Content>,
}

impl ApiCall {
    pub fn read(
        api: Arc<Api>,
        arrival: &Arrival,
        rest: &str,
        (version, body): (Version, Bytes),
        limits: &Limits,
    ) -> Self {
        let mut headers = content_headers(&arrival.headers);
        for (name, value) in arrival.headers.iter().filter(|(name, _)| api.forwarded_headers.contains(name)) {
            headers.append(name, value.clone());
        }
        let (method, query) = (arrival.method.clone(), arrival.uri.query().map(String::from));
        let rest = confined(rest).unwrap_or_else(|_| rest.to_owned());
        let content = Content::read(query.as_deref().unwrap_or_default(), &headers, &body, limits.json_depth);
        let arguments = content.arguments(method.as_str(), path_of(&rest));
        Self {
            api,
            method,
            rest,
            query,
            headers,
            body,
            arguments,
            can_stream: version >= Version::HTTP_11,
            content: content.into(),
        }
    }

    /// The same request at another address of the API, or else a plain GET of that address.
    pub(super) fn moved_to(&self, rest: String, query: Option<String>, as_get: bool, limits: &Limits) -> Self {
        let mut moved = Self { rest, query, ..self.clone() };
        if as_get {
            (moved.method, moved.body) = (Method::GET, Bytes::new());
            CONDITIONAL_HEADERS.into_iter().chain([CONTENT_TYPE]).for_each(|name| _ = moved.headers.remove(name));
        }
        let query = moved.query.as_deref().unwrap_or_default();
        let content = Content::read(query, &moved.headers, &moved.body, limits.json_depth);
        Self { arguments: content.arguments(moved.method.as_str(), moved.path()), content: content.into(), ..moved }
    }

    /// Most routers redirect such a request to their own spelling.
    pub(super) fn differs_by_final_slash(&self, other: &Self) -> bool {
        self.rest != other.rest
            && (self.rest.trim_end_matches('/'), &self.query) == (other.rest.trim_end_matches('/'), &other.query)
    }

    /// What prices match, and rules see as the tool's name.
    pub fn path(&self) -> &str {
        path_of(&self.rest)
    }

    pub fn route(&self) -> Result<&Route, Refusal> {
        if !METHODS.contains(&self.method.as_str()) {
            return Err(Code::NotOffered.because(format!("the method is not one of {}", METHODS.join(", "))));
        }
        confined(&self.rest).map_err(|why| Code::NotOffered.because(why))?;
        self.api.routes.find(self.method.as_str(), self.path())
    }

    /// `None` if it passes free.
    pub fn quote(&self, arrival: &Arrival, offers: &[Offer]) -> Result<Option<Quote>, Refusal> {
        let route = self.route()?;
        if self.headers.contains_key(CONTENT_ENCODING) {
            return Err(Code::Unpriceable.because("the body must be sent with no Content-Encoding"));
        }
        if has_several_types(&self.headers) {
            return Err(Code::Unpriceable.because("the request must have one Content-Type at most"));
        }
        if self.content.overrides_method() {
            return Err(Code::NotOffered.because("a field such as `_method` could make the API run another method"));
        }
        let Some(price) = &route.price else { return Ok(None) };
        if let Some(Err(why)) = price.expression().map(|expression| self.content.check_for(expression)) {
            return Err(Code::Unpriceable.because(format!("no price for this request: {why}")));
        }
        price.quote(&self.price_input(arrival), offers)
    }

    /// The call as `policies.rateLimits` see it.
    pub fn rated<'a>(&'a self, arrival: &'a Arrival, payer: Option<String>) -> RatedCall<'a> {
        let items = vec![(self.api.name.as_str(), Item::Tool(self.path()))];
        RatedCall { caller: arrival.caller.as_deref(), payer, items, arguments: Some(&self.arguments) }
    }

    pub fn price_input<'a>(&'a self, arrival: &'a Arrival) -> PriceInput<'a> {
        PriceInput {
            arguments: Some(&self.arguments),
            sent_bytes: Some(self.body.len() + self.query.as_ref().map_or(0, String::len)),
            ..PriceInput::of_message(arrival, &self.api.name, self.path())
        }
    }

    /// Covers all that the API gets, except the boundary of a multipart body, which clients draw anew for each try.
    pub fn digest(&self) -> Digest {
        let mut hash = Sha256::new_with_prefix("bursar/api/v1");
        let mut add = |part: &[u8]| {
            hash.update((part.len() as u64).to_be_bytes());
            hash.update(part);
        };
        let query = self.query.as_deref().unwrap_or_default();
        [&self.api.name, self.method.as_str(), &self.rest, query].into_iter().for_each(|it| add(it.as_bytes()));

        let multipart = self.headers.get(CONTENT_TYPE).and_then(|it| it.to_str().ok()?.split_once("boundary="));
        let multipart = multipart.filter(|(start, boundary)| start.starts_with("multipart/") && boundary.len() >= 16);
        let mut headers: Vec<_> = self.headers.iter().collect();
        // Stable, since the order of one header's values can matter.
        headers.sort_by_key(|(name, _)| name.as_str());
        add(&(headers.len() as u64).to_be_bytes());
        for (name, value) in headers {
            add(name.as_ref());
            add(multipart.filter(|_| name == CONTENT_TYPE).map_or(value.as_bytes(), |(start, _)| start.as_bytes()));
        }
        let delimiter = multipart.map(|(_, boundary)| format!("--{}", boundary.trim_matches('"')));
        let mut from = 0;
        if let Some(delimiter) = &delimiter {
            for at in memmem::find_iter(&self.body, delimiter) {
                add(&self.body[from..at]);
                from = at + delimiter.len();
            }
        }
        add(&self.body[from..]);
        hash.finalize().into()
    }
}

fn path_of(rest: &str) -> &str {
    if rest.is_empty() { "/" } else { rest }
}

/// Servers disagree on which of them counts. A comma within a parameter, as in a list of codecs, begins no other type.
fn has_several_types(headers: &HeaderMap) -> bool {
    let mut values = headers.get_all(CONTENT_TYPE).iter();
    let first = values.next().map(|value| String::from_utf8_lossy(value.as_bytes())).unwrap_or_default();
    values.next().is_some()
        || first.split_once(',').is_some_and(|(start, rest)| !start.contains(';') || rest.contains('/'))
}
