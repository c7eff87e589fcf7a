//! Names, URLs and tokens that would fill the ledger and the log.

use std::process::Command;

use futures_util::{StreamExt, stream};
use serde_json::{Value, json};

use super::trial::{Caps, Trial, Usage, grows_no_faster_than_the_work};
use crate::site::{BURSAR, Server, Site, eventually, http, refusal};

const AT_ONCE: usize = 4;

#[tokio::test(flavor = "multi_thread")]
async fn a_frozen_agents_names_of_megabytes_reach_neither_the_ledger_nor_the_log() {
    call_long_names(1).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "scripts/full runs it"]
async fn tenfold() {
    grows_no_faster_than_the_work(call_long_names).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_log_line_is_cut_in_either_form_whatever_its_error_quotes() {
    for form in ["text", "json"] {
        let site = Site::new().await;
        let mut command = Command::new(BURSAR);
        command.current_dir(site.path("")).args(["serve", "--log-format", form]);
        let server = Server::start(command, site.path("log"), &site.url("admin", "/healthz")).await;
        let unknown_function = format!("{}()", "x".repeat(16_380));
        site.write("policy.new", &site.read("policy.yaml").replace("has(jwt.sub)", &unknown_function));
        std::fs::rename(site.path("policy.new"), site.path("policy.yaml")).unwrap();

        let line = eventually("the reload was rejected", async || {
            let log = server.log();
            log.split_inclusive('\n').find(|line| line.contains("rejected") && line.ends_with('\n')).map(str::to_owned)
        })
        .await;
        assert!(line.contains('…') && line.len() < 17 << 10, "{} bytes: {line:.300}", line.len());
        assert_eq!(serde_json::from_str::<Value>(&line).is_ok(), form == "json");
    }
}

async fn call_long_names(scale: usize) -> Usage {
    let site = Site::new().await;
    let api = format!("  targets:\n    - name: api\n      http: {{ url: \"{}\" }}\n", site.url("tools", ""));
    site.edit("bursar.yaml", "  targets:\n", &api);
    site.edit("bursar.yaml", "\nauthority:\n", "\nauthority:\n  evidence: { arguments: true }\n");
    let trial = Trial::start(site, Caps { memory_mib: 640, cpu_seconds: 60 * scale as u64 }).await;
    let (site, token) = (&trial.site, trial.site.token("agent"));
    let with_groups = |count: usize| {
        let groups = json!(Vec::from_iter((0..count).map(|group| format!("{group:036}"))));
        site.ok(&["token", "--sub", "member", "--claim", &format!("groups={groups}")]).trim().to_owned()
    };
    assert_eq!(refusal(&site.buy(&with_groups(200), "text.wordfreq", "to be").await), None);
    site.ok(&["freeze", "--agent", "agent"]);
    let get = |path: String| http().get(site.url("gateway", &format!("/http/api/{path}"))).bearer_auth(&token);
    // The authority refuses a purchase at once, so only a free call shows what the gateway knows.
    let is_frozen =
        async || get("a".into()).send().await.unwrap().text().await.unwrap().contains("FROZEN").then_some(());
    eventually("the gateway heard of the freeze", is_frozen).await;

    let padding = "x".repeat(3_900_000);
    let body = |name: &str, text: &str| {
        let params = json!({ "name": name, "arguments": { "text": text } });
        bytes::Bytes::from(json!({ "jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params }).to_string())
    };
    let (long_name, long_text) = (body(&format!("report.{padding}"), ""), body("report.daily", &padding));
    let post = |role, token: &str, body| {
        let request = http().post(site.url(role, "/mcp")).bearer_auth(token).body(body);
        request.header("content-type", "application/json").header("accept", "application/json, text/event-stream")
    };
    let mut requests = vec![
        (post("paywall", "", long_name.clone()), "limit of 1024 bytes"),
        (post("gateway", &with_groups(1000), body("report.daily", "")), "limit of 32768 bytes"),
        (post("gateway", &token, long_text), "FROZEN"),
        (get(padding[..2000].to_owned()), "FROZEN"),
        (get(padding[..5000].to_owned()), "limit of 4096 bytes"),
        (get(format!("a?{}", &padding[..20_000])), "limit of 16384 bytes"),
    ];
    requests.extend((0..32 * scale).map(|_| (post("gateway", &token, long_name.clone()), "limit of 1024 bytes")));
    let load = stream::iter(requests).for_each_concurrent(AT_ONCE, async |(request, words)| {
        let answer = request.send().await.unwrap().text().await.unwrap();
        assert!(answer.contains(words) && answer.len() < 4000, "no {words:?} in {answer:.500}");
    });
    tokio::join!(load, trial.bystander.is_served());

    site.ok(&["freeze", "--agent", "another"]);
    let stored = [site.ok(&["audit", "export"]), site.ok(&["payments", "--json"]), trial.server.log()];
    assert!(stored.iter().all(|text| !text.contains(&padding[..4097])));
    trial.finish().await
}
