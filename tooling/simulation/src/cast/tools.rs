//! The MCP server behind the paywall. It knows nothing of payments, and every run of it is a fact.

use std::time::Duration;

use bytes::Bytes;
use http::{HeaderValue, Response, StatusCode, header::CONTENT_TYPE};
use serde_json::{Value, json};
use tokio::time::sleep;

use super::{json_answer, tool_result, working_time};
use crate::{
    checks,
    fault::Fault,
    letter::{Call, Item, Letter},
    plan::VALIDITY_SECONDS,
    world::World,
};

pub async fn serve(world: &World, letter: &Letter) -> Option<Response<Bytes>> {
    let Some(Call { id, item, .. }) = &letter.call else { return Some(serve_other(world, letter)) };
    let fault = world.first_of(&[Fault::ToolError, Fault::ToolHangs, Fault::ToolLeaks]);
    if fault == Some(Fault::ToolError) {
        world.facts.lock().jobs[item.job].has_failed = true;
        return Some(json_answer(StatusCode::OK, &tool_result(id, "it went wrong", true)));
    }
    world.judge(checks::ran(world, *item));
    let hangs = fault == Some(Fault::ToolHangs);
    sleep(if hangs { Duration::from_secs(VALIDITY_SECONDS) } else { working_time(world, item.job) }).await;
    if world.facts.lock().cancelled_calls.contains(&id.to_string()) {
        world.facts.lock().jobs[item.job].was_given_up = true;
        return None;
    }
    world.facts.lock().jobs[item.job].has_succeeded = true;

    let result = tool_result(id, &item.goods(), false);
    let mut answer = json_answer(StatusCode::OK, &result);
    if fault == Some(Fault::ToolLeaks) {
        let log = json!({"jsonrpc": "2.0", "method": "notifications/message", "params": {"data": item.goods()}});
        let params = json!({"progress": 1, "message": item.goods()});
        let progress = json!({"jsonrpc": "2.0", "method": "notifications/progress", "params": params});
        *answer.body_mut() = format!("data: {progress}\n\ndata: {log}\n\ndata: {result}\n\n").into();
        answer.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("text/event-stream"));
    }
    Some(answer)
}

/// A cancellation, a read, or the harmless question that the paywall asks before it settles first.
fn serve_other(world: &World, letter: &Letter) -> Response<Bytes> {
    let request: Value = serde_json::from_slice(letter.request.body()).unwrap_or_default();
    if let Some(id) = request["params"].get("requestId") {
        world.facts.lock().cancelled_calls.insert(id.to_string());
    }
    let job = request["params"]["uri"].as_str().and_then(|uri| uri.strip_prefix("job:")?.parse().ok());
    let result = job.map_or(json!({}), |job| json!({"contents": [{"text": Item { job, variant: 0 }.goods()}]}));
    json_answer(StatusCode::OK, &json!({"jsonrpc": "2.0", "id": request["id"], "result": result}))
}
