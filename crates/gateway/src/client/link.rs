//! What a vendor must find in each request, once it has been greeted. Nothing here does I/O.

use bursar_wire::json::Object;
use bursar_wire::mcp::{Edit, SESSION_HEADER, STATELESS_VERSION, header_text, meta};
use http::header::ACCEPT;
use http::{HeaderMap, HeaderValue, Request};

use super::implementation;

#[derive(Clone, PartialEq, Eq)]
pub enum Link {
    Stateless,
    /// A server of this era need not give its session an id.
    Session {
        version: &'static str,
        id: Option<HeaderValue>,
    },
}

const PER_REQUEST: [&str; 4] =
    [meta::PROTOCOL_VERSION, meta::CLIENT_CAPABILITIES, meta::CLIENT_INFO, "io.modelcontextprotocol/logLevel"];

impl Link {
    /// Makes a request fit for this link. It changes nothing that the call's digest covers.
    pub fn carry(&self, mut request: Request<Edit>, method: &'static str, name: Option<&str>) -> Request<Edit> {
        let headers = request.headers_mut();
        self.address(headers);
        if *self == Self::Stateless {
            headers.insert("mcp-method", HeaderValue::from_static(method));
            headers.extend(name.map(|name| (http::HeaderName::from_static("mcp-name"), header_text(name))));
        }
        request.map(|edit| edit.with_params(|params| params.edit_meta(|members| self.introduce(members))))
    }

    /// Adds the headers that every message on this link has.
    pub fn address(&self, headers: &mut HeaderMap) {
        let (version, session) = match self {
            Self::Stateless => (STATELESS_VERSION, None),
            Self::Session { version, id } => (*version, id.clone()),
        };
        headers.insert(ACCEPT, HeaderValue::from_static("application/json, text/event-stream"));
        headers.insert("mcp-protocol-version", HeaderValue::from_static(version));
        match session {
            Some(id) => headers.insert(SESSION_HEADER, id),
            None => headers.remove(SESSION_HEADER),
        };
    }

    fn introduce(&self, members: &mut Object) {
        if *self != Self::Stateless {
            return members.retain(|key| !PER_REQUEST.contains(&key));
        }
        // Extensions such as tasks have methods of their own, which would not find their way back to this vendor.
        let mut capabilities = members.object(meta::CLIENT_CAPABILITIES).unwrap_or_default();
        capabilities.remove("extensions");
        members.set_object(meta::CLIENT_CAPABILITIES, capabilities);
        members.set(meta::PROTOCOL_VERSION, STATELESS_VERSION);
        members.set(meta::CLIENT_INFO, &implementation());
    }
}
