//! Matching `notifications/cancelled` to a call that went upstream under another id than its caller gave it.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use crate::Admitted;

/// The calls that are under way in this process. Clones share them.
#[derive(Clone, Default)]
pub struct Cancellations(Arc<Mutex<HashMap<String, Vec<Arc<CancellationToken>>>>>);

/// One call's place among them, until it is dropped.
pub struct Cancellation {
    calls: Cancellations,
    name: Option<String>,
    token: Arc<CancellationToken>,
}

impl Cancellations {
    /// Listens for the cancellation of this request.
    pub fn expect(&self, call: &Admitted) -> Cancellation {
        let (name, token) = (call.id().and_then(|id| name(call, &id)), Arc::<CancellationToken>::default());
        if let Some(name) = &name {
            self.0.lock().entry(name.clone()).or_default().push(token.clone());
        }
        Cancellation { calls: self.clone(), name, token }
    }

    /// Whether this request is the cancellation of one of the calls, which has then been told.
    pub fn hear(&self, request: &Admitted) -> bool {
        let message = request.message.as_ref().filter(|message| message.method() == Some("notifications/cancelled"));
        let Some(name) = message.and_then(|message| name(request, message.param("requestId")?)) else { return false };
        // With no session, two clients of one agent can use the same id, and then it names neither call.
        let calls = self.0.lock();
        let Some([call]) = calls.get(&name).map(Vec::as_slice) else { return false };
        call.cancel();
        true
    }
}

impl Cancellation {
    /// Cancelled when the caller says so.
    pub fn token(&self) -> &CancellationToken {
        &self.token
    }
}

impl Drop for Cancellation {
    fn drop(&mut self) {
        let Some(name) = &self.name else { return };
        let mut calls = self.calls.0.lock();
        let Some(namesakes) = calls.get_mut(name) else { return };
        namesakes.retain(|token| !Arc::ptr_eq(token, &self.token));
        if namesakes.is_empty() {
            calls.remove(name);
        }
    }
}

/// A caller with neither a token nor a session cannot be told from any other, and so can cancel nothing.
fn name(request: &Admitted, id: &Value) -> Option<String> {
    let agent = request.caller.as_ref().map(|caller| &caller.principal);
    let session = request.headers.get("mcp-session-id").and_then(|session| session.to_str().ok());
    (agent.is_some() || session.is_some()).then(|| json!([agent, request.target(), session, id]).to_string())
}
