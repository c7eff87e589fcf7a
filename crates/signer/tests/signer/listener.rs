//! The signer over HTTP.

use alloy_primitives::B256;
use bursar_receipt::{
    Code, Refusal, Signature,
    routes::{Answer, PAYER, SIGN},
};
use bursar_signer::Signer;
use bursar_store::{Fault, Store};
use reqwest::{Client, Response};
use serde_json::{Value, json};

use crate::Bench;

const TOKEN: &str = "the-token-of-the-one-listed-gateway";

struct Remote {
    url: String,
    client: Client,
    signer: Signer,
}

impl Remote {
    async fn start(bench: &Bench, store: Store) -> Self {
        let settings = bench.settings(json!({"port": 0, "callers": [{"name": "gateway", "token": TOKEN}]}));
        let listener = settings.socket.as_ref().expect("a port is set").listen().await.expect("a free port");
        assert!(listener.address().ip().is_loopback());
        let url = listener.url();
        let signer = Signer::new(settings, store, bench.host.clone());
        listener.serve(signer.router(), &bench.host);
        Self { url, signer, client: Client::builder().no_proxy().build().expect("a client") }
    }

    async fn post(&self, path: &str, token: Option<&str>, body: String) -> Response {
        let request = self.client.post(format!("{}{path}", self.url)).body(body);
        token.into_iter().fold(request, |request, token| request.bearer_auth(token)).send().await.expect("an answer")
    }

    async fn sign(&self, body: String) -> Result<Signature, Code> {
        let response = self.post(SIGN, Some(TOKEN), body).await.error_for_status().expect("status 200");
        let answer: Answer<Signature> = response.json().await.expect("an answer in JSON");
        Result::from(answer).map_err(|refusal: Refusal| refusal.code)
    }

    async fn status(&self, path: &str) -> u16 {
        self.client.get(format!("{}{path}", self.url)).send().await.expect("an answer").status().as_u16()
    }
}

#[tokio::test]
async fn a_listed_caller_meets_the_same_signer_as_one_in_process() {
    let bench = Bench::new().await;
    let (remote, grant) = (Remote::start(&bench, bench.store.clone()).await, bench.grant(1100));
    let payer: Value = remote.post(PAYER, Some(TOKEN), String::new()).await.json().await.unwrap();
    assert_eq!(payer, json!({"ok": {"address": bench.wallet.address()}}));
    assert_eq!(remote.sign(json!(bench.request(&grant)).to_string()).await, bench.expected(&grant));
    assert_eq!(remote.sign(json!(bench.request(&bench.grant(100_001))).to_string()).await, Err(Code::SignerLimit));
    assert_eq!(bench.ledger().await, (1, vec![1100]));
}

#[tokio::test]
async fn a_genuine_grant_gets_nothing_without_a_callers_token() {
    let bench = Bench::new().await;
    let (remote, request) = (Remote::start(&bench, bench.store.clone()).await, bench.request(&bench.grant(1100)));
    for path in [SIGN, PAYER] {
        for token in [None, Some("another-token"), Some(request.grant.as_str())] {
            assert_eq!(remote.post(path, token, json!(request).to_string()).await.status(), 401);
        }
    }
    assert_eq!(bench.ledger().await, (0, vec![]));
}

#[tokio::test]
async fn a_reload_replaces_the_callers() {
    let bench = Bench::new().await;
    let remote = Remote::start(&bench, bench.store.clone()).await;
    remote.signer.reload(bench.settings(json!({"port": 0, "callers": [{"name": "gateway", "token": "renewed"}]})));
    for (token, status) in [(TOKEN, 401), ("renewed", 200)] {
        assert_eq!(remote.post(PAYER, Some(token), String::new()).await.status(), status);
    }
}

#[tokio::test]
async fn a_body_with_anything_but_a_grant_is_refused() {
    let bench = Bench::new().await;
    let (remote, grant) = (Remote::start(&bench, bench.store.clone()).await, bench.request(&bench.grant(1100)).grant);
    for body in [
        String::new(),
        json!({"hash": B256::ZERO}).to_string(),
        json!({"grant": grant, "hash": B256::ZERO}).to_string(),
        format!(r#"{{"grant": "{grant}", "grant": "{grant}"}}"#),
        format!(r#"{{"grant": "{grant}"{}}}"#, " ".repeat(256 << 10)),
    ] {
        assert_eq!(remote.sign(body).await, Err(Code::GrantInvalid));
    }
    assert_eq!(bench.ledger().await, (0, vec![]));
}

#[tokio::test]
async fn readiness_follows_the_database_and_needs_no_token() {
    let bench = Bench::new().await;
    let up = Remote::start(&bench, bench.store.clone()).await;
    let down = Remote::start(&bench, bench.store.with_faults(|_| Some(Fault::BeforeCommit))).await;
    assert_eq!((up.status("/healthz").await, up.status("/readyz").await), (200, 200));
    assert_eq!((down.status("/healthz").await, down.status("/readyz").await), (200, 503));
    assert_eq!(down.sign(json!(bench.request(&bench.grant(1100))).to_string()).await, Err(Code::Unavailable));
}
