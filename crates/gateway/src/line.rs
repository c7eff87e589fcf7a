//! The way back to the agent, and the two ways in which an agent stops listening.
//!
//! Under MCP 2026-07-28 it closes the connection. Before that it sends `notifications/cancelled`, and may leave the
//! connection open while ignoring whatever comes on it.

use std::collections::BTreeMap;
use std::sync::Arc;

use bursar_edge::{Admitted, Crossing, Delivery, Incoming, Responder};
use bytes::Bytes;
use http::{HeaderMap, Response};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

pub struct Line {
    responder: Responder,
    cancelled: CancellationToken,
    _listed: Listed,
}

/// The calls that are under way, by the name that a cancellation would give them.
#[derive(Clone, Default)]
pub struct Lines(Arc<Mutex<Table>>);

impl Lines {
    pub fn open(&self, call: &Admitted, id: &Value, responder: Responder) -> Line {
        let cancelled = CancellationToken::new();
        let name = name(call, id);
        let mut table = self.0.lock();
        table.serial += 1;
        let key = (name, table.serial);
        table.open.insert(key.clone(), cancelled.clone());
        Line { responder, cancelled, _listed: Listed { lines: self.clone(), key } }
    }

    /// Takes note if this request is a cancellation.
    pub fn hear(&self, request: &Admitted) {
        let cancellation = request.message.as_ref().filter(|message| message.method() == Some(CANCELLED));
        let Some(id) = cancellation.and_then(|message| message.param("requestId")) else { return };
        let name = name(request, id);
        let table = self.0.lock();
        let mut named = table.open.range((name.clone(), 0)..=(name, u64::MAX));
        // With no session, two clients of one agent can use the same id, and then it names neither call.
        if let (Some((_, call)), None) = (named.next(), named.next()) {
            call.cancel();
        }
    }
}

impl Line {
    /// Passes on a message that the vendor sent ahead of its response, in an answer with these headers.
    pub fn interim(&mut self, message: Incoming, headers: &HeaderMap) {
        if !self.responder.is_streaming() {
            *self.responder.stream_headers() = Crossing::Mcp.back(headers);
        }
        self.responder.interim(message.bytes());
    }

    /// Resolves when the connection closes.
    pub fn closed(&self) -> impl Future<Output = ()> + Send + use<> {
        self.responder.abandoned()
    }

    /// Resolves when the agent stops listening, in either way.
    pub fn gone(&self) -> impl Future<Output = ()> + Send + use<> {
        let (closed, cancelled) = (self.closed(), self.cancelled.clone());
        async move {
            cancelled.run_until_cancelled(closed).await;
        }
    }

    pub async fn finish(self, response: Response<Bytes>) -> Delivery {
        let delivery = self.responder.finish(response).await;
        if self.cancelled.is_cancelled() { Delivery::Abandoned } else { delivery }
    }
}

const CANCELLED: &str = "notifications/cancelled";

#[derive(Default)]
struct Table {
    serial: u64,
    open: BTreeMap<(String, u64), CancellationToken>,
}

struct Listed {
    lines: Lines,
    key: (String, u64),
}

impl Drop for Listed {
    fn drop(&mut self) {
        self.lines.0.lock().open.remove(&self.key);
    }
}

/// It includes the agent, so that none can cancel another's call.
fn name(request: &Admitted, id: &Value) -> String {
    let agent = request.caller.as_ref().map(|caller| &caller.principal);
    let session = request.headers.get("mcp-session-id").and_then(|session| session.to_str().ok());
    json!([agent, request.target(), session, id]).to_string()
}
