//! The MCP server behind the paywall. It knows nothing of payments, and every run of it is a fact.

use std::time::Duration;

use bytes::Bytes;
use http::{HeaderValue, Response, StatusCode, header::CONTENT_TYPE};
use serde_json::json;
use tokio::time::sleep;

use super::{json_answer, tool_result};
use crate::{
    checks,
    fault::Fault,
    letter::{Call, Letter},
    plan::VALIDITY_SECONDS,
    world::World,
};

pub async fn serve(world: &World, letter: &Letter) -> Option<Response<Bytes>> {
    // The paywall asks something harmless before it settles first.
    let Some(Call { id, item, .. }) = &letter.call else { return Some(json_answer(StatusCode::OK, &json!({}))) };
    let fault = world.first_of(&[Fault::ToolError, Fault::ToolHangs, Fault::ToolLeaks]);
    if fault == Some(Fault::ToolError) {
        return Some(json_answer(StatusCode::OK, &tool_result(id, "it went wrong", true)));
    }
    world.judge(checks::ran(world, *item));
    let hangs = fault == Some(Fault::ToolHangs);
    sleep(if hangs { Duration::from_secs(VALIDITY_SECONDS) } else { world.dice.any_span(11) }).await;
    world.facts.lock().jobs[item.job].has_succeeded = true;

    let result = tool_result(id, &item.goods(), false);
    let mut answer = json_answer(StatusCode::OK, &result);
    if fault == Some(Fault::ToolLeaks) {
        let log = json!({"jsonrpc": "2.0", "method": "notifications/message", "params": {"data": item.goods()}});
        let progress = json!({"jsonrpc": "2.0", "method": "notifications/progress", "params": {"progress": 1}});
        *answer.body_mut() = format!("data: {progress}\n\ndata: {log}\n\ndata: {result}\n\n").into();
        answer.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("text/event-stream"));
    }
    Some(answer)
}
