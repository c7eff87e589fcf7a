//! `bursar_approval`: shows an agent its own approvals, and waits for one. It approves nothing and pays for nothing.
//!
//! "Not yet" is an ordinary result and no error, since frameworks such as pydantic-ai end a run when a tool errs twice.

use std::sync::Arc;
use std::time::Duration;

use axum::response::Response;
use bursar_config::ExposeSecret;
use bursar_identity::Identity;
use bursar_mcp::{Arrival, Item, Rejection, respond};
use bursar_receipt::{ApprovalId, ApprovalQuery, ApprovalState, OwnApproval, Refusal};
use bursar_wire::mcp::Message;
use serde_json::{Value, json};

use crate::agent_connection::AgentConnection;
use crate::approval_wait::Wait;
use crate::buyer::Buyer;
use crate::config::BUILT_IN;
use crate::refusal::{CallSummary, quoted};
use crate::state::GatewayState;
use crate::wait::{is_hasty, preferred_wait, progress_token, within_timeout};

pub const NAME: &str = "bursar_approval";
/// For a client that takes no progress: just under the 60 s after which the TypeScript SDK and most proxies give up.
const SILENT_WAIT: Duration = Duration::from_secs(55);

/// Its entry in a list, if the policy can ask for an approval and the access rules show it to this caller.
pub fn tool(state: &GatewayState, request: &Arrival) -> Option<Value> {
    is_listed(state, request).then(|| {
        json!({
            "name": NAME,
            "description": "Waits for a person to answer a call that was refused with APPROVAL_REQUIRED, and says what \
                            they answered. It is free, and approves nothing. Call it again for as long as you are \
                            willing to wait, and repeat the refused call only once it says that it is approved.",
            "inputSchema": { "type": "object", "properties": {
                "id": { "type": "string", "description": "The id in the refusal, appr_…. Without it, your recent requests are listed at once." },
                "seconds": { "type": "integer", "minimum": 0, "description": "The longest to wait. Leave it out unless this tool times out." },
            } },
            "annotations": { "readOnlyHint": true, "openWorldHint": false },
        })
    })
}

pub fn is_listed(state: &GatewayState, request: &Arrival) -> bool {
    is_served(state) && state.settings.entry.access().show(request.caller.as_deref(), BUILT_IN, Item::Tool(NAME))
}

/// Whether this request calls it.
pub fn is_called(state: &GatewayState, request: &Arrival) -> bool {
    request.message.as_ref().and_then(Message::tool) == Some(NAME) && is_served(state)
}

pub async fn serve(state: Arc<GatewayState>, arrival: Arrival) -> Result<Response, Rejection> {
    let request = state.settings.entry.admit_built_in(arrival, BUILT_IN, &state.host)?;
    let (buyer, identity) = state.buyer_for(&request).map(|(buyer, identity)| (buyer.clone(), identity))?;
    let work = move |responder| async move {
        let mut connection = AgentConnection::mcp(&request, responder, None, &buyer.memory.cancellations);
        let (text, approvals) = match answer(&buyer, &request, &identity, &mut connection).await {
            Ok(answer) => answer,
            Err(refusal) => {
                return connection
                    .refuse(refusal.into(), CallSummary::new(&request, BUILT_IN, NAME), &buyer.host)
                    .await;
            }
        };
        let result = json!({
            "resultType": "complete", "isError": false,
            "content": [{ "type": "text", "text": text }], "structuredContent": { "approvals": approvals, "advice": text },
        });
        let reply = json!({ "jsonrpc": "2.0", "id": request.id(), "result": result });
        connection.finish(http::Response::new(reply.to_string().into())).await;
    };
    Ok(respond(&state.host, work).await)
}

fn is_served(state: &GatewayState) -> bool {
    let mut ceilings = state.buyer.iter().flat_map(|buyer| buyer.payments.enforcement.policy().ceilings());
    ceilings.any(|it| it.approval_above_units.is_some())
}

async fn answer(
    buyer: &Buyer,
    request: &Arrival,
    identity: &Identity,
    connection: &mut AgentConnection,
) -> Result<(String, Vec<OwnApproval>), Refusal> {
    let (id, seconds) = match read_arguments(request) {
        Ok(arguments) => arguments,
        Err(why) => return Ok((format!("The arguments cannot be used: {why}."), Vec::new())),
    };
    let look_up = || buyer.peers.approvals(ApprovalQuery { token: identity.token().expose_secret().into(), id });
    let mut approvals = look_up().await?;
    if let (Some(approval), [OwnApproval { state: ApprovalState::Pending, .. }]) = (id, &approvals[..]) {
        let longest = buyer.payments.max_approval_wait;
        let usual = if progress_token(request).is_some() { longest } else { within_timeout(request, SILENT_WAIT) };
        // The model chooses `seconds`, and does not know its client's timeout.
        let most = preferred_wait(request).filter(|wait| !wait.is_zero()).unwrap_or(usual).min(longest);
        let length = seconds.map_or(most, |seconds| most.min(Duration::from_secs(seconds)));
        let wait = Wait { request, identity, target: None, approval, length };
        if buyer.wait_for_person(wait, connection).await? != ApprovalState::Pending {
            approvals = look_up().await?;
        }
    }
    let text = match (id, &approvals[..]) {
        (Some(id), []) => format!("You have no request {id}. Call this tool with no id to list yours."),
        (None, []) => "You have no recent requests for approval.".to_owned(),
        (_, approvals) => approvals.iter().map(|it| sentence(it, is_hasty(request))).collect::<Vec<_>>().join("\n"),
    };
    Ok((text, approvals))
}

fn read_arguments(request: &Arrival) -> Result<(Option<ApprovalId>, Option<u64>), String> {
    #[derive(Default, serde::Deserialize)]
    struct Arguments {
        id: Option<String>,
        seconds: Option<u64>,
    }
    let json = request.message.as_ref().and_then(Message::arguments).map_or(&b"null"[..], |json| json.as_bytes());
    let arguments = serde_json::from_slice::<Option<Arguments>>(json).map_err(|error| quoted(&error.to_string()))?;
    let Arguments { id, seconds } = arguments.unwrap_or_default();
    let id = id.filter(|id| !id.is_empty()).map(|id| id.trim().parse::<ApprovalId>()).transpose();
    Ok((id.map_err(|error| error.to_string())?, seconds))
}

fn sentence(
    OwnApproval { id, state, target, tool, value, currency, expires_at, .. }: &OwnApproval,
    is_hasty: bool,
) -> String {
    let news = match state {
        // `openai-agents` ends a run after ten turns, which waits of 3 s would use up in half a minute.
        ApprovalState::Pending if is_hasty => format!(
            "still waits for a person, until {expires_at}. Your client cannot wait that long, so do not keep asking: do \
             other work or say that it awaits approval, and repeat the call later"
        ),
        ApprovalState::Pending => format!(
            "still waits for a person, until {expires_at}. Call {NAME} with this id to go on waiting, or do other \
             work first. Do not repeat the call yet"
        ),
        ApprovalState::Approved => format!("is approved. Repeat the same call, unchanged, before {expires_at}"),
        ApprovalState::Denied => "was denied by a person. Do not repeat the call: do without it".to_owned(),
        ApprovalState::Used => {
            "was approved, and a try at the call has used it. If you have no result, repeat the call now".to_owned()
        }
        ApprovalState::Expired => "has expired unused. Repeating the call asks a person again".to_owned(),
    };
    format!("{id}, to pay {value} {currency} for `{}` at {target}, {news}.", quoted(tool))
}
