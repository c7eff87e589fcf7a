//! The tool call in a proposal, read afresh from its bytes.

use bursar_receipt::{Code, Proposal, Refusal, Request};
use bursar_wire::mcp::{Message, TOOLS_CALL};
use serde_json::Value;

/// How deep a request may nest is the gateway's setting. This only keeps the parser's stack safe.
const MAX_DEPTH: u8 = 128;

pub struct Call {
    pub request: Request,
    message: Message,
}

impl Call {
    pub fn read(proposal: &Proposal) -> Result<Self, Refusal> {
        let refuse =
            |why: &str| Refusal::new(Code::PolicyDenied, format!("Only a tool call can be paid for, and {why}."));
        let message = Message::parse(proposal.body.clone(), MAX_DEPTH)
            .map_err(|_| refuse("this request is not one well-formed JSON-RPC message"))?;
        let request = Request {
            url: proposal.url.clone(),
            method: TOOLS_CALL.to_owned(),
            name: message.tool().ok_or_else(|| refuse("this request has another method"))?.to_owned(),
            params_digest: message.params_digest(proposal.headers.iter().map(|(name, value)| (name, value))),
        };
        Ok(Self { request, message })
    }

    pub fn arguments(&self) -> Option<&Value> {
        self.message.arguments()
    }
}
