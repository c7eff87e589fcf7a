//! The calls that are under way, by the name that a cancellation would give them.

use std::collections::BTreeMap;
use std::sync::Arc;

use bursar_edge::{Arrival, Responder};
use parking_lot::Mutex;
use serde_json::Value;
use tokio_util::sync::CancellationToken;

use super::{Bridge, Line, Way};
use crate::client::{CANCELLED, session_of};

#[derive(Clone, Default)]
pub struct Lines(Arc<Mutex<Table>>);

/// A call's place in the table, which it leaves when this is dropped.
pub struct Listed {
    lines: Lines,
    key: (String, u64),
}

#[derive(Default)]
struct Table {
    serial: u64,
    open: BTreeMap<(String, u64), CancellationToken>,
}

impl Lines {
    /// The line for a tool call. It has a `bridge` if the gateway, and not the vendor, is the agent's MCP server.
    pub fn open(&self, call: &Arrival, responder: Responder, bridge: Option<Bridge>) -> Line {
        let (cancelled, id) = (CancellationToken::new(), call.id().unwrap_or_default());
        let name = name(call, &id);
        let mut table = self.0.lock();
        table.serial += 1;
        let key = (name, table.serial);
        table.open.insert(key.clone(), cancelled.clone());
        Line { way: Way::Mcp { responder, id, bridge }, cancelled, _listed: Some(Listed { lines: self.clone(), key }) }
    }

    /// Takes note if this request is a cancellation.
    pub fn hear(&self, request: &Arrival) {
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

impl Drop for Listed {
    fn drop(&mut self) {
        self.lines.0.lock().open.remove(&self.key);
    }
}

/// It includes the agent, so that none can cancel another's call.
fn name(request: &Arrival, id: &Value) -> String {
    let agent = request.caller.as_ref().map(|caller| &caller.principal);
    serde_json::to_string(&(agent, request.uri.path(), session_of(request), id)).expect("these are JSON")
}
