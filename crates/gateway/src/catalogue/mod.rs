//! The catalogue at `/mcp`: one MCP server, in both eras, whose tools are every target's, the routes and its own.
//!
//! It keeps no state that an agent depends on, so any instance can serve any request.

mod budget;
mod calling;
mod listing;
mod prices;
mod quote;
mod vendors;

use std::sync::Arc;

use axum::response::{IntoResponse, Json, Response};
use bursar_edge::{Arrival, Rejection};
use bursar_wire::excerpt;
use bursar_wire::mcp::{Era, Message, STATELESS_VERSION, TOOLS_CALL, meta};
use http::header::{ALLOW, CACHE_CONTROL};
use http::{Method, StatusCode};
use serde_json::{Value, json};

pub use vendors::Shelf;

use crate::client::{SESSION_HEADER, SESSION_VERSIONS, fresh_id, implementation};
use crate::gateway::Desk;

const INVALID_PARAMS: i32 = -32602;

pub async fn serve(desk: Arc<Desk>, arrival: Arrival) -> Result<Response, Rejection> {
    let Some(message) = &arrival.message else {
        if arrival.method != Method::DELETE {
            return Ok((StatusCode::METHOD_NOT_ALLOWED, [(ALLOW, "POST, DELETE")]).into_response());
        }
        vendors::leave_all(&desk, &arrival)?;
        return Ok(StatusCode::OK.into_response());
    };
    let (Some(id), Some(method)) = (message.id(), message.method()) else {
        desk.memory.lines.hear(&arrival);
        return Ok(StatusCode::ACCEPTED.into_response());
    };
    let era = message.check_headers(&arrival.headers).expect("entry has checked them");
    if let Some(requested) =
        message.meta(meta::PROTOCOL_VERSION).filter(|it| era == Era::Stateless && *it != STATELESS_VERSION)
    {
        let data = json!({ "supported": versions(), "requested": requested });
        let error = json!({ "code": -32022, "message": "Unsupported protocol version", "data": data });
        return Ok(answer(StatusCode::BAD_REQUEST, id, "error", error));
    }
    Ok(match method {
        "initialize" => {
            ([(SESSION_HEADER, fresh_id(&desk.host))], result(id, greeting(&desk, message))).into_response()
        }
        "server/discover" => result(id, discovery(&desk)),
        "ping" => result(id, if era == Era::Stateless { json!({ "resultType": "complete" }) } else { json!({}) }),
        "tools/list" if message.param("cursor").is_some() => invalid(id, "The list has one page, and no cursor."),
        "tools/list" => result(id, listing::list(&desk, &arrival, era).await?),
        TOOLS_CALL => return calling::serve(desk, arrival, era).await,
        _ => {
            let status = if era == Era::Stateless { StatusCode::NOT_FOUND } else { StatusCode::OK };
            let why = format!("The catalogue has only tools. For {:?}, use a target's /mcp/NAME.", excerpt(method, 64));
            answer(status, id, "error", json!({ "code": -32601, "message": why }))
        }
    })
}

fn versions() -> Vec<&'static str> {
    [STATELESS_VERSION].into_iter().chain(SESSION_VERSIONS).collect()
}

fn greeting(desk: &Desk, hello: &Message) -> Value {
    let wanted = hello.param("protocolVersion").and_then(Value::as_str);
    json!({
        "protocolVersion": wanted.filter(|wanted| SESSION_VERSIONS.contains(wanted)).unwrap_or(SESSION_VERSIONS[0]),
        "capabilities": { "tools": {} },
        "serverInfo": implementation(),
        "instructions": instructions(desk),
    })
}

fn discovery(desk: &Desk) -> Value {
    json!({
        "resultType": "complete",
        "supportedVersions": versions(),
        "capabilities": { "tools": {} },
        "instructions": instructions(desk),
        "ttlMs": 0,
        "cacheScope": "private",
        "_meta": { "io.modelcontextprotocol/serverInfo": implementation() },
    })
}

fn instructions(desk: &Desk) -> &'static str {
    if desk.buyer.is_none() {
        return "Tools from several vendors, each named VENDOR_TOOL.";
    }
    "Tools from several vendors. Some cost money, which this gateway pays from your budget: just call them. \
     bursar_quote says what a call would cost, and bursar_budget what you have left."
}

fn result(id: &Value, result: Value) -> Response {
    answer(StatusCode::OK, id, "result", result)
}

fn invalid(id: &Value, why: &str) -> Response {
    answer(StatusCode::OK, id, "error", json!({ "code": INVALID_PARAMS, "message": why }))
}

fn answer(status: StatusCode, id: &Value, member: &str, content: Value) -> Response {
    (status, [(CACHE_CONTROL, "private, no-store")], Json(json!({ "jsonrpc": "2.0", "id": id, member: content })))
        .into_response()
}

/// A built-in tool's result, for a model and for a program.
fn report(id: &Value, text: &str, data: Value) -> Response {
    let content = json!([{ "type": "text", "text": text }]);
    result(id, json!({ "resultType": "complete", "content": content, "structuredContent": data, "isError": false }))
}
