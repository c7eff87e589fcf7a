//! An API's answer: which of its headers a buyer gets, what a metered charge reads of it, and how it is stored.

use std::collections::BTreeMap;

use bursar_host::Host;
use bursar_mcp::Quoter;
use bursar_rules::Expression;
use bursar_wire::json::{DEFAULT_DEPTH, Object, Raw};
use bytes::Bytes;
use http::header::{CACHE_CONTROL, CONNECTION, CONTENT_TYPE};
use http::{HeaderMap, HeaderName, HeaderValue, Response, StatusCode};
use serde::{Deserialize, Serialize};

use super::settings::Api;
use crate::names::ROLE;

/// The most that one part of a large answer holds.
pub const PART_BYTES: usize = 1 << 20;

/// They describe the API's own connection or site, or would have the paywall's proxy or the buyer's browser act for it.
#[rustfmt::skip]
const WITHHELD_HEADERS: [&str; 19] = [
    "alt-svc", "clear-site-data", "connection", "date", "extension-responses", "keep-alive", "refresh", "server",
    "set-cookie", "strict-transport-security", "te", "trailer", "transfer-encoding", "upgrade", "via", "www-authenticate",
    "x-payment-response", "x-powered-by", "x-sendfile",
];
const WITHHELD_PREFIXES: [&str; 5] = ["access-control-", "bursar-", "payment-", "proxy-", "x-accel-"];

pub struct ApiAnswer {
    /// As the buyer gets it.
    pub head: Response<()>,
    /// Empty if the body is stored in `parts`.
    pub body: Bytes,
    pub parts: Parts,
    /// All that the API sent. They are not stored.
    pub api_headers: HeaderMap,
}

/// A body that is too large to hold, and went to the store as it arrived.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Parts {
    pub count: u32,
    pub total_bytes: u64,
}

/// The first line of a stored answer. The body follows it.
#[derive(Serialize, Deserialize)]
struct StoredHead {
    status: u16,
    /// Each character of a value stands for one byte.
    headers: Vec<(String, String)>,
    parts: Parts,
}

impl ApiAnswer {
    /// The head of an API's answer. Unless it `may_be_cached`, no cache can hand it to someone who has not paid.
    pub fn new<B>(answer: &Response<B>, api: &Api, may_be_cached: bool, host: &Host) -> Self {
        let (quoter, api_headers) = (Quoter::of(answer), answer.headers().clone());
        let connection = api_headers.get_all(CONNECTION).iter().filter_map(|names| names.to_str().ok());
        let hop_by_hop: Vec<_> = connection.flat_map(|names| names.split(',')).map(str::trim).collect();
        let is_withheld = |name: &str| {
            WITHHELD_HEADERS.contains(&name)
                || WITHHELD_PREFIXES.iter().any(|prefix| name.starts_with(prefix))
                || hop_by_hop.iter().any(|listed| listed.eq_ignore_ascii_case(name))
                || !may_be_cached && (name.ends_with("-control") || ["age", "expires"].contains(&name))
        };
        let mut head = Response::new(());
        (*head.status_mut(), *head.headers_mut()) = (answer.status(), api_headers.clone());
        api.mount().rewrite(head.headers_mut(), &quoter, ROLE, host);
        let is_passed = |(name, value): &(&HeaderName, &HeaderValue)| {
            !is_withheld(name.as_str()) && !quoter.holds_key(&String::from_utf8_lossy(value.as_bytes()))
        };
        *head.headers_mut() =
            head.headers().iter().filter(is_passed).map(|(it, is)| (it.clone(), is.clone())).collect();
        if !may_be_cached {
            head.headers_mut().insert(CACHE_CONTROL, HeaderValue::from_static("private, no-store"));
        }
        Self { head, body: Bytes::new(), parts: Parts::default(), api_headers }
    }

    /// The head and whatever of the body is not in parts.
    pub fn into_response(self) -> Response<Bytes> {
        let mut response = self.head.map(|()| self.body);
        if !response.body().is_empty() || self.parts.count > 0 {
            response.headers_mut().entry(CONTENT_TYPE).or_insert(HeaderValue::from_static("application/octet-stream"));
        }
        response
    }

    /// The value of `result`. The body can be large, so it is copied only for an expression that reads it.
    pub fn result_for(&self, charge: &Expression) -> Bytes {
        let text =
            |(name, value): (&HeaderName, &HeaderValue)| Some((name.to_string(), value.to_str().ok()?.to_owned()));
        let mut result = Object::default();
        result.set("status", &self.head.status().as_u16());
        result.set("headers", &self.api_headers.iter().filter_map(text).collect::<BTreeMap<_, _>>());
        result.set("bytes", &(self.parts.total_bytes + self.body.len() as u64));
        if charge.reads("result.body") && self.parts.count == 0 {
            match (Raw::parse(self.body.clone(), DEFAULT_DEPTH), str::from_utf8(&self.body)) {
                (Ok(json), _) => result.set_raw("body", &json),
                (_, Ok(text)) => result.set("body", text),
                _ => {}
            }
        }
        result.to_bytes()
    }

    pub fn to_bytes(&self) -> Bytes {
        let header = |(name, value): (&HeaderName, &HeaderValue)| {
            (name.to_string(), value.as_bytes().iter().copied().map(char::from).collect())
        };
        let headers = self.head.headers().iter().map(header).collect();
        let head = StoredHead { status: self.head.status().as_u16(), headers, parts: self.parts };
        [&serde_json::to_vec(&head).expect("it is JSON")[..], b"\n", &self.body].concat().into()
    }

    /// `None` if these are not the bytes of [`ApiAnswer::to_bytes`].
    pub fn from_bytes(stored: &Bytes) -> Option<Self> {
        let end = memchr::memchr(b'\n', stored)?;
        let StoredHead { status, headers, parts } = serde_json::from_slice(&stored[..end]).ok()?;
        let mut head = Response::new(());
        *head.status_mut() = StatusCode::from_u16(status).ok()?;
        for (name, value) in headers {
            let bytes: Vec<u8> = value.chars().map(u8::try_from).collect::<Result<_, _>>().ok()?;
            head.headers_mut().append(HeaderName::try_from(name).ok()?, HeaderValue::try_from(bytes).ok()?);
        }
        Some(Self { head, body: stored.slice(end + 1..), parts, api_headers: HeaderMap::new() })
    }
}
