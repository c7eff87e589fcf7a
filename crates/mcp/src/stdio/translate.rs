//! A caller's request in the child's era of MCP, and the child's answers in the caller's.

use bursar_wire::json::Object;
use bursar_wire::mcp::{Ending, Message, Reply, STATELESS_VERSION, meta};
use bytes::Bytes;
use serde_json::{Value, json};

use super::handshake::Profile;
use crate::without_tasks;

const INTERNAL_ERROR: i32 = -32603;
const PROGRESS_TOKEN: &str = "progressToken";

/// What an answer needs to know of its request.
pub struct RequestContext {
    pub id: Value,
    pub is_stateless: bool,
    is_cacheable: bool,
    progress_token: Option<Value>,
}

/// Rewrites a request for the child, under `id`. The arguments stay byte for byte. No call may become a task, since
/// every caller could list and read that.
pub fn request(message: &Message, id: &str, child: &Profile) -> Bytes {
    let adapt = |members: &mut Object| {
        if members.contains(PROGRESS_TOKEN) {
            members.set(PROGRESS_TOKEN, id);
        }
        if !child.is_stateless() {
            members.retain(|key| !key.starts_with("io.modelcontextprotocol/"));
            return;
        }
        members.set(meta::PROTOCOL_VERSION, STATELESS_VERSION);
        if !members.contains(meta::CLIENT_CAPABILITIES) {
            members.set(meta::CLIENT_CAPABILITIES, &json!({}));
        }
    };
    message.edit().with_id(&id.into()).with_params(without_tasks).with_params(|params| params.edit_meta(adapt)).finish()
}

impl RequestContext {
    pub fn new(message: &Message, id: &Value, is_stateless: bool) -> Self {
        let method = message.method().unwrap_or_default();
        let is_cacheable = method.ends_with("/list") || ["resources/read", "server/discover"].contains(&method);
        Self { id: id.clone(), is_stateless, is_cacheable, progress_token: message.meta(PROGRESS_TOKEN).cloned() }
    }

    /// `None` if the caller asked for no progress.
    pub fn progress(&self, mut params: Object) -> Option<Bytes> {
        params.set(PROGRESS_TOKEN, self.progress_token.as_ref()?);
        let mut notification = Object::default();
        notification.set("jsonrpc", "2.0");
        notification.set("method", "notifications/progress");
        notification.set_object("params", params);
        Some(notification.to_bytes())
    }

    pub fn reply(&self, reply: Reply, child: &Profile) -> Reply {
        let mut reply = reply.with_id(&self.id);
        if !self.is_stateless {
            let why = format!("the server asks for more input, which takes a client of MCP {STATELESS_VERSION}");
            let is_unanswerable = reply.ending() == Ending::InputRequired;
            return if is_unanswerable { Reply::error(&self.id, INTERNAL_ERROR, &why) } else { reply };
        }
        let is_complete = reply.ending() == Ending::Complete;
        let is_task = reply.ending() == Ending::Deferred;
        if let Some(result) = reply.result_mut().filter(|_| !is_task) {
            let mut fill = |key, value: Value| {
                if result.raw(key).is_none_or(|raw| raw == "null") {
                    result.set(key, &value);
                }
            };
            fill("resultType", json!("complete"));
            if self.is_cacheable && is_complete {
                fill("ttlMs", json!(0));
                fill("cacheScope", json!("private"));
            }
        }
        reply.with_meta(meta::SERVER_INFO, &child.server_info)
    }
}
