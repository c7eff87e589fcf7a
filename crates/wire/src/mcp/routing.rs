//! The headers that repeat parts of the body. Decisions use the body, but a proxy may have routed on these
//! headers, so the two must agree.

use std::borrow::Cow;

use base64::{Engine, prelude::BASE64_STANDARD};
use http::{HeaderMap, HeaderValue};

use super::{Era, Message, STATELESS_VERSION, meta};
use crate::excerpt;

/// JSON-RPC error -32020.
#[derive(Debug, thiserror::Error)]
pub enum HeaderMismatch {
    /// A header that the protocol version requires is absent.
    #[error("the {0} header is required under MCP {STATELESS_VERSION}")]
    Missing(&'static str),
    /// A header cannot be decoded.
    #[error("the {0} header is neither plain ASCII nor Base64 over UTF-8")]
    Unreadable(&'static str),
    /// A header says something else than the body.
    #[error("the {header} header says {said:?}, but the body says {}", .body.as_ref().map_or("nothing".into(), |body| format!("{body:?}")))]
    Differs {
        /// Which header.
        header: &'static str,
        /// Its value.
        said: String,
        /// The body's.
        body: Option<String>,
    },
}

impl Message {
    /// Checks `MCP-Protocol-Version`, `Mcp-Method` and `Mcp-Name` against the body.
    pub fn check_headers(&self, headers: &HeaderMap) -> Result<Era, HeaderMismatch> {
        let header_version = read(headers, VERSION)?;
        let version = self.meta(meta::PROTOCOL_VERSION).map(|version| version.as_str().unwrap_or_default());
        let stateless = [header_version.as_deref(), version].into_iter().flatten().any(|one| one >= STATELESS_VERSION);
        // Only requests carry the version in their body, and the handshake is where it is still being agreed.
        let is_request = self.id().is_some() && self.method().is_some_and(|method| method != "initialize");
        let required = stateless && is_request;

        if required || version.is_some() {
            check_header(VERSION, header_version, version, required)?;
        }
        check_header(METHOD, read(headers, METHOD)?, self.method(), required)?;
        match self.name() {
            name @ Some(_) => check_header(NAME, read(headers, NAME)?, name, required)?,
            // Extensions route their own methods by name, as tasks do by their id.
            None => {
                let named = ["name", "uri", "taskId"].iter().find_map(|key| self.param(key)?.as_str());
                check_header(NAME, read(headers, NAME)?, named, false)?;
            }
        }
        Ok(if stateless { Era::Stateless } else { Era::Sessions })
    }
}

/// `text` as the value of `Mcp-Name`, in Base64 if a header cannot carry it unchanged.
pub fn header_text(text: &str) -> HeaderValue {
    let printable = text.bytes().all(|byte| (b' '..=b'~').contains(&byte));
    let value = if printable && text.trim() == text && base64_part(text).is_none() {
        text.to_owned()
    } else {
        format!("=?base64?{}?=", BASE64_STANDARD.encode(text))
    };
    value.try_into().expect("printable ASCII is a valid header value")
}

const VERSION: &str = "MCP-Protocol-Version";
const METHOD: &str = "Mcp-Method";
const NAME: &str = "Mcp-Name";

fn read<'a>(headers: &'a HeaderMap, header: &'static str) -> Result<Option<Cow<'a, str>>, HeaderMismatch> {
    let decode = |value: &'a HeaderValue| {
        let text = value.to_str().ok()?;
        match base64_part(text).filter(|_| header == NAME) {
            Some(base64) => String::from_utf8(BASE64_STANDARD.decode(base64).ok()?).ok().map(Cow::Owned),
            None => Some(Cow::Borrowed(text)),
        }
    };
    headers.get(header).map(|value| decode(value).ok_or(HeaderMismatch::Unreadable(header))).transpose()
}

fn base64_part(text: &str) -> Option<&str> {
    text.strip_prefix("=?base64?")?.strip_suffix("?=")
}

fn check_header(
    header: &'static str,
    said: Option<Cow<str>>,
    body: Option<&str>,
    required: bool,
) -> Result<(), HeaderMismatch> {
    let short = |text: &str| excerpt(text, 128).into_owned();
    match said {
        Some(said) if Some(&*said) != body => {
            Err(HeaderMismatch::Differs { header, said: short(&said), body: body.map(short) })
        }
        None if required => Err(HeaderMismatch::Missing(header)),
        _ => Ok(()),
    }
}
