//! Progress notifications without their text, in which a tool may stream the very answer that is for sale.

use bytes::Bytes;
use serde_json::{Map, Value, json};

/// The notification with its token and its numbers alone. `None` if it cannot be read.
pub fn without_text(notification: &[u8]) -> Option<Bytes> {
    let notification: Value = bursar_wire::json::read(notification).ok()?;
    let is_kept = |(key, value): &(&String, &Value)| match key.as_str() {
        "progressToken" => value.is_string() || value.is_number(),
        "progress" | "total" => value.is_number(),
        _ => false,
    };
    let kept = notification.get("params")?.as_object()?.iter().filter(is_kept);
    let params: Map<_, _> = kept.map(|(key, value)| (key.clone(), value.clone())).collect();
    Some(json!({ "jsonrpc": "2.0", "method": "notifications/progress", "params": params }).to_string().into())
}
