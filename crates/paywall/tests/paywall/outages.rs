//! An upstream or a facilitator that is down is announced, and so is its return. No buyer can cause either while
//! others are served.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::Duration;

use axum::Router;
use axum::extract::Request;
use axum::middleware::{Next, from_fn};
use axum::response::IntoResponse;
use bursar_host::TroubleKind::UpstreamDown;
use bursar_testkit::mcp::Script;
use bursar_testkit::wallet::{Transfer, Wallet};
use http::{Method, StatusCode};
use serde_json::{Value, json};

use crate::api::{self, Shop};
use crate::child;
use crate::reply::{ask, call, cancellation};
use crate::webhook::Webhook;
use crate::world::{World, closed_port, eventually, report, serve};

/// A proxy in front of the upstream.
#[derive(Default)]
struct Proxy {
    is_down: AtomicBool,
    probes: AtomicUsize,
}

impl Proxy {
    async fn before(world: &mut World) -> Arc<Self> {
        let proxy = Arc::<Self>::default();
        let state = proxy.clone();
        let pass = move |request: Request, next: Next| {
            let (is_down, is_probe) = (state.is_down.load(SeqCst), request.method() == Method::HEAD);
            state.probes.fetch_add(is_probe.into(), SeqCst);
            async move { if is_down { StatusCode::BAD_GATEWAY.into_response() } else { next.run(request).await } }
        };
        world.config["upstream"]["url"] = json!(serve(world.mcp.router().layer(from_fn(pass))).await);
        proxy
    }

    async fn until_probed(&self, world: &World) {
        let before = self.probes.load(SeqCst);
        world.skip(10);
        eventually(async || (self.probes.load(SeqCst) > before).then_some(())).await;
    }
}

/// Lets time pass until a message comes, and gives its type and subject.
async fn next(world: &World, webhook: &mut Webhook) -> (String, String) {
    let message = webhook.next_while(|| world.skip(2)).await;
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    (text(&message["type"]), text(&message["data"]["subject"]))
}

/// A section with one webhook, which nothing is sent to.
fn notifications(event: &str) -> Value {
    let (url, secret) = (closed_port().1, "sixteen-bytes-or-more");
    json!({ "webhooks": [{ "name": "team", "url": url, "secret": secret, "events": [event] }] })
}

async fn idle_for_five_minutes() {
    tokio::time::pause();
    tokio::time::advance(Duration::from_secs(300)).await;
    tokio::time::resume();
}

fn of_upstream(message_type: &str) -> (String, String) {
    (message_type.into(), "upstream".into())
}

#[tokio::test]
async fn an_upstream_that_stays_down_is_announced_and_so_is_its_return_with_no_traffic() {
    let (mut world, (port, url)) = (World::new().await, closed_port());
    world.config["upstream"]["url"] = json!(url);
    let paywall = world.start().await;
    let mut webhook = Webhook::of(&world, &paywall).await;

    world.buy(&paywall, &report()).await.assert_waits("UNAVAILABLE");
    assert_eq!(next(&world, &mut webhook).await, of_upstream("upstream_down"));

    tokio::spawn(axum::serve(port.listen(8).unwrap(), world.mcp.router()).into_future());
    assert_eq!(next(&world, &mut webhook).await, of_upstream("upstream_down_ended"));
    assert_eq!(world.runs_and_takings(), (0, 0));
}

#[tokio::test]
async fn an_upstream_that_goes_down_while_nobody_buys_is_found_if_a_webhook_asks() {
    let mut world = World::new().await;
    world.config["notifications"] = notifications("upstream_down");
    let proxy = Proxy::before(&mut world).await;
    let paywall = world.start().await;
    let mut webhook = Webhook::of(&world, &paywall).await;
    paywall.send(&call("echo", json!({}))).await;
    proxy.is_down.store(true, SeqCst);

    idle_for_five_minutes().await;

    assert_eq!(next(&world, &mut webhook).await, of_upstream("upstream_down"));
}

#[tokio::test]
async fn an_idle_upstream_is_sent_nothing_unless_a_webhook_asks_for_its_outages() {
    let mut world = World::new().await;
    world.config["notifications"] = notifications("refund_owed");
    let proxy = Proxy::before(&mut world).await;
    let paywall = world.start().await;
    let mut webhook = Webhook::of(&world, &paywall).await;
    paywall.send(&call("echo", json!({}))).await;

    idle_for_five_minutes().await;
    webhook.assert_quiet().await;
    assert_eq!(proxy.probes.load(SeqCst), 0);

    // The probes that a failed call has started also end.
    proxy.is_down.store(true, SeqCst);
    paywall.send(&call("echo", json!({}))).await;
    assert_eq!(next(&world, &mut webhook).await, of_upstream("upstream_down"));
    world.skip(600);
    eventually(async || paywall.trouble(UpstreamDown).is_none().then_some(())).await;
    let probes = proxy.probes.load(SeqCst);
    world.skip(20);
    webhook.assert_quiet().await;
    assert_eq!(proxy.probes.load(SeqCst), probes);
}

#[tokio::test]
async fn an_api_whose_calls_keep_failing_behind_a_proxy_that_answers_the_probe_is_down() {
    let shop = Shop::new(json!({ "GET /*": "free" })).await;
    let Shop { world, api, paywall } = &shop;
    let fail_until_down = async || {
        api.answers(|_| StatusCode::BAD_GATEWAY);
        for _ in 0..5 {
            assert_eq!(paywall.trouble(UpstreamDown), None);
            assert_eq!(shop.send(&api::ask("GET /today")).await.status, 502);
            world.skip(30);
        }
        assert!(eventually(async || paywall.trouble(UpstreamDown)).await.starts_with("The last 5 calls"));
    };
    let until_up = async || eventually(async || paywall.trouble(UpstreamDown).is_none().then_some(())).await;

    fail_until_down().await;
    api.answers(|_| "fine");
    shop.send(&api::ask("GET /today")).await;
    until_up().await;

    fail_until_down().await;
    world.skip(600);
    until_up().await;
}

#[tokio::test]
async fn each_server_and_api_is_announced_by_its_own_name() {
    let (port, url) = closed_port();
    let shop = Shop::with(json!({ "GET /*": "$0.02" }), |config| {
        config["apis"][0]["url"] = json!(url);
        config["servers"] = json!([{ "name": "docs", "url": url, "prices": { "*": "free" } }]);
    });
    let shop = shop.await;
    let (world, mut webhook) = (&shop.world, Webhook::of(&shop.world, &shop.paywall).await);

    assert_eq!(shop.buy(&api::ask("GET /today")).await.status, 503);
    assert_eq!(next(world, &mut webhook).await, ("upstream_down".into(), "weather".into()));
    shop.paywall.send(&ask("tools/list", json!({})).at("/mcp/docs")).await;
    assert_eq!(next(world, &mut webhook).await, ("upstream_down".into(), "docs".into()));

    tokio::spawn(axum::serve(port.listen(8).unwrap(), Router::new()).into_future());
    world.skip(10);
    eventually(async || shop.paywall.host.troubles.all().is_empty().then_some(())).await;
}

#[tokio::test]
async fn neither_a_buyers_failing_calls_nor_a_short_break_is_an_outage() {
    let mut world = World::new().await;
    let proxy = Proxy::before(&mut world).await;
    let paywall = world.start().await;
    let mut webhook = Webhook::of(&world, &paywall).await;

    for status in [502, 503, 504, 503, 502, 504].map(|status| StatusCode::from_u16(status).unwrap()) {
        world.mcp.tool("report", Script::http(move |_| status.into_response()));
        assert_ne!(world.buy(&paywall, &report()).await.refusal().1, "");
        proxy.until_probed(&world).await;
        world.skip(60);
        paywall.send(&call("echo", json!({}))).await;
    }
    proxy.is_down.store(true, SeqCst);
    paywall.send(&ask("tools/list", json!({}))).await;
    proxy.until_probed(&world).await;
    proxy.is_down.store(false, SeqCst);
    world.skip(600);

    webhook.assert_quiet().await;
}

#[tokio::test]
async fn a_program_that_does_not_start_is_announced_whatever_is_sent_to_it() {
    let mut world = World::new().await;
    world.config["upstream"] = child::upstream("broken");
    let paywall = world.start().await;
    let mut webhook = Webhook::of(&world, &paywall).await;

    // The paywall accepts a notification by itself, which says nothing of the program.
    let message = webhook.next_while(|| (world.skip(2), drop(paywall.begin(&cancellation()))).0).await;
    assert_eq!(message["type"], "upstream_down");
    assert!(!message.to_string().contains("licence"), "{message}");

    world.config["upstream"] = child::upstream("legacy");
    paywall.paywall.reload(world.settings().unwrap());
    assert_eq!(next(&world, &mut webhook).await, of_upstream("upstream_down_ended"));
}

#[tokio::test]
async fn a_facilitator_that_does_not_answer_is_announced_and_so_is_its_return_with_no_traffic() {
    let (mut world, (port, url)) = (World::new().await, closed_port());
    world.config["facilitator"]["url"] = json!(url);
    let paywall = world.start().await;
    let mut webhook = Webhook::of(&world, &paywall).await;
    assert_eq!(next(&world, &mut webhook).await, ("facilitator_down".into(), url.clone()));

    let supported = Router::new().fallback(async || axum::Json(json!({ "kinds": [] })));
    tokio::spawn(axum::serve(port.listen(8).unwrap(), supported).into_future());

    assert_eq!(next(&world, &mut webhook).await, ("facilitator_down_ended".into(), url));
}

#[tokio::test]
async fn a_facilitator_that_hangs_is_down_until_a_reload_replaces_it() {
    let mut world = World::new().await;
    let url = serve(Router::new().fallback(std::future::pending::<()>)).await;
    let working = std::mem::replace(&mut world.config["facilitator"], json!({ "url": url, "timeout": "200ms" }));
    let paywall = world.start().await;
    let mut webhook = Webhook::of(&world, &paywall).await;
    assert_eq!(next(&world, &mut webhook).await, ("facilitator_down".into(), url.clone()));

    world.config["facilitator"] = working;
    paywall.paywall.reload(world.settings().unwrap());

    assert_eq!(next(&world, &mut webhook).await, ("facilitator_down_ended".into(), url));
}

#[tokio::test]
async fn payments_that_make_the_facilitator_fail_are_no_outage() {
    let world = World::new().await;
    let paywall = world.start().await;
    world.facilitator.verifies(Some((StatusCode::INTERNAL_SERVER_ERROR, json!({}))));
    let mut webhook = Webhook::of(&world, &paywall).await;

    for _ in 0..4 {
        let unfunded = Wallet::random();
        let terms = paywall.terms(&report()).await;
        let transfer = Transfer { from: unfunded.address(), ..world.transfer(&terms) };
        paywall.send(&report().paying(&unfunded.sign(transfer).payment(&terms))).await.assert_waits("UNAVAILABLE");
        world.skip(20);
        webhook.assert_quiet().await;
    }
}
