//! Plain HTTP APIs as targets, at `/http/NAME/…`: step 1 of buying, for a request that is not MCP.

mod download;
mod request;

use std::sync::Arc;

use axum::response::Response;
use bursar_mcp::Rejection;
use bursar_mcp::plain::split_name;
use http::{Request, StatusCode};

use crate::agent_connection::{AgentConnection, respond_http};
use crate::call::AgentCall;
use crate::config::Protocol;
use crate::state::{GatewayState, Recipient};
use crate::wait::WaitTimer;
pub use download::Download;
pub use request::{ApiRequest, mount, rewrite_links};

pub async fn serve(state: Arc<GatewayState>, request: Request<axum::body::Body>) -> Result<Response, Rejection> {
    let GatewayState { settings, host, .. } = &*state;
    let (arrival, body) = settings.entry.receive_plain(request, host).await?;
    let recipient = Recipient::from(&arrival);
    let (name, rest) = split_name(arrival.uri.path());
    let Some(target) = settings.target(name, Protocol::Http).cloned() else {
        let why = "No HTTP target is served at this path. Use /http/NAME/…, with a name from the gateway's `targets`.";
        return Ok(state.reject(StatusCode::NOT_FOUND, "UNKNOWN_TARGET", &recipient, why));
    };
    let api_request = match ApiRequest::read(&arrival, body, &target, rest) {
        Ok(api_request) => api_request,
        Err(why) => return Ok(state.malformed(&recipient, &why)),
    };
    let admitted = settings.entry.admit_plain(
        state.note_freeze(arrival),
        &target.name,
        &api_request.parsed.path,
        &api_request.parsed.arguments,
        host,
    )?;
    let (own, wait) = (state.clone(), WaitTimer::begin(&admitted, host));
    Ok(match AgentCall::of_api_request(admitted, target, api_request, wait) {
        Ok(call) => {
            respond_http(host, |responder| async move { own.answer(&call, AgentConnection::http(responder)).await })
                .await
        }
        Err(why) => state.malformed(&recipient, &why),
    })
}
