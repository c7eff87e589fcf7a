//! The task name and idempotency key that an agent may send with a call. No vendor sees them.

use alloy_primitives::B256;
use bursar_mcp::Arrival;
use bursar_receipt::{Code, Refusal};
use bursar_wire::json::{Raw, canonical};
use bursar_wire::lengths::LABEL;
use bursar_wire::mcp::{Message, meta};
use serde_json::json;
use sha2::{Digest, Sha256};

pub struct Labels {
    pub task: Option<String>,
    /// From the header and from `_meta`.
    keys: [Option<String>; 2],
}

impl Labels {
    /// The error says which is malformed.
    pub fn read(request: &Arrival) -> Result<Self, String> {
        let header = |name| request.headers.get(name).map(|value| label(name, str::from_utf8(value.as_bytes()).ok()));
        let in_meta = request.message.as_ref().and_then(|message| message.meta(meta::IDEMPOTENCY_KEY));
        let in_meta = in_meta.map(|key| label(meta::IDEMPOTENCY_KEY, key.as_str()));
        let keys = [header("Idempotency-Key").transpose()?, in_meta.transpose()?];
        Ok(Self { task: header("Bursar-Task").transpose()?, keys })
    }

    pub fn check(&self) -> Result<(), Refusal> {
        match &self.keys {
            [Some(one), Some(other)] if one != other => Err(Refusal::new(
                Code::IdempotencyConflict,
                "The Idempotency-Key header and the key in _meta differ. Send one key.",
            )),
            _ => Ok(()),
        }
    }

    /// The idempotency key for this round of the call. A client repeats its key in every round, and each round is a
    /// separate purchase, so later rounds get a derived key.
    pub fn key_of(&self, message: Option<&Message>) -> Option<String> {
        let key = self.keys.iter().flatten().next()?;
        match ROUND.map(|name| message?.raw_param(name)) {
            [None, None] => Some(key.clone()),
            round => {
                // Together these are the canonical form of `[key, [requestState, inputResponses]]`.
                let [state, responses] = round.map(|part| part.map_or_else(|| b"null".into(), Raw::canonical));
                let parts: [&[u8]; 7] = [b"[", &canonical(&json!(key)), b",[", &state, b",", &responses, b"]]"];
                let digest = parts.iter().fold(Sha256::new(), Sha256::chain_update).finalize();
                Some(format!("round-{}", B256::new(digest.into())))
            }
        }
    }
}

/// The parameters by which a call continues an earlier round.
pub const ROUND: [&str; 2] = ["requestState", "inputResponses"];

fn label(name: &str, text: Option<&str>) -> Result<String, String> {
    let text = text.filter(|text| (1..=LABEL).contains(&text.len()) && !text.contains(char::is_control));
    text.map(str::to_owned).ok_or_else(|| format!("{name} must be one line of text, of 1 to {LABEL} bytes"))
}
