//! The catalogue's `tools/call`: a built-in tool, one vendor's tool, or a route.

use std::sync::Arc;

use axum::response::Response;
use bursar_config::Span;
use bursar_mcp::{Arrival, Rejection, respond};
use bursar_receipt::{Code, Refusal};
use bursar_wire::mcp::{Ending, Era, Reply};
use futures_util::future::join_all;
use tokio::time::timeout;

use super::aliases::Lookup;
use super::names::{CatalogueTool, unknown_name};
use super::responses::invalid_params;
use super::scope::Scope;
use super::witness::witness_call;
use super::{budget, quote, vendors};
use crate::agent_connection::{AgentConnection, EraAdapter};
use crate::approval_tool;
use crate::buyer::Buyer;
use crate::call::AgentCall;
use crate::config::{BUILT_IN, Route};
use crate::enforcement::Agent;
use crate::labels::{Labels, ROUND};
use crate::purchase::UnpaidAnswer;
use crate::refusal::{CallRefusal, CallSummary, cancelled, quoted, unavailable};
use crate::refusal_limit::AskedAs;
use crate::screen::Screened;
use crate::state::GatewayState;
use crate::unless;
use crate::wait::WaitTimer;

pub async fn serve(state: Arc<GatewayState>, scope: &Scope, arrival: Arrival, era: Era) -> Result<Response, Rejection> {
    let (message, id) =
        (arrival.message.as_ref().expect("a tool call has a message"), arrival.id().unwrap_or_default());
    let (name, host) = (message.tool().unwrap_or_default(), &state.host);
    let labels = match Labels::read(&arrival) {
        Ok(labels) => labels,
        Err(why) => return Ok(state.malformed(&(&arrival).into(), &why)),
    };
    if approval_tool::is_called(&state, &arrival) {
        return approval_tool::serve(state, arrival).await;
    }
    if scope.has_built_in_tools(&state) && [budget::NAME, quote::NAME].contains(&name) {
        let request = state.settings.entry.admit_built_in(arrival.clone(), BUILT_IN, host)?;
        let (buyer, identity) = state.buyer_for(&request)?;
        let agent = Agent { identity: &identity, task: labels.task.as_deref() };
        let answer = match name {
            budget::NAME => budget::answer(buyer, agent, &id).await,
            _ => quote::answer(&state, buyer, agent, &request).await,
        };
        let summary = CallSummary::new(&request, BUILT_IN, name);
        let refuse = |refusal| CallRefusal::from(refusal).answer(summary, Some(&id), host).map(Into::into);
        return Ok(answer.unwrap_or_else(refuse));
    }

    let wait = WaitTimer::begin(&arrival, host);
    let listed = match CatalogueTool::named(&state, scope, name, &arrival, Lookup::Listing).await {
        Ok(Some(listed)) => listed,
        Ok(None) => return Ok(invalid_params(&id, &unknown_name(name))),
        Err(refusal) => {
            let summary = CallSummary::new(&arrival, BUILT_IN, name);
            return Ok(CallRefusal::from(refusal).answer(summary, Some(&id), host).map(Into::into));
        }
    };
    if listed.route.is_some() {
        state.buyer_for(&arrival)?;
        if ROUND.iter().any(|name| message.raw_param(name).is_some()) {
            return Ok(invalid_params(&id, "A route's call has one round. Call the vendor's own tool."));
        }
    }
    let mut calls = listed.calls(&state, &arrival, wait, |_| {})?;
    let (own, adapter) =
        (state.clone(), EraAdapter { era, supports_rounds: era == Era::Stateless && listed.route.is_none() });
    let work = move |responder| async move {
        let mut connection =
            AgentConnection::mcp(&calls[0].admitted, responder, Some(adapter), &own.memory.cancellations)
                .with_own_purchases(calls.iter().any(|call| !call.target.pay_for.is_empty()));
        // A call starts again once it has the approval that it waited for, or if its terms grew stale in a wait.
        while let Some(approved) = match &listed.route {
            Some(route) => call_route(&own, route, &mut calls, connection).await,
            None => call_vendor(&own, &mut calls[0], connection).await,
        } {
            connection = approved;
        }
    };
    Ok(respond(host, work).await)
}

async fn call_vendor(
    state: &Arc<GatewayState>,
    call: &mut AgentCall,
    mut connection: AgentConnection,
) -> Option<AgentConnection> {
    let unpaid = match state.screen(call).await {
        Ok(screened) => {
            unless(connection.abandoned(), witness_call(state, call, screened, Some(&mut connection))).await
        }
        Err(refusal) => Some(Err(refusal)),
    };
    if unpaid.is_none() {
        vendors::cancel(state, call).await;
    }
    state.dispatch(unpaid.unwrap_or_else(|| Err(cancelled())), call, connection).await
}

/// Which of a route's vendors may see the call. If none may, the authority records one refusal for the whole call.
async fn screen_route(
    state: &GatewayState,
    buyer: &Buyer,
    calls: &[AgentCall],
) -> Result<Vec<Result<Screened, Refusal>>, Refusal> {
    buyer.check(&calls[0], AskedAs::Route)?;
    let screen_each = || join_all(calls.iter().map(|call| buyer.screen_locally(call)));
    let screened = screen_each().await;
    if screened.iter().any(Result::is_ok) {
        state.count_call(&calls[0], calls.iter().zip(&screened).filter(|(_, it)| it.is_ok()).map(|(call, _)| call))?;
        return Ok(screened);
    }
    state.screen(&calls[0]).await?;
    Ok(screen_each().await)
}

/// Asks all of a route's vendors at once. One that gives the result for nothing is the cheapest.
async fn call_route(
    state: &Arc<GatewayState>,
    route: &Route,
    calls: &mut [AgentCall],
    connection: AgentConnection,
) -> Option<AgentConnection> {
    let (buyer, identity) = match state.buyer_for(&calls[0].admitted) {
        Ok(found) => found,
        Err(rejection) => {
            connection.finish(rejection.into()).await;
            return None;
        }
    };
    let screened = match screen_route(state, buyer, calls).await {
        Ok(screened) => screened,
        Err(refusal) => return state.dispatch(Err(refusal), &calls[0], connection).await,
    };
    let asking = calls.iter_mut().zip(screened).map(|(call, screened)| async move {
        if let Ok(unpaid) = timeout(route.timeout, witness_call(state, call, screened?, None)).await {
            return unpaid;
        }
        vendors::cancel(state, call).await;
        Err(unavailable(&format!("The vendor did not answer within the route's `timeout` ({})", Span(route.timeout))))
    });
    let Some(answers) = unless(connection.abandoned(), join_all(asking)).await else {
        join_all(calls.iter().map(|call| vendors::cancel(state, call))).await;
        return state.dispatch(Err(cancelled()), &calls[0], connection).await;
    };

    let mut vendor_terms = Vec::new();
    for (call, answer) in calls.iter().zip(answers) {
        let terms = match answer {
            Ok(UnpaidAnswer::Priced(witnessed)) => Ok(witnessed),
            Ok(UnpaidAnswer::Free(response) | UnpaidAnswer::Declined(response)) => {
                let reply = Reply::parse(response.body()).ok();
                if response.status().is_success() && reply.as_ref().is_some_and(|it| it.ending() == Ending::Complete) {
                    return state.dispatch(Ok(UnpaidAnswer::Free(response)), call, connection).await;
                }
                let words = quoted(&reply.and_then(|reply| reply.text()).unwrap_or_default());
                Err(Refusal::new(Code::Unavailable, format!("The vendor gave no terms, and said \"{words}\".")))
            }
            Ok(UnpaidAnswer::Download(_)) => unreachable!("a route's targets speak MCP"),
            Err(refusal) => Err(refusal),
        };
        vendor_terms.push((call, terms));
    }
    let refused = buyer.buy_cheapest(route, vendor_terms, &identity, connection).await?;
    state.refuse_or_wait(refused, &Vec::from_iter(&*calls)).await
}
