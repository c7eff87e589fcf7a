//! A plain HTTP request, read as a call: what rules see of it, and what its digest covers.

use alloy_primitives::B256;
use bytes::Bytes;
use http::{HeaderMap, Uri};
use serde_json::{Map, Value, json};
use sha2::{Digest, Sha256};

use crate::json::{DEFAULT_DEPTH, Object, Raw};
use crate::lengths::{self, TooLong};

/// The methods that a call may have.
pub const METHODS: [&str; 7] = ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"];

/// A request to a plain HTTP API.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Call {
    /// The URL without the query, which holds arguments.
    pub url: String,
    /// One of [`METHODS`].
    pub method: String,
    /// The URL's path, which stands for the tool's name.
    pub path: String,
    /// Covers the query, the headers that [`content_headers`] keeps, and the body, each byte for byte.
    pub params_digest: B256,
    /// `method`; `query`, from each name to the list of its values; and `body`, if that is JSON or other text.
    pub arguments: Raw,
}

/// Why a request is not such a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum CallError {
    /// Such as `CONNECT`.
    #[error("the method is not one of {}", METHODS.join(", "))]
    Method,
    /// It is relative, or no URL at all.
    #[error("the URL cannot be read")]
    Url,
    /// The URL or its path is too long.
    #[error(transparent)]
    TooLong(#[from] TooLong),
}

impl Call {
    /// Reads a request to `url`, which includes the query.
    pub fn read<N: AsRef<str>, V: AsRef<[u8]>>(
        method: &str,
        url: &str,
        headers: impl IntoIterator<Item = (N, V)>,
        body: &Bytes,
    ) -> Result<Self, CallError> {
        if !METHODS.contains(&method) {
            return Err(CallError::Method);
        }
        lengths::check("the URL", url, lengths::URL)?;
        let uri = url.parse::<Uri>().ok().filter(|uri| uri.scheme().is_some()).ok_or(CallError::Url)?;
        lengths::check("the path", uri.path(), lengths::PATH)?;
        let (url, query) = url.split_once('?').unwrap_or((url, ""));
        let headers = headers.into_iter().map(|(name, value)| (name.as_ref().to_ascii_lowercase(), value));
        let mut headers: Vec<_> = headers.filter(|(name, _)| CONTENT_HEADERS.contains(&name.as_str())).collect();
        // Stable, since the order of one header's values can matter.
        headers.sort_by(|(one, _), (other, _)| one.cmp(other));

        let mut hash = Sha256::new_with_prefix("bursar/http/v1");
        let header_parts = headers.iter().flat_map(|(name, value)| [name.as_bytes(), value.as_ref()]);
        for part in [query.as_bytes(), &body[..]].into_iter().chain(header_parts) {
            hash.update((part.len() as u64).to_be_bytes());
            hash.update(part);
        }
        Ok(Self {
            url: url.to_owned(),
            method: method.to_owned(),
            path: uri.path().to_owned(),
            params_digest: B256::new(hash.finalize().into()),
            arguments: arguments(method, query, body),
        })
    }
}

/// The headers that describe a request's body or the response that it wants. Of a caller's headers, only these are
/// forwarded to a vendor.
pub fn content_headers(headers: &HeaderMap) -> HeaderMap {
    let kept = headers.iter().filter(|(name, _)| CONTENT_HEADERS.contains(&name.as_str()));
    kept.map(|(name, value)| (name.clone(), value.clone())).collect()
}

/// The names that [`content_headers`] keeps.
pub const CONTENT_HEADERS: [&str; 5] = ["accept", "accept-language", "content-encoding", "content-type", "range"];

fn arguments(method: &str, query: &str, body: &Bytes) -> Raw {
    // Always a list, because servers disagree on which of a repeated name's values counts.
    let mut names = Map::new();
    for (name, value) in form_urlencoded::parse(query.as_bytes()) {
        if let Value::Array(values) = names.entry(name).or_insert_with(|| json!([])) {
            values.push(value.into());
        }
    }
    let mut arguments = Object::default();
    arguments.set("method", method);
    arguments.set("query", &names);
    if let Some(text) = str::from_utf8(body).ok().filter(|text| !text.is_empty()) {
        match Raw::parse(body.clone(), DEFAULT_DEPTH) {
            Ok(json) => arguments.set_raw("body", &json),
            Err(_) => arguments.set("body", text),
        }
    }
    arguments.into()
}
