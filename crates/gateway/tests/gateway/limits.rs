//! Agents and vendors that send too much, too deep, too slowly or for ever. Each refusal names its limit.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use axum::body::Body;
use axum::response::{IntoResponse, Response};
use bursar_authority::report::State;
use bursar_receipt::Outcome;
use futures_util::{StreamExt, stream};
use http::{Request, StatusCode};
use serde_json::{Value, json};
use tower::ServiceExt;

use crate::agent::{AgentAnswer, AgentRequest};
use crate::catalogue::{list, names};
use crate::plain::{api, get};
use crate::vendor::{Binding, GOODS, Received};
use crate::world::{PRICE, World, eventually, overlaid, pass};

const MIB: usize = 1 << 20;
const JSON: &str = "application/json";
const EVENTS: &str = "text/event-stream";
const PROGRESS: &str = "data: {\"jsonrpc\":\"2.0\",\"method\":\"notifications/progress\",\"params\":{}}\n\n";

/// Bodies with no end, and how much of them has been taken.
#[derive(Clone, Default)]
struct Flood(Arc<AtomicUsize>);

impl Flood {
    fn body(&self, opening: &'static str, filler: &str) -> Body {
        let (taken, piece) = (self.0.clone(), filler.repeat((16 << 10) / filler.len()));
        let pieces = stream::iter([opening.to_owned()]).chain(stream::repeat(piece));
        Body::from_stream(pieces.inspect(move |it| _ = taken.fetch_add(it.len(), SeqCst)).map(Ok::<_, Infallible>))
    }

    #[track_caller]
    fn was_stopped_at(&self, limit_bytes: usize) {
        let taken = self.0.swap(0, SeqCst);
        assert!((limit_bytes..limit_bytes + (64 << 10)).contains(&taken), "{taken} bytes were taken");
    }
}

/// One piece every ten seconds, for ever.
fn drip(piece: &'static str) -> Body {
    Body::from_stream(stream::repeat(piece).then(async |piece| {
        tokio::time::sleep(Duration::from_secs(10)).await;
        Ok::<_, Infallible>(piece)
    }))
}

fn silence() -> Body {
    Body::from_stream(stream::pending::<Result<String, Infallible>>())
}

fn typed(content_type: &'static str, body: impl Into<Body>) -> Response {
    ([("content-type", content_type)], body.into()).into_response()
}

fn nested(depth: usize) -> String {
    "[".repeat(depth) + &"]".repeat(depth)
}

/// A call whose whole message nests this deep.
fn deep(ask: AgentRequest, depth: usize) -> AgentRequest {
    ask.arguments(json!({ "tree": serde_json::from_str::<Value>(&nested(depth - 3)).unwrap() }))
}

/// A call whose whole message is this long.
fn long(ask: AgentRequest, size_bytes: usize) -> AgentRequest {
    let frame_bytes = ask.clone().arguments(json!({ "text": "" })).json.to_string().len();
    ask.arguments(json!({ "text": "x".repeat(size_bytes - frame_bytes) }))
}

fn is_paid(seen: &Received) -> bool {
    seen.json["params"]["_meta"]["x402/payment"].is_object()
}

/// The answer, given these seconds from the vendor's next `requests`.
async fn after(seconds: u64, requests: usize, world: &World, ask: AgentRequest) -> AgentAnswer {
    let before = world.acme.seen().len();
    let answer = tokio::spawn(ask.send());
    eventually(async || world.acme.seen().len() == before + requests).await;
    pass(seconds).await;
    eventually(async || answer.is_finished()).await;
    answer.await.unwrap()
}

#[tokio::test]
async fn a_request_past_a_limit_reaches_no_vendor() {
    let (world, plain) = (World::new().await, api(json!({})).await);
    let post = AgentRequest { method: "POST", ..get(&plain, "/a") };
    for ask in [world.report(), world.catalogued("acme_report"), post] {
        let with_body = async |body| {
            let mut request = Request::post(&ask.path).body(body).unwrap();
            *request.headers_mut() = ask.headers.clone();
            AgentAnswer::read(ask.gateway.clone().oneshot(request).await.unwrap()).await
        };
        let flood = Flood::default();
        let mut refusals = vec![
            (with_body(vec![b' '; 4 * MIB + 1].into()).await, 413, "limits.requestBody"),
            (with_body(flood.body("", " ")).await, 413, "limits.requestBody"),
            (tokio::join!(with_body(drip(" ")), pass(31)).0, 408, "limits.requestTimeout"),
            (ask.clone().header("x-payment", &"A".repeat((16 << 10) + 1)).send().await, 431, "limits.paymentHeader"),
        ];
        flood.was_stopped_at(4 * MIB);
        if ask.bytes.is_none() {
            refusals.push((deep(ask.clone(), 65).send().await, 400, "64"));
        }
        for (answer, status, limit) in refusals {
            assert!(answer.status == status && answer.text().contains(limit), "{}: {answer:?}", ask.path);
        }
    }
    assert!(world.acme.seen().is_empty() && plain.acme.seen().is_empty());
}

#[tokio::test]
async fn a_request_at_the_limits_is_bought_through_roles_in_other_processes() {
    let mut world = World::new().await;
    world.configure(world.remote_roles());
    deep(world.report(), 64).send().await.paid();
    long(world.report(), 4 * MIB).send().await.paid();

    world.configure(overlaid(world.remote_roles(), json!({ "limits": { "requestBody": "8 MiB" } })));
    long(world.report(), 6 * MIB + 1).send().await.refused("UNAVAILABLE", "authority.requestBody");
    assert_eq!(world.acme.tally(), (2, 2, 2 * PRICE));
}

#[tokio::test]
async fn arguments_of_very_many_values_are_judged_and_bought() {
    let rules = json!([{ "name": "no-secrets", "when": "mcp.tool.arguments.mode == 'secret'", "deny": true },
                       { "name": "anyone", "when": "size(mcp.tool.arguments.rows) == 15000", "ceiling": "$1" }]);
    let world = World::with_policy(json!({ "rules": rules })).await;
    let (rows, numbers) = (vec![json!({ "b": 1, "a": "x" }); 15_000], vec![0; 40_000]);
    let ask = |mode| world.report().arguments(json!({ "rows": rows, "numbers": numbers, "mode": mode }));
    ask("secret").send().await.refused("POLICY_DENIED", "");
    ask("open").send().await.paid();
    assert_eq!(world.acme.tally(), (1, 1, PRICE));
}

#[tokio::test]
async fn an_endless_answer_is_read_no_further_than_its_limit() {
    let (mut world, flood) = (World::new().await, Flood::default());
    world.configure(json!({ "limits": { "heldResult": "512 KiB" } }));
    let answers = [(JSON, "[", "0,"), (EVENTS, "data: ", "x"), (EVENTS, "", "data: x\n"), (EVENTS, "", ": ping\n")];
    for (case, (content_type, opening, filler)) in answers.into_iter().enumerate() {
        let floods_if = |is_due: fn(&Received) -> bool| {
            let flood = flood.clone();
            world.acme.intercepts(move |seen| is_due(seen).then(|| typed(content_type, flood.body(opening, filler))));
        };
        let ask = world.report().arguments(json!({ "case": case }));
        floods_if(|_| true);
        ask.send().await.refused("UNAVAILABLE", "limits.heldResult");
        flood.was_stopped_at(512 << 10);
        floods_if(is_paid);
        ask.send().await.refused("OUTCOME_UNKNOWN", "limits.heldResult");
        flood.was_stopped_at(512 << 10);
        floods_if(|seen| seen.json["method"] == "tools/list");
        let answer = list(&world).send().await;
        assert!(answer.result()["_meta"].to_string().contains("limits.heldResult") && names(&answer).len() == 4);
        flood.was_stopped_at(512 << 10);
    }
    assert_eq!(world.states().await, [State::Held; 4]);

    let terms = flood.clone();
    world.acme.intercepts(move |_| Some((StatusCode::PAYMENT_REQUIRED, terms.body("[", "0,")).into_response()));
    world.report().send().await.refused("UNSUPPORTED_TERMS", "over the limit of 256 KiB");
    flood.was_stopped_at(256 << 10);
}

#[tokio::test]
async fn a_plain_apis_endless_error_is_read_no_further_than_its_limit() {
    let (world, flood) = (api(json!({ "limits": { "heldResult": "512 KiB" } })).await, Flood::default());
    let page = flood.clone();
    world.acme.intercepts(move |seen| {
        seen.header("payment-signature").map(|_| (StatusCode::NOT_FOUND, page.body("", "x")).into_response())
    });
    get(&world, "/a").send().await.refused("OUTCOME_UNKNOWN", "limits.heldResult");
    flood.was_stopped_at(512 << 10);
}

#[tokio::test]
async fn a_vendor_that_falls_silent_is_given_up() {
    let mut world = World::new().await;
    world.configure(json!({ "limits": { "upstreamIdle": "100s" } }));
    world.acme.hold(true);
    after(101, 2, &world, world.call("held")).await.refused("OUTCOME_UNKNOWN", "limits.upstreamIdle");
    for content_type in [JSON, EVENTS] {
        world.acme.intercepts(move |_| Some(typed(content_type, silence())));
        after(101, 1, &world, world.report()).await.refused("UNAVAILABLE", "limits.upstreamIdle");
        world.acme.intercepts(move |seen| is_paid(seen).then(|| typed(content_type, silence())));
        after(101, 2, &world, world.call(content_type)).await.refused("OUTCOME_UNKNOWN", "limits.upstreamIdle");
    }
    world.acme.set(|state| state.is_slow = true);
    tokio::join!(world.report().send(), pass(101)).0.refused("UNAVAILABLE", "limits.upstreamIdle");
    assert_eq!(world.states().await, [State::Held; 3]);
}

#[tokio::test]
async fn a_vendor_that_keeps_sending_and_never_answers_is_given_up() {
    let mut world = World::new().await;
    world.configure(json!({ "callTimeout": "2m" }));
    for (case, (content_type, piece)) in [(JSON, " "), (EVENTS, ":\n"), (EVENTS, PROGRESS)].into_iter().enumerate() {
        let ask = world.report().arguments(json!({ "case": case }));
        world.acme.intercepts(move |seen| is_paid(seen).then(|| typed(content_type, drip(piece))));
        after(231, 2, &world, ask).await.refused("OUTCOME_UNKNOWN", "payments.grace");
        world.acme.intercepts(move |_| Some(typed(content_type, drip(piece))));
        after(121, 1, &world, world.report()).await.refused("UNAVAILABLE", "`callTimeout`");
    }
    world.acme.intercepts(|_| Some((StatusCode::PAYMENT_REQUIRED, drip(" ")).into_response()));
    after(31, 1, &world, world.report()).await.refused("UNAVAILABLE", "limits.requestTimeout");
    assert_eq!(world.states().await, [State::Held; 3]);
}

#[tokio::test]
async fn terms_and_lists_that_nest_too_deep_are_refused() {
    let world = World::new().await;
    let tree: Value = serde_json::from_str(&nested(64)).unwrap();
    world.acme.set(|state| state.tools[0]["inputSchema"]["default"] = tree.clone());
    world.acme.edits_terms(move |terms| terms["extensions"] = tree.clone());
    for streams in [false, true] {
        for binding in [Binding::Mcp, Binding::Http, Binding::Cloudflare] {
            world.acme.set(|state| (state.binding, state.streams) = (binding, streams));
            world.report().send().await.refused("UNSUPPORTED_TERMS", "64");
        }
        let answer = list(&world).send().await;
        assert!(
            answer.result()["_meta"].to_string().contains("limits.jsonDepth") && names(&answer).len() == 4,
            "{answer:?}"
        );
    }
    world.assert_nothing_paid().await;
}

#[tokio::test]
async fn a_paid_result_of_any_depth_passes_byte_for_byte() {
    let world = World::new().await;
    let content = format!(r#""structuredContent":{{"tree":{}}}"#, nested(100_000));
    let response = format!(r#"{{"jsonrpc":"2.0","id":0,"result":{{"content":[],{content}}}}}"#);
    for (content_type, body) in [(EVENTS, format!("data: {response}\n\n")), (JSON, response)] {
        world.acme.intercepts(move |seen| is_paid(seen).then(|| typed(content_type, body.clone())));
        for ask in [world.report(), world.catalogued("acme_report")] {
            let body = ask.send().await.body;
            assert!([&*content, "bursar/payment"].iter().all(|part| str::from_utf8(&body).unwrap().contains(part)));
        }
    }
}

#[tokio::test]
async fn a_result_is_kept_for_a_day_and_its_key_for_good() {
    let world = World::new().await;
    let ask = world.report().key("k");
    let leap = async |hours| {
        pass(1).await;
        tokio::time::pause();
        tokio::time::advance(Duration::from_hours(hours)).await;
        tokio::time::resume();
    };
    ask.send().await.paid();
    world.wait_for_outcome(Outcome::Delivered).await;
    leap(23).await;
    assert_eq!(ask.send().await.text(), GOODS);
    leap(25).await;
    ask.send().await.refused("OUTCOME_UNKNOWN", "no longer holds its result");
    assert_eq!(world.acme.tally(), (1, 1, PRICE));
}
