//! The authority over HTTP.

use std::time::Duration;

use bursar_authority::Authority;
use bursar_receipt::{
    Code, Outcome, Permit, Refusal, Report,
    routes::{AUTHORIZE, Answer, BUDGETS, PREVIEW, RECALL, REPORT},
};
use bursar_store::{Fault, Store};
use http::{Request, StatusCode};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::world::*;

const CALLER: &str = "the-gateway's-token";

struct Served<'a> {
    world: &'a World,
    url: String,
}

impl<'a> Served<'a> {
    async fn new(world: &'a World, store: Store) -> Self {
        let section = format!("port: 0\nrequestBody: 64 KiB\ncallers: [{{name: gateway, token: \"{CALLER}\"}}]");
        let settings = world.files.resolve(&section).unwrap();
        let listener = settings.socket.as_ref().unwrap().listen().await.unwrap();
        let url = listener.url();
        listener
            .serve(Authority::new(settings, store, world.devnet.chains(), world.host.clone()).router(), &world.host);
        Self { world, url }
    }

    async fn send(&self, method: &str, path: &str, token: &str, body: String) -> (StatusCode, String) {
        let request = Request::builder().method(method).uri(format!("{}{path}", self.url));
        let request = request.header("authorization", format!("Bearer {token}")).body(body.into()).unwrap();
        let response = self.world.host.client.fetch(request, 1 << 20, Duration::from_secs(60)).await.unwrap();
        (response.status(), String::from_utf8_lossy(response.body()).into_owned())
    }

    async fn ask<T: DeserializeOwned>(&self, path: &str, message: Value) -> Result<T, Refusal> {
        let (status, body) = self.send("POST", path, CALLER, message.to_string()).await;
        assert_eq!(status, StatusCode::OK, "{body}");
        serde_json::from_str::<Answer<T>>(&body).unwrap().into()
    }
}

#[tokio::test]
async fn a_gateway_buys_reports_and_is_refused_over_http() {
    let world = World::new("[{name: each, per: agent, limit: $0.01, window: total}]").await;
    let served = Served::new(&world, world.store.clone()).await;
    let permit: Permit = served.ask(AUTHORIZE, json!(world.proposal("alice"))).await.unwrap();
    served.ask::<u32>(REPORT, json!(Report::of(&permit, Outcome::Delivered))).await.unwrap();
    assert_eq!(world.payment(&permit).await.outcome, Some(Outcome::Delivered));

    let refusal = served.ask::<Permit>(AUTHORIZE, json!(world.proposal("alice"))).await.unwrap_err();
    assert_eq!((refusal.code, refusal.receipt.is_some()), (Code::BudgetExceeded, true));

    let token = world.proposal("alice").token;
    let refusal = served.ask::<Value>(PREVIEW, json!(world.proposal("alice"))).await.unwrap_err();
    assert_eq!((refusal.code, refusal.receipt), (Code::BudgetExceeded, None));
    assert_eq!(served.ask::<Value>(BUDGETS, json!({ "token": token })).await.unwrap()[0]["left"], "0.00");
    let recall = json!({ "token": token, "onlyIfPaid": true, "requests": [permit.action.request] });
    assert_eq!(served.ask::<Option<usize>>(RECALL, recall).await, Ok(None));
}

#[tokio::test]
async fn an_agents_token_opens_no_route() {
    let world = World::new(FIVE_EACH).await;
    let (served, proposal) = (Served::new(&world, world.store.clone()).await, world.proposal("alice"));
    for path in [AUTHORIZE, REPORT] {
        for token in ["", &proposal.token] {
            assert_eq!(served.send("POST", path, token, json!(proposal).to_string()).await.0, StatusCode::UNAUTHORIZED);
        }
    }
    assert_eq!(world.payments().await, []);
}

#[tokio::test]
async fn an_unreadable_or_oversized_message_is_refused_with_its_cause() {
    let world = World::new(FIVE_EACH).await;
    let served = Served::new(&world, world.store.clone()).await;
    let cases = [
        ("{".to_owned(), StatusCode::BAD_REQUEST, "unreadable message"),
        ("{}".to_owned(), StatusCode::BAD_REQUEST, "missing field `token`"),
        (" ".repeat(66_000), StatusCode::PAYLOAD_TOO_LARGE, "requestBody"),
    ];
    for (body, expected, cause) in cases {
        let (status, text) = served.send("POST", AUTHORIZE, CALLER, body).await;
        assert!(status == expected && text.contains(cause), "{status} {text}");
    }
}

#[tokio::test]
async fn it_is_ready_only_while_its_ledger_answers() {
    let world = World::new(FIVE_EACH).await;
    for (fault, expected) in [(None, StatusCode::OK), (Some(Fault::BeforeCommit), StatusCode::SERVICE_UNAVAILABLE)] {
        let served = Served::new(&world, world.store.with_faults(move |_| fault)).await;
        assert_eq!(served.send("GET", "/healthz", "", String::new()).await.0, StatusCode::OK);
        assert_eq!(served.send("GET", "/readyz", "", String::new()).await.0, expected);
    }
}
