//! A vendor that never answers a paid call, and an agent that makes as many as the gateway has slots.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use axum::body::{Body, Bytes};
use axum::http::Uri;
use axum::response::IntoResponse;
use axum::{Json, Router};
use bursar_devnet::{NETWORK, TOKEN};
use futures_util::{StreamExt, stream};
use reqwest::StatusCode;
use reqwest::header::HeaderMap;
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio::task::JoinSet;

use super::trial::{Caps, Trial, Usage, grows_no_faster_than_the_work};
use crate::site::{Site, VENDOR, eventually, http};

const SLOTS: usize = 1024;
/// How many calls start together, so that a slow machine keeps none waiting past the gateway's timeouts.
const WAVE: usize = 64;
const LARGE_BYTES: usize = 12 << 20;

#[tokio::test(flavor = "multi_thread")]
async fn purchases_that_stall_take_only_their_share_of_the_slots_and_a_freeze_frees_them() {
    stall(1).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "scripts/full runs it"]
async fn tenfold() {
    grows_no_faster_than_the_work(stall).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn large_answers_that_stall_half_way_hold_little_memory_and_all_arrive() {
    let site = Site::new().await;
    let vendor = StalledVendor::add_to(&site).await;
    let trial = Trial::start(site, Caps { memory_mib: 384, cpu_seconds: 120 }).await;
    let (token, mut calls) = (trial.site.token("looper"), JoinSet::new());
    for number in 0..40 {
        let url = trial.site.url("gateway", &format!("/http/stalled/large?number={number}"));
        let answer = http().get(url).bearer_auth(&token).send();
        calls.spawn(async { answer.await.unwrap().bytes().await.unwrap().len() });
    }
    let are_read = async || (vendor.large_starts_read.load(SeqCst) == 40).then_some(());
    eventually("the gateway read the start of each answer", are_read).await;
    trial.bystander.is_served().await;
    assert!(calls.try_join_next().is_none());

    vendor.gives_up.send_replace(true);
    assert_eq!(calls.join_all().await, [LARGE_BYTES + 3; 40]);
    trial.finish().await;
}

async fn stall(scale: usize) -> Usage {
    let site = Site::new().await;
    let vendor = StalledVendor::add_to(&site).await;
    let trial = Trial::start(site, Caps { memory_mib: 768, cpu_seconds: 120 * scale as u64 }).await;
    let (site, mut calls) = (&trial.site, JoinSet::new());

    let refusals = vendor.call(site, "looper", SLOTS * scale, &mut calls).await;
    // Three quarters of the slots that the bystander leaves.
    assert!((SLOTS / 4 * 3 - 2..=SLOTS / 4 * 3).contains(&vendor.stalled()), "{}", vendor.stalled());
    assert_refused(&refusals, "RATE_LIMITED", "its share of `limits.inFlight`");
    trial.bystander.is_served().await;

    // With the first agent's slots still counted, the vendor would reach its share after 128 more.
    site.ok(&["freeze", "--agent", "looper"]);
    let is_frozen = async || vendor.call(site, "looper", 1, &mut JoinSet::new()).await[0]["code"] == "FROZEN";
    eventually("the gateway read the freeze", async || is_frozen().await.then_some(())).await;
    trial.bystander.is_served().await;
    assert_eq!(vendor.call(site, "second", 160, &mut calls).await, [] as [Value; 0]);

    vendor.gives_up.send_replace(true);
    assert_refused(&calls.join_all().await, "OUTCOME_UNKNOWN", "Money may have moved");
    let decisions = site.rows(&["payments", "--target", "stalled"]);
    assert_eq!(decisions.iter().filter(|row| row["state"] == "held").count(), vendor.stalled());
    trial.finish().await
}

fn assert_refused(refusals: &[Value], code: &str, words: &str) {
    for refusal in refusals {
        assert!(refusal["code"] == code && refusal["message"].as_str().unwrap().contains(words), "{refusal}");
    }
}

/// A plain HTTP API that states its terms, and keeps each paid request waiting until it gives up. Under `/large`
/// it sends most of a large error first, which the gateway must hold whole.
struct StalledVendor {
    payments: Arc<AtomicUsize>,
    large_starts_read: Arc<AtomicUsize>,
    gives_up: watch::Sender<bool>,
}

impl StalledVendor {
    async fn add_to(site: &Site) -> Self {
        let vendor =
            Self { payments: Arc::default(), large_starts_read: Arc::default(), gives_up: watch::Sender::new(false) };
        let (payments, gives_up) = (vendor.payments.clone(), vendor.gives_up.clone());
        let (starts_read, start) = (vendor.large_starts_read.clone(), Bytes::from(vec![b'x'; LARGE_BYTES]));
        let serve = async move |uri: Uri, headers: HeaderMap| {
            if headers.contains_key("payment-signature") {
                payments.fetch_add(1, SeqCst);
                let mut gives_up = gives_up.subscribe();
                let has_given_up = async move { gives_up.wait_for(|has| *has).await.map(drop) };
                if uri.path() != "/large" {
                    has_given_up.await.unwrap();
                    return (StatusCode::BAD_GATEWAY, Json(Value::Null)).into_response();
                }
                let starts_read = starts_read.clone();
                let end = stream::once(async move {
                    starts_read.fetch_add(1, SeqCst);
                    has_given_up.await.map(|()| "end".into())
                });
                let body = Body::from_stream(stream::iter([Ok(start.clone())]).chain(end));
                return (StatusCode::NOT_FOUND, body).into_response();
            }
            let offer = json!({
                "scheme": "exact", "network": NETWORK, "asset": TOKEN, "payTo": VENDOR, "amount": "100",
                "maxTimeoutSeconds": 3600,
            });
            let terms = json!({ "x402Version": 2, "resource": { "url": "stalled" }, "accepts": [offer] });
            (StatusCode::PAYMENT_REQUIRED, Json(terms)).into_response()
        };
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let target =
            format!("    - {{ name: stalled, http: {{ url: \"http://{}\" }} }}\n", listener.local_addr().unwrap());
        tokio::spawn(axum::serve(listener, Router::new().fallback(serve)).into_future());
        site.edit("bursar.yaml", "  targets:\n", &format!("  targets:\n{target}"));
        site.edit("policy.yaml", "  vendor: [", &format!("  stalled: [\"{VENDOR}\"]\n  vendor: ["));
        site.edit("bursar.yaml", "  payments:\n", "  payments:\n    newVendorWait: 0s\n");
        // No payment may expire, however slow the machine is.
        for file in ["bursar.yaml", "policy.yaml"] {
            site.edit(file, "maxValidity: 5m", "maxValidity: 1h");
        }
        vendor
    }

    fn stalled(&self) -> usize {
        self.payments.load(SeqCst)
    }

    /// Makes calls until each has stalled or been refused. Gives the refusals, and leaves the others in `calls`.
    async fn call(&self, site: &Site, agent: &str, count: usize, calls: &mut JoinSet<Value>) -> Vec<Value> {
        let (client, token, before, mut refusals) = (http(), site.token(agent), self.stalled(), Vec::new());
        for number in 1..=count {
            let request = client.get(site.url("gateway", &format!("/http/stalled/item?number={number}")));
            let answer = request.bearer_auth(&token).send();
            calls.spawn(async { answer.await.unwrap().json::<Value>().await.unwrap()["error"].take() });
            if number % WAVE == 0 || number == count {
                eventually("each call stalled or was refused", async || {
                    refusals.extend(std::iter::from_fn(|| calls.try_join_next()).map(Result::unwrap));
                    (self.stalled() - before + refusals.len() == number).then_some(())
                })
                .await;
            }
        }
        refusals
    }
}
