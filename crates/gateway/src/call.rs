//! An agent's tool call that has passed entry, and what the agent says beside it.

use std::sync::{Arc, OnceLock};

use alloy_primitives::B256;
use bursar_edge::{Admitted, Crossing};
use bursar_receipt::{Code, Refusal};
use bursar_wire::json::canonical;
use bursar_wire::mcp::{Edit, Message, meta};
use bursar_wire::x402::has_payment_material;
use bytes::Bytes;
use http::HeaderMap;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::config::Target;

const MAX_LABEL_BYTES: usize = 255;

pub struct Call {
    pub admitted: Admitted,
    pub target: Arc<Target>,
    pub task: Option<String>,
    /// From the header and from `_meta`.
    keys: [Option<String>; 2],
    digest: OnceLock<B256>,
}

impl Call {
    /// `admitted` must be a tool call. The error says which of the agent's labels or headers is malformed.
    pub fn new(admitted: Admitted, target: Arc<Target>) -> Result<Self, String> {
        let header = |name| admitted.headers.get(name).map(|value| label(name, str::from_utf8(value.as_bytes()).ok()));
        let in_meta = admitted.message.as_ref().and_then(|message| message.meta(meta::IDEMPOTENCY_KEY));
        let in_meta = in_meta.map(|key| label(meta::IDEMPOTENCY_KEY, key.as_str()));
        let keys = [header("Idempotency-Key").transpose()?, in_meta.transpose()?];
        let task = header("Bursar-Task").transpose()?;
        let mut parameters = admitted.headers.iter().filter(|(name, _)| name.as_str().starts_with("mcp-param-"));
        if parameters.any(|(_, value)| value.to_str().is_err()) {
            return Err("an Mcp-Param header must be ASCII; send other text in its Base64 form".into());
        }
        Ok(Self { admitted, target, task, keys, digest: OnceLock::new() })
    }

    /// Refuses what must not reach the vendor at all.
    pub fn check(&self) -> Result<(), Refusal> {
        if has_payment_material(&self.admitted.headers, self.message()) {
            return Err(Refusal::new(Code::AgentPaymentRefused, OWN_PAYMENT));
        }
        match &self.keys {
            [Some(one), Some(other)] if one != other => Err(Refusal::new(
                Code::IdempotencyConflict,
                "The Idempotency-Key header and the key in _meta differ. Send one key.",
            )),
            _ => Ok(()),
        }
    }

    /// The key of this round. A client repeats its key in each round of a call, and each is a purchase of its own.
    pub fn idempotency_key(&self) -> Option<String> {
        let key = self.keys.iter().flatten().next()?;
        match ["requestState", "inputResponses"].map(|name| self.message().param(name)) {
            [None, None] => Some(key.clone()),
            round => Some(format!("round-{}", B256::new(Sha256::digest(canonical(&json!([key, round]))).into()))),
        }
    }

    pub fn message(&self) -> &Message {
        self.admitted.message.as_ref().expect("a tool call has a message")
    }

    pub fn id(&self) -> &Value {
        self.message().id().expect("entry refuses a tool call with no id")
    }

    pub fn tool(&self) -> &str {
        self.message().tool().expect("only tool calls get here")
    }

    pub fn subject(&self) -> Option<&str> {
        self.admitted.caller.as_ref().map(|caller| caller.principal.sub.as_str())
    }

    /// The body that the vendor is first sent: the agent's, less the key, which is between the agent and Bursar.
    pub fn unpaid_body(&self) -> Bytes {
        if self.keys[1].is_some() { self.edit().finish() } else { self.message().bytes().clone() }
    }

    /// That body, to be changed.
    pub fn edit(&self) -> Edit {
        self.message().edit().without_meta(meta::IDEMPOTENCY_KEY)
    }

    pub fn forwarded_headers(&self) -> HeaderMap {
        Crossing::Mcp.outward(&self.admitted.headers)
    }

    /// Tells this call from others in the gateway's memory. The authority and the enforcement point derive their own.
    pub fn digest(&self) -> B256 {
        *self.digest.get_or_init(|| self.message().params_digest(&self.forwarded_headers()))
    }
}

pub const OWN_PAYMENT: &str = "This gateway pays for calls itself and takes no payment from an agent. \
                               Send the request again without one.";

fn label(name: &str, text: Option<&str>) -> Result<String, String> {
    let text = text.filter(|text| (1..=MAX_LABEL_BYTES).contains(&text.len()) && !text.contains(char::is_control));
    text.map(str::to_owned).ok_or_else(|| format!("{name} must be one line of text, of 1 to {MAX_LABEL_BYTES} bytes"))
}
