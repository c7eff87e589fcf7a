//! `requestHeaderModifier`: further headers for an upstream, whose values are secrets.

use std::collections::BTreeMap;

use bursar_config::{Problems, Secret};
use bursar_host::secret_header;
use bursar_wire::plain::CONTENT_HEADERS;
use http::header::USER_AGENT;
use http::{HeaderMap, HeaderName, HeaderValue};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::BackendAuth;

/// Changes to the headers of every request to an upstream: first `add`, then `set`, then `remove`.
#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct HeaderModifierConfig {
    /// Headers to send besides any of the same name.
    add: BTreeMap<String, Secret>,
    /// Headers to send in place of any of the same name.
    set: BTreeMap<String, Secret>,
    /// The names of headers to leave out.
    remove: Vec<String>,
}

/// Changes that touch no payment, no framing and nothing that a receipt covers. The default changes nothing.
#[derive(Clone, Default)]
pub struct HeaderModifier {
    add: Vec<(HeaderName, HeaderValue)>,
    set: Vec<(HeaderName, HeaderValue)>,
    remove: Vec<HeaderName>,
    /// The headers that are no credential, such as a tenant's name.
    labels: Vec<HeaderName>,
}

/// Parts of the names of headers that carry a credential.
const CREDENTIAL_WORDS: [&str; 14] = [
    "access", "auth", "bearer", "code", "cookie", "cred", "jwt", "key", "pass", "private", "secret", "session", "sig",
    "token",
];
/// A value is taken for a credential unless its header's name has one of these words, and none of those.
const LABEL_WORDS: [&str; 11] = [
    "account",
    "customer",
    "org",
    "organisation",
    "organization",
    "project",
    "region",
    "team",
    "tenant",
    "version",
    "workspace",
];

const FRAMING: [&str; 10] = [
    "accept-encoding",
    "connection",
    "content-length",
    "expect",
    "keep-alive",
    "proxy-connection",
    "te",
    "trailer",
    "transfer-encoding",
    "upgrade",
];
/// With these a server may run another call than the request line names, or answer with an earlier call's result.
const REROUTING: [&str; 8] = [
    "host",
    "idempotency-key",
    "last-event-id",
    "x-http-method",
    "x-http-method-override",
    "x-method-override",
    "x-original-url",
    "x-rewrite-url",
];

impl HeaderModifierConfig {
    /// Reads the secrets. `auth` is the upstream's credential, whose header may not be changed.
    pub fn resolve(&self, auth: &BackendAuth, problems: &mut Problems) -> HeaderModifier {
        let mut read = |key: &str, headers: &BTreeMap<String, Secret>| {
            let header = |(name, value): (&String, &Secret)| {
                let header = changeable_header(name, auth).and_then(|_| secret_header(name, value));
                problems.check(format!("{key}.{name}"), header)
            };
            headers.iter().filter_map(header).collect()
        };
        let (add, set) = (read("add", &self.add), read("set", &self.set));
        let removed = |(index, name): (usize, &String)| {
            let name = changeable_header(name, auth).and_then(|name| match name == USER_AGENT {
                true => Err("every request has a `user-agent`; change it with `set`".into()),
                false => Ok(name),
            });
            problems.check(format!("remove[{index}]"), name)
        };
        let remove = self.remove.iter().enumerate().filter_map(removed).collect();
        let names = self.add.keys().chain(self.set.keys()).filter_map(|name| name.parse().ok());
        HeaderModifier { add, set, remove, labels: names.filter(|name| !self.is_credential(name)).collect() }
    }

    fn is_credential(&self, name: &HeaderName) -> bool {
        let mut headers = self.add.iter().chain(&self.set);
        !name.as_str().split(['-', '_']).any(|word| LABEL_WORDS.contains(&word))
            || CREDENTIAL_WORDS.iter().any(|word| name.as_str().contains(word))
            || headers.any(|(other, value)| name == other.as_str() && matches!(value, Secret::File(_)))
    }
}

impl HeaderModifier {
    /// Whether this is one of its headers and no credential, so that an address may show the value.
    pub fn is_label(&self, name: &HeaderName) -> bool {
        self.labels.contains(name)
    }

    /// Makes the changes.
    pub fn apply(&self, headers: &mut HeaderMap) {
        for (name, value) in &self.add {
            headers.append(name, value.clone());
        }
        for (name, value) in &self.set {
            headers.insert(name, value.clone());
        }
        for name in &self.remove {
            headers.remove(name);
        }
    }
}

/// The header of this name, unless Bursar must have the only say in it.
pub fn changeable_header(name: &str, auth: &BackendAuth) -> Result<HeaderName, String> {
    let header: HeaderName = name.parse().map_err(|_| "this is not a header's name")?;
    // Servers that follow CGI read an underscore as a hyphen.
    let why = match header.as_str().replace('_', "-").as_str() {
        name if name.starts_with("payment-") || ["x-payment", "x-payment-response"].contains(&name) => {
            "it belongs to the payment"
        }
        name if FRAMING.contains(&name) => "it says how the message is sent",
        name if name.starts_with("mcp-") || CONTENT_HEADERS.contains(&name) || REROUTING.contains(&name) => {
            "it is part of the call that is checked and paid for"
        }
        name if name.starts_with("bursar-") => "it is Bursar's own",
        _ if auth.header().as_ref() == Some(&header) => "`backendAuth` sets it",
        _ => return Ok(header),
    };
    Err(format!("`{header}` cannot be changed, since {why}"))
}
