//! `/mcp` and `/mcp/NAME`: step 1 of buying for an MCP request, and relaying whatever is not a tool call.

use std::sync::Arc;

use axum::extract::Request;
use axum::response::Response;
use bursar_mcp::{Admitted, Arrival, Rejection, respond};
use bursar_receipt::Code;
use bursar_wire::x402::has_payment_material;
use http::StatusCode;

use crate::agent_connection::AgentConnection;
use crate::call::{AGENT_PAYMENT_MESSAGE, AgentCall};
use crate::catalogue;
use crate::config::{Protocol, Target};
use crate::state::GatewayState;
use crate::wait::WaitTimer;

pub async fn serve(state: Arc<GatewayState>, request: Request) -> Result<Response, Rejection> {
    let GatewayState { settings, host, .. } = &*state;

    // 1. Entry. The token comes first, so that a stranger cannot learn which targets exist.
    let arrival = settings.entry.receive(request, host).await?;
    let target = match arrival.uri.path().strip_prefix("/mcp/") {
        Some(name) => settings.target(name, Protocol::Mcp),
        None if settings.catalogue.is_served => {
            return catalogue::serve(state.clone(), state.note_freeze(arrival)).await;
        }
        None => settings.mcp_targets().next(),
    };
    let id = arrival.id();
    let Some(target) = target.cloned() else {
        let why = "No MCP target is served at this path. Use /mcp/NAME, with a name from the gateway's `targets`.";
        return Ok(state.reject(StatusCode::NOT_FOUND, "UNKNOWN_TARGET", id.as_ref(), why));
    };
    let arrival = if target.is_paid_for() { state.note_freeze(arrival) } else { arrival };
    let admitted = settings.entry.admit(arrival, &target.name, host)?;

    if !target.is_paid_for() {
        return target.upstream.relay(&admitted, host).await;
    }
    if admitted.message.as_ref().is_none_or(|message| message.tool().is_none()) {
        return state.relay_free(&admitted, &target).await;
    }
    let wait = WaitTimer::begin(&admitted, host);
    let call = match AgentCall::of_tool(admitted, target, wait) {
        Ok(call) => call,
        Err(why) => return Ok(state.malformed(id.as_ref(), &why)),
    };
    let own = state.clone();
    let work = move |responder| async move {
        let connection = AgentConnection::mcp(&call.admitted, responder, None, &own.memory.cancellations);
        own.answer(&call, connection).await;
    };
    Ok(respond(host, work).await)
}

impl GatewayState {
    /// Relays a request that is not a tool call. The gateway never pays for one, so a 402 becomes a refusal.
    async fn relay_free(&self, admitted: &Admitted, target: &Target) -> Result<Response, Rejection> {
        let message = admitted.message.as_ref();
        let id = message.and_then(|message| message.id());
        if message.is_some_and(|message| has_payment_material(&admitted.headers, message)) {
            return Ok(self.reject(
                StatusCode::BAD_REQUEST,
                Code::AgentPaymentRefused.into(),
                id,
                AGENT_PAYMENT_MESSAGE,
            ));
        }
        self.memory.cancellations.cancel(admitted);
        if let Some(answer) = self.answer_if_frozen(admitted, target).await {
            return Ok(answer);
        }
        let response = target.upstream.relay(admitted, &self.host).await?;
        if response.status() == StatusCode::PAYMENT_REQUIRED {
            let why = "The vendor charges for this request, and the gateway pays for tool calls only. Tell the vendor.";
            return Ok(self.reject(StatusCode::BAD_GATEWAY, Code::UnsupportedTerms.into(), id, why));
        }
        Ok(response)
    }

    /// The answer to a request other than a tool call, if a freeze keeps it from its vendor.
    async fn answer_if_frozen(&self, request: &Arrival, target: &Target) -> Option<Response> {
        let (status, refusal) = match self.freeze_of(request, target).await.transpose()? {
            Ok(freeze) => match catalogue::answer_for_frozen_vendor(self, request, target, &freeze) {
                None => (StatusCode::FORBIDDEN, freeze.refusal()),
                answer => return answer,
            },
            Err(unknown) => (StatusCode::SERVICE_UNAVAILABLE, unknown),
        };
        Some(self.reject(status, refusal.code.into(), request.id().as_ref(), &refusal.message))
    }
}
