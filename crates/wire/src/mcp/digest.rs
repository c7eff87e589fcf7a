//! The digest that says whether two requests are the same call.

use alloy_primitives::B256;
use sha2::{Digest, Sha256};

use super::{Message, meta};
use crate::json::{Canonical, has_inexact_number};

/// Whether a header, named in lower case, repeats one of a call's arguments.
pub fn is_param_header(name: &str) -> bool {
    name.starts_with("mcp-param-")
}

impl Message {
    /// The `paramsDigest`: it covers `params` and the forwarded `headers`, except what changes between retries.
    ///
    /// It is SHA-256 over a tag, the count of headers, each header's name and value in sorted order, and `params`.
    /// The count is eight big-endian bytes, and so is the length before each name and value. `params` is in RFC 8785
    /// form unless that would round a number; then the tag differs and its members are hashed as they were written.
    pub fn params_digest<N: AsRef<str>, V: AsRef<[u8]>>(&self, headers: impl IntoIterator<Item = (N, V)>) -> B256 {
        let (tag, params) = match self.params_as_written() {
            Some(written) => ("bursar/params-bytes/v1", written),
            None => ("bursar/params/v1", self.params_canonical()),
        };
        let mut headers: Vec<(String, Vec<u8>)> = headers
            .into_iter()
            .filter(|(name, _)| !PER_ATTEMPT_HEADERS.iter().any(|ignored| ignored.eq_ignore_ascii_case(name.as_ref())))
            .map(|(name, value)| (name.as_ref().to_ascii_lowercase(), value.as_ref().to_vec()))
            .collect();
        headers.sort();

        let length = |length: usize| (length as u64).to_be_bytes();
        let mut hash = Sha256::new_with_prefix(tag).chain_update(length(headers.len()));
        for part in headers.iter().flat_map(|(name, value)| [name.as_bytes(), value]) {
            hash.update(length(part.len()));
            hash.update(part);
        }
        B256::new(hash.chain_update(params).finalize().into())
    }

    /// The same without the `Mcp-Param` headers. They repeat arguments, so a retry is recognised without them.
    pub fn retry_digest<N: AsRef<str>, V: AsRef<[u8]>>(&self, headers: impl IntoIterator<Item = (N, V)>) -> B256 {
        self.params_digest(headers.into_iter().filter(|(name, _)| !is_param_header(name.as_ref())))
    }

    /// The bytes of `params` without its per-attempt `_meta` keys. `None` unless RFC 8785 would round a number in them.
    fn params_as_written(&self) -> Option<Vec<u8>> {
        if !has_inexact_number(self.bytes()) {
            return None;
        }
        let mut params = self.edit().into_params();
        params.edit_meta(|meta| meta.retain(is_stable));
        Some(params.to_bytes()).filter(|written| has_inexact_number(written)).map(Vec::from)
    }

    fn params_canonical(&self) -> Vec<u8> {
        let members = self.params().into_iter().flatten().filter_map(|member @ (key, value)| {
            if key != "_meta" {
                return Some(Canonical::member(member));
            }
            let mut stable = value.as_object()?.iter().filter(|(key, _)| is_stable(key)).peekable();
            stable.peek()?;
            Some((key.as_str(), Canonical::object(stable.map(Canonical::member))))
        });
        let raw = self.raw_params().map(|(key, value)| (key, Canonical::Checked(value.as_bytes())));
        Canonical::object(members.chain(raw)).to_vec()
    }
}

fn is_stable(meta_key: &str) -> bool {
    !PER_ATTEMPT_META.contains(&meta_key)
}

const PER_ATTEMPT_META: &[&str] = &[
    meta::PAYMENT,
    meta::IDEMPOTENCY_KEY,
    "traceparent",
    "tracestate",
    "baggage",
    // The ids by which Claude Code, VS Code and Codex trace a call. They change from one try or turn to the next.
    "claudecode/toolUseId",
    "vscode.conversationId",
    "vscode.requestId",
    "callId",
    "itemId",
    "sessionId",
    "threadId",
    "windowId",
    "x-codex-turn-metadata",
    "progressToken",
    meta::PROTOCOL_VERSION,
    meta::CLIENT_CAPABILITIES,
    meta::CLIENT_INFO,
    "io.modelcontextprotocol/logLevel",
];

const PER_ATTEMPT_HEADERS: &[&str] = &[
    "payment-signature",
    "x-payment",
    "traceparent",
    "tracestate",
    "baggage",
    "mcp-session-id",
    "mcp-protocol-version",
    "mcp-method",
    "mcp-name",
    "accept",
    "content-type",
    "content-length",
];
