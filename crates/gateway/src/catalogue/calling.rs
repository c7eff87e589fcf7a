//! The catalogue's `tools/call`: from a name in the list to a call of one vendor's own tool, or of several.

use std::sync::Arc;

use axum::response::Response;
use bursar_config::Span;
use bursar_mcp::{Arrival, Item, Rejection, respond};
use bursar_receipt::{Code, Refusal};
use bursar_wire::excerpt;
use bursar_wire::json::Object;
use bursar_wire::mcp::{Ending, Era, Message, Reply, SESSION_HEADER, meta};
use futures_util::future::join_all;
use tokio::time::timeout;

use super::{budget, invalid, quote, vendors};
use crate::call::Call;
use crate::config::{BUILT_IN, Route, Target, after_prefix};
use crate::gateway::Desk;
use crate::labels::{Labels, ROUND};
use crate::line::{Bridge, Line};
use crate::purchase::{Buyer, Seen, hung_up};
use crate::refusal::{About, quoted, unavailable};
use crate::screen::Screened;
use crate::unless;
use crate::wait::Wait;

/// What a name in the catalogue stands for.
pub struct Ware {
    pub route: Option<Arc<Route>>,
    /// Each vendor, and its own name for the tool.
    tools: Vec<(Arc<Target>, String)>,
}

pub async fn serve(desk: Arc<Desk>, arrival: Arrival, era: Era) -> Result<Response, Rejection> {
    let (message, id) =
        (arrival.message.as_ref().expect("a tool call has a message"), arrival.id().unwrap_or_default());
    let (name, host) = (message.tool().unwrap_or_default(), &desk.host);
    let labels = match Labels::read(&arrival) {
        Ok(labels) => labels,
        Err(why) => return Ok(desk.malformed(Some(&id), &why)),
    };
    if desk.buyer.is_some() && [budget::NAME, quote::NAME].contains(&name) {
        let request = desk.settings.entry.admit(arrival.clone(), BUILT_IN, host)?;
        let (buyer, identity) = desk.buyer_for(&request)?;
        let agent = crate::enforcement::Agent { identity: &identity, task: labels.task.as_deref() };
        let answer = match name {
            budget::NAME => budget::answer(buyer, agent, &id).await,
            _ => quote::answer(&desk, buyer, agent, &request).await,
        };
        let about = About::new(&request, BUILT_IN, name);
        let refuse = |refusal| crate::refusal::Refused::from(refusal).answer(about, Some(&id), host).map(Into::into);
        return Ok(answer.unwrap_or_else(refuse));
    }

    let Some(ware) = Ware::named(&desk, name) else { return Ok(invalid(&id, &unknown(name))) };
    if ware.route.is_some() {
        desk.buyer_for(&arrival)?;
        if ROUND.iter().any(|name| message.param(name).is_some()) {
            return Ok(invalid(&id, "A route's call has one round. Call the vendor's own tool."));
        }
    }
    let mut calls = ware.calls(&desk, &arrival, |_| {})?;
    let (own, bridge) = (desk.clone(), Bridge { era, has_rounds: era == Era::Stateless && ware.route.is_none() });
    let work = move |responder| async move {
        let line = Line::mcp(&calls[0].admitted, responder, Some(bridge), &own.memory.cancellations);
        match ware.route {
            Some(route) => shop(&own, &route, calls, line).await,
            None => visit(&own, calls.remove(0), line).await,
        }
    };
    Ok(respond(host, work).await)
}

pub fn unknown(name: &str) -> String {
    format!("No vendor's tool or route is named {:?}. Use a name from tools/list.", excerpt(name, 128))
}

impl Ware {
    pub fn named(desk: &Desk, name: &str) -> Option<Self> {
        if let Some(route) = desk.settings.catalogue.routes.iter().find(|route| route.name == name) {
            return Some(Self { route: Some(route.clone()), tools: route.tools.clone() });
        }
        let own = |target: &Arc<Target>| Some((target.clone(), after_prefix(name, &target.name)?.to_owned()));
        Some(Self { route: None, tools: vec![desk.settings.mcp_targets().find_map(own)?] })
    }

    /// The request as a call of each vendor's own tool, with `change` made to its `params`. The access rules see that
    /// name and that target. Vendors that they rule out are left out, and if that is all of them it is a rejection.
    pub fn calls(&self, desk: &Desk, request: &Arrival, change: impl Fn(&mut Object)) -> Result<Vec<Call>, Rejection> {
        let (entry, mut calls, mut refused) = (&desk.settings.entry, Vec::new(), None);
        let wait = Wait::begin(request, &desk.host);
        for (target, tool) in &self.tools {
            let own = self.renamed(request, tool, &change);
            let arguments = own.message.as_ref().and_then(Message::arguments);
            if entry.access().permit(own.caller.as_deref(), &target.name, Item::Tool(tool), arguments) {
                calls.push((own, target));
            } else {
                refused.get_or_insert((own, target));
            }
        }
        calls.extend(refused.filter(|_| calls.is_empty()));
        let admit = |(own, target): (Arrival, &Arc<Target>)| {
            let admitted = entry.admit(own, &target.name, &desk.host)?;
            Ok(Call::of_tool(admitted, target.clone(), wait)
                .expect("the labels have been read, and no Mcp-Param is left"))
        };
        calls.into_iter().map(admit).collect()
    }

    fn renamed(&self, request: &Arrival, tool: &str, change: impl Fn(&mut Object)) -> Arrival {
        let mut own = request.clone();
        // The session stays, to name the agent's links and its calls. Each link brings its own of all of these.
        let is_routing = |name: &str| name.starts_with("mcp-") && name != SESSION_HEADER;
        let kept = request.headers.iter().filter(|(name, _)| !is_routing(name.as_str()));
        own.headers = kept.map(|(name, value)| (name.clone(), value.clone())).collect();
        own.message = request.message.as_ref().map(|message| {
            let mut edit = message.edit().with_params(|params| {
                change(params);
                params.set("name", tool);
                params.remove("task");
            });
            if self.route.is_some() {
                edit = edit.without_meta(meta::CLIENT_CAPABILITIES);
            }
            Message::parse(edit.finish(), u8::MAX).expect("it was a tool call, and its arguments are still an object")
        });
        own
    }
}

async fn visit(desk: &Desk, mut call: Call, mut line: Line) {
    let seen = match desk.screen(&call).await {
        Ok(screened) => unless(line.gone(), vendors::reach(desk, &mut call, screened, Some(&mut line))).await,
        Err(refusal) => Some(Err(refusal)),
    };
    if seen.is_none() {
        vendors::cancel(desk, &call).await;
    }
    desk.act_on(seen.unwrap_or_else(|| Err(hung_up())), &call, line).await;
}

/// Which of a route's vendors may see the call. If none may, the call is refused once, and on record.
async fn screen_route(desk: &Desk, buyer: &Buyer, calls: &[Call]) -> Result<Vec<Result<Screened, Refusal>>, Refusal> {
    calls[0].check()?;
    let screen_each = || join_all(calls.iter().map(|call| buyer.screen_locally(call)));
    let screened = screen_each().await;
    if screened.iter().any(Result::is_ok) {
        return Ok(screened);
    }
    desk.screen(&calls[0]).await?;
    Ok(screen_each().await)
}

/// Asks all of a route's vendors at once. One that gives the result for nothing is the cheapest.
async fn shop(desk: &Desk, route: &Route, mut calls: Vec<Call>, line: Line) {
    let (buyer, identity) = match desk.buyer_for(&calls[0].admitted) {
        Ok(found) => found,
        Err(rejection) => {
            line.finish(rejection.into()).await;
            return;
        }
    };
    let screened = match screen_route(desk, buyer, &calls).await {
        Ok(screened) => screened,
        Err(refusal) => return desk.act_on(Err(refusal), &calls[0], line).await,
    };
    let asking = calls.iter_mut().zip(screened).map(|(call, screened)| async move {
        if let Ok(seen) = timeout(route.timeout, vendors::reach(desk, call, screened?, None)).await {
            return seen;
        }
        vendors::cancel(desk, call).await;
        Err(unavailable(&format!("The vendor did not answer within the route's `timeout` ({})", Span(route.timeout))))
    });
    let Some(answers) = unless(line.gone(), join_all(asking)).await else {
        join_all(calls.iter().map(|call| vendors::cancel(desk, call))).await;
        return desk.act_on(Err(hung_up()), &calls[0], line).await;
    };

    let mut bids = Vec::new();
    for (call, answer) in calls.into_iter().zip(answers) {
        let bid = match answer {
            Ok(Seen::Priced(witnessed)) => Ok(witnessed),
            Ok(Seen::Free(response) | Seen::Declined(response)) => {
                let reply = Reply::parse(response.body()).ok();
                if response.status().is_success() && reply.as_ref().is_some_and(|it| it.ending() == Ending::Complete) {
                    return desk.act_on(Ok(Seen::Free(response)), &call, line).await;
                }
                let words = quoted(&reply.and_then(|reply| reply.text()).unwrap_or_default());
                Err(Refusal::new(Code::Unavailable, format!("The vendor gave no terms, and said \"{words}\".")))
            }
            Ok(Seen::Download(_)) => unreachable!("a route's targets speak MCP"),
            Err(refusal) => Err(refusal),
        };
        bids.push((call, bid));
    }
    buyer.buy_cheapest(route, bids, &identity, line).await;
}
