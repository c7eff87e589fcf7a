//! An agent that loops on a denied call, 64 at a time.

use std::cell::Cell;

use futures_util::future::join_all;
use serde_json::{Value, json};

use super::trial::{Caps, Trial, Usage, grows_no_faster_than_the_work};
use crate::site::{Site, call_by, eventually, http, refusal};

const LOOPS: usize = 64;
const CALLS: u64 = 2000;

#[tokio::test(flavor = "multi_thread")]
async fn an_agent_that_loops_on_a_denied_call_is_limited_and_costs_the_ledger_a_count() {
    loop_on_a_denied_call(1).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "scripts/full runs it"]
async fn tenfold() {
    grows_no_faster_than_the_work(loop_on_a_denied_call).await;
}

async fn loop_on_a_denied_call(scale: usize) -> Usage {
    let trial = Trial::start(Site::new().await, Caps { memory_mib: 384, cpu_seconds: 90 * scale as u64 }).await;
    let (site, client) = (&trial.site, http());
    let (url, token) = (site.url("gateway", "/mcp"), site.token("looper"));
    let (sent, limited, is_served) = (Cell::new(0), Cell::new(0), Cell::new(false));
    // The loops go on while the others wait, but not so long that a slow machine passes the cap on processor time.
    let wanted = || CALLS * scale as u64 + if is_served.get() { 0 } else { 2 * CALLS };
    let one_loop = async |_| {
        while sent.get() < wanted() || limited.get() == 0 {
            let text = format!("try {}", sent.replace(sent.get() + 1));
            let result = call_by(client.post(&url).bearer_auth(&token), "export.all", &text, json!({})).await.unwrap();
            if refusal(&result) != Some("POLICY_DENIED") {
                assert_eq!(refusal(&result), Some("RATE_LIMITED"), "{result}");
                assert!(result["content"].to_string().contains("limits.refusals"), "{result}");
                limited.set(limited.get() + 1);
            }
        }
    };
    let others_are_served = async {
        eventually("the agent was limited", async || (limited.get() > 0).then_some(())).await;
        assert_eq!(refusal(&site.buy(&token, "text.wordfreq", "a permitted call").await), None);
        trial.bystander.is_served().await;
        is_served.set(true);
    };
    tokio::join!(join_all((0..LOOPS).map(one_loop)), others_are_served);

    let counts = [("POLICY_DENIED", sent.get() - limited.get()), ("RATE_LIMITED", limited.get())];
    eventually("the report counted every refusal", async || {
        let report = client.get(site.url("admin", "/api/refusals")).bearer_auth(site.read("keys/admin.token").trim());
        let rows: Vec<Value> = report.send().await.unwrap().json().await.unwrap();
        let is_counted =
            |(code, count): &(&str, u64)| rows.iter().any(|row| row["code"] == *code && row["count"] == *count);
        (rows.len() == 2 && counts.iter().all(is_counted)).then_some(())
    })
    .await;
    // Ten for each hour that the test touches.
    assert!((10..=20).contains(&site.rows(&["payments", "--state", "denied"]).len()));
    let export = site.ok(&["audit", "export"]);
    for (name, text) in [("export", &export), ("log", &trial.server.log())] {
        let lines = text.lines().filter(|line| line.contains("looper")).count() as u64;
        assert!(lines < sent.get() / 5, "the {name} has {lines} lines for {} refusals", sent.get());
    }
    site.write("export.jsonl", &export);
    site.ok(&["audit", "verify", "--keys", "keys/receipt.jwks.json", "export.jsonl"]);
    trial.finish().await
}
