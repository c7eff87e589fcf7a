//! The MCP server behind the paywall. It knows nothing of payments, and records each run for the checks.

use std::time::Duration;

use bytes::Bytes;
use http::{HeaderValue, Response, StatusCode, header::CONTENT_TYPE};
use serde_json::{Value, json};
use tokio::time::sleep;

use super::{json_answer, tool_result, usage, working_time};
use crate::checks;
use crate::fault::Fault;
use crate::plan::VALIDITY_SECONDS;
use crate::traffic::{Call, CallArguments, ObservedRequest};
use crate::world::World;

pub async fn serve(world: &World, observed: &ObservedRequest) -> Option<Response<Bytes>> {
    let Some(Call { id, arguments, .. }) = &observed.call else { return Some(serve_other(world, observed)) };
    let fault = world.first_to_occur(&[Fault::ToolError, Fault::ToolHangs, Fault::ToolLeaks]);
    let must_fail = world.facts.lock().jobs[arguments.job].must_fail;
    if must_fail || fault == Some(Fault::ToolError) {
        world.facts.lock().jobs[arguments.job].has_failed = true;
        return Some(json_answer(StatusCode::OK, &tool_result(id, "it went wrong", true)));
    }
    world.enforce(checks::on_tool_run(world, *arguments));
    let hangs = fault == Some(Fault::ToolHangs);
    sleep(if hangs { Duration::from_secs(VALIDITY_SECONDS) } else { working_time(world, arguments.job) }).await;
    if world.facts.lock().cancelled_calls.contains(&id.to_string()) {
        world.facts.lock().jobs[arguments.job].was_stopped = true;
        return None;
    }
    world.facts.lock().jobs[arguments.job].has_succeeded = true;

    let mut result = tool_result(id, &arguments.result(), false);
    result["result"]["_meta"] = json!({"usage": usage(world, arguments.job)});
    let mut answer = json_answer(StatusCode::OK, &result);
    if fault == Some(Fault::ToolLeaks) {
        let log = json!({"jsonrpc": "2.0", "method": "notifications/message", "params": {"data": arguments.result()}});
        let params = json!({"progress": 1, "message": arguments.result()});
        let progress = json!({"jsonrpc": "2.0", "method": "notifications/progress", "params": params});
        *answer.body_mut() = format!("data: {progress}\n\ndata: {log}\n\ndata: {result}\n\n").into();
        answer.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("text/event-stream"));
    }
    Some(answer)
}

/// A cancellation, a read, or the ping that the paywall sends before it settles first.
fn serve_other(world: &World, observed: &ObservedRequest) -> Response<Bytes> {
    let request: Value = serde_json::from_slice(observed.request.body()).unwrap_or_default();
    if let Some(id) = request["params"].get("requestId") {
        world.facts.lock().cancelled_calls.insert(id.to_string());
    }
    let job = request["params"]["uri"].as_str().and_then(|uri| uri.strip_prefix("job:")?.parse().ok());
    let result =
        job.map_or(json!({}), |job| json!({"contents": [{"text": CallArguments { job, variant: 0 }.result()}]}));
    json_answer(StatusCode::OK, &json!({"jsonrpc": "2.0", "id": request["id"], "result": result}))
}
