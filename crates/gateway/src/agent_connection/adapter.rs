//! Adapts a vendor's response for an agent that may speak the other era of MCP. Nothing here does I/O.

use bursar_wire::mcp::{Ending, Era, Reply, SESSION_HEADER, meta};
use bytes::Bytes;
use http::{Response, StatusCode};
use serde_json::Value;

#[derive(Clone, Copy)]
pub struct EraAdapter {
    /// The era that the agent speaks.
    pub era: Era,
    /// Whether the agent can answer a request for more input, and its answer would reach the same vendor.
    pub supports_rounds: bool,
}

impl EraAdapter {
    pub(super) fn adapt(self, mut response: Response<Bytes>, id: &Value) -> Response<Bytes> {
        // These headers belong to the gateway's connection to the vendor, not to the agent's.
        response.headers_mut().remove(SESSION_HEADER);
        response.headers_mut().remove("mcp-protocol-version");
        // A 404 would tell the agent that its own session had ended, and older clients read no error out of a 400.
        let status = response.status();
        if status == StatusCode::NOT_FOUND || (status == StatusCode::BAD_REQUEST && self.era == Era::Sessions) {
            *response.status_mut() = StatusCode::OK;
        }
        response.map(|body| Reply::parse(&body).map_or(body, |reply| self.reply(reply, id).to_bytes()))
    }

    fn reply(self, mut reply: Reply, id: &Value) -> Reply {
        match reply.ending() {
            Ending::InputRequired if self.supports_rounds => return reply.with_id(id),
            Ending::InputRequired | Ending::Deferred => {
                let error = Reply::tool_error(id, UNFINISHED);
                return reply
                    .meta(meta::PURCHASE)
                    .iter()
                    .fold(error, |error, paid| error.with_meta(meta::PURCHASE, paid));
            }
            _ => {}
        }
        if let Some(result) = reply.result_mut() {
            result.set("resultType", "complete");
            // Older clients reject a result whose `structuredContent` is not an object. Its text holds the same data.
            if self.era == Era::Sessions && result.raw("structuredContent").is_some_and(|json| !json.starts_with(b"{"))
            {
                result.remove("structuredContent");
            }
        }
        reply.with_id(id)
    }
}

const UNFINISHED: &str = "The vendor wants more input or began a task, and this call cannot carry on with either. \
                          Call the tool at the gateway's /mcp/NAME for that vendor.";
