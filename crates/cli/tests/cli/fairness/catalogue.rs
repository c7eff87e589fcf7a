//! Many agents list a catalogue of many vendors at once.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use axum::{Json, Router};
use futures_util::future::join_all;
use serde_json::{Value, json};
use tokio::net::TcpListener;

use super::trial::{STACKS_MIB, Trial, Usage, grows_no_faster_than_the_work, limited};
use crate::site::{Site, http};

const AGENTS: usize = 25;

#[tokio::test(flavor = "multi_thread")]
async fn twenty_five_lists_of_five_hundred_vendors_ask_each_vendor_once() {
    list_at_once(1).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "scripts/full runs it"]
async fn tenfold() {
    grows_no_faster_than_the_work(list_at_once).await;
}

async fn list_at_once(scale: usize) -> Usage {
    let (site, vendors, lists_read) = (Site::new().await, 500 * scale, Arc::new(AtomicUsize::new(0)));
    let url = serve_vendors(lists_read.clone()).await;
    let targets = (0..vendors).map(|it| format!("    - {{ name: v{it}, mcp: {{ host: '{url}/{it}' }} }}\n"));
    // The timeout is for a slow machine. The limits under test have their defaults.
    let section = format!("  listTimeout: 60s\n  targets:\n{}", targets.collect::<String>());
    site.edit("bursar.yaml", "  targets:\n", &section);
    let caps =
        format!("ulimit -c 0 && ulimit -n 512 && ulimit -d {} && ulimit -t {}", (384 + STACKS_MIB) << 10, 90 * scale);
    let server = limited(&site, &caps).await;
    let trial = Trial::with(site, server).await;

    let tokens: Vec<_> = (0..AGENTS).map(|agent| trial.site.token(&format!("agent-{agent}"))).collect();
    let list = async |token: &String| -> Value {
        let request = http().post(trial.site.url("gateway", "/mcp")).bearer_auth(token);
        let body = json!({ "jsonrpc": "2.0", "id": 1, "method": "tools/list" });
        request.json(&body).send().await.unwrap().json().await.unwrap()
    };
    let (answers, ()) = tokio::join!(join_all(tokens.iter().map(list)), trial.bystander.is_served());
    for answer in answers {
        let tools = answer["result"]["tools"].as_array().unwrap().iter();
        assert_eq!(answer["result"]["_meta"], Value::Null);
        assert_eq!(tools.filter(|tool| tool["name"].as_str().unwrap().ends_with("_work")).count(), vendors);
    }
    assert_eq!(lists_read.load(SeqCst), vendors);
    assert!(!trial.server.log().contains("open files"));
    trial.finish().await
}

/// Every path is a vendor whose list may be shared for an hour.
async fn serve_vendors(lists_read: Arc<AtomicUsize>) -> String {
    let answer = async move |Json(request): Json<Value>| {
        lists_read.fetch_add(usize::from(request["method"] == "tools/list"), SeqCst);
        let result = json!({
            "supportedVersions": ["2026-07-28"],
            "tools": [{ "name": "work", "inputSchema": { "type": "object" } }],
            "ttlMs": 3_600_000,
            "cacheScope": "public",
        });
        Json(json!({ "jsonrpc": "2.0", "id": request["id"], "result": result }))
    };
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, Router::new().fallback(answer)).into_future());
    url
}
