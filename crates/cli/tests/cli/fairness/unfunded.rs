//! Validly signed payments, each from a fresh key with no funds.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use alloy_primitives::hex;
use axum::{Json, Router};
use bursar_testkit::wallet::Wallet;
use futures_util::{StreamExt, stream};
use serde_json::{Value, json};
use tokio::net::TcpListener;

use super::trial::{Caps, Trial, Usage, grows_no_faster_than_the_work};
use crate::site::{Site, call_by, eventually, refusal};

const PAYMENTS: usize = 1_000;
const AT_ONCE: usize = 100;
/// The default of `limits.failedPayments` allows this many at once, and one more each second.
const ALLOWED: usize = 60;

#[derive(Default)]
struct RpcCounts {
    all: AtomicUsize,
    /// Those that name a key of the flood.
    about_flood: AtomicUsize,
}

#[tokio::test(flavor = "multi_thread")]
async fn a_flood_of_unfunded_payments_costs_few_calls_and_rows_while_old_and_new_payers_are_served() {
    flood(1).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "scripts/full runs it"]
async fn tenfold() {
    grows_no_faster_than_the_work(flood).await;
}

async fn flood(scale: usize) -> Usage {
    let (site, newcomer) = (Site::new().await, Wallet::random());
    let account = format!("  accounts:\n    - {{ address: \"{}\", balance: $1 }}\n", newcomer.address());
    site.edit("bursar.yaml", "  accounts:\n", &account);
    let keys: Vec<_> = (0..PAYMENTS * scale).map(|_| Wallet::random()).collect();
    let rpc = count_rpc_calls(&site, &keys).await;
    let trial = Trial::start(site, Caps { memory_mib: 512, cpu_seconds: 90 * scale as u64 }).await;
    let (site, client, token) = (&trial.site, pooling_client(), trial.site.token("timer"));
    let ask = async |meta| call_by(client.post(site.url("paywall", "/mcp")), "text.wordfreq", "a", meta).await.unwrap();
    let terms = ask(json!({})).await["structuredContent"]["accepts"][0].take();
    let pay = async |wallet: &Wallet| ask(json!({ "x402/payment": wallet.pay(&terms) })).await;
    let quiet = median_purchase(site, &token, "quiet", |count| count < 5).await;

    let (started, calls_before, answered) = (Instant::now(), rpc.all.load(SeqCst), AtomicUsize::default());
    let flooding = stream::iter(&keys).for_each_concurrent(AT_ONCE, async |key| {
        let result = pay(key).await;
        assert!(matches!(refusal(&result), Some("PAYMENT_REJECTED" | "RATE_LIMITED")), "{result}");
        answered.fetch_add(1, SeqCst);
    });
    let buying = async {
        eventually("the flood was under way", async || (answered.load(SeqCst) >= 2 * AT_ONCE).then_some(())).await;
        let newcomer = async {
            let (asked, result) = (Instant::now(), pay(&newcomer).await);
            assert_eq!(result["_meta"]["x402/payment-response"]["success"], true, "{result}");
            asked.elapsed()
        };
        let regular = median_purchase(site, &token, "flooded", |_| answered.load(SeqCst) + AT_ONCE < keys.len());
        let (new, flooded, ()) = tokio::join!(newcomer, regular, trial.bystander.is_served());
        println!("a purchase: {quiet:?} before the flood, {flooded:?} in it; a new payer's: {new:?}");
    };
    tokio::join!(flooding, buying);

    let (calls, about_flood) = (rpc.all.load(SeqCst) - calls_before, rpc.about_flood.load(SeqCst));
    let rows = site.rows(&["sales", "--state", "failed", "--limit", "100000"]).len();
    let lines = trial.server.log().matches("RATE_LIMITED").count();
    let seconds = started.elapsed().as_secs() as usize + 1;
    println!("{} payments in {seconds} s: {about_flood} of {calls} RPC calls, {rows} rows, {lines} lines", keys.len());
    // The bounds are rates, so a slow machine raises them.
    let tried = ALLOWED + AT_ONCE + seconds;
    assert!(rows <= tried && about_flood <= 4 * tried && lines <= 120 + 2 * seconds);
    trial.finish().await
}

async fn median_purchase(site: &Site, token: &str, name: &str, goes_on: impl Fn(usize) -> bool) -> Duration {
    let mut times = Vec::new();
    while times.is_empty() || goes_on(times.len()) {
        let asked = Instant::now();
        assert_eq!(refusal(&site.buy(token, "text.wordfreq", &format!("{name} {}", times.len())).await), None);
        times.push(asked.elapsed());
        tokio::time::sleep(Duration::from_millis(400)).await;
    }
    times.sort();
    times[times.len() / 2]
}

/// It drops an idle connection long before the server would, so that no request meets one that is closing.
fn pooling_client() -> reqwest::Client {
    reqwest::Client::builder().no_proxy().tls_certs_only([]).pool_idle_timeout(Duration::from_secs(5)).build().unwrap()
}

/// Puts a counting proxy between the roles and the devnet.
async fn count_rpc_calls(site: &Site, flood: &[Wallet]) -> Arc<RpcCounts> {
    let (listener, devnet) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), site.url("devnet", ""));
    let proxy = format!("http://{}", listener.local_addr().unwrap());
    site.edit("bursar.yaml", &format!("rpc: \"{devnet}"), &format!("rpc: \"{proxy}"));
    let addresses: Arc<BTreeSet<_>> = Arc::new(flood.iter().map(|key| hex::encode(key.address())).collect());
    let (counts, client) = (Arc::<RpcCounts>::default(), pooling_client());
    let counted = counts.clone();
    let forward = async move |Json(request): Json<Value>| {
        for call in request.as_array().map_or(std::slice::from_ref(&request), Vec::as_slice) {
            let data = call["params"][0]["data"].as_str().unwrap_or_default();
            let mut words = (2..data.len()).step_by(8).filter_map(|start| data.get(start..start + 40));
            counted.about_flood.fetch_add(words.any(|word| addresses.contains(word)).into(), SeqCst);
            counted.all.fetch_add(1, SeqCst);
        }
        let answer = async { client.post(&devnet).json(&request).send().await?.bytes().await };
        answer.await.map_err(|_| axum::http::StatusCode::BAD_GATEWAY)
    };
    tokio::spawn(axum::serve(listener, Router::new().fallback(forward)).into_future());
    counts
}
