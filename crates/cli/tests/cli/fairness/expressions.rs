//! Rules whose work is the square of an argument's length.

use futures_util::future::join_all;
use serde_json::{Value, json};

use super::trial::{Caps, Trial, Usage, grows_no_faster_than_the_work};
use crate::site::{Site, eventually, http};

/// How many calls of each kind are under way at once.
const AT_ONCE: usize = 4;

#[tokio::test(flavor = "multi_thread")]
async fn a_quadratic_rule_over_twenty_thousand_ids_denies_at_the_cost_limit() {
    send_many_ids(1).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "scripts/full runs it"]
async fn tenfold() {
    grows_no_faster_than_the_work(send_many_ids).await;
}

async fn send_many_ids(scale: usize) -> Usage {
    let site = Site::new().await;
    let repeats = |name| {
        let list = format!("mcp.tool.arguments.{name}");
        format!("has({list}) && !{list}.all(x, {list}.exists_one(y, y == x))")
    };
    let deny_rule = format!("  - {{ name: no-repeats, when: '{}', deny: true }}\n", repeats("ids"));
    site.edit("policy.yaml", "  - name: no-exports\n", &format!("{deny_rule}  - name: no-exports\n"));
    let access_rule = format!("    mcpAuthorization: {{ rules: [deny: '{}'] }}\n", repeats("keys"));
    site.edit("bursar.yaml", "    mcpAuthentication:\n", &format!("{access_rule}    mcpAuthentication:\n"));
    let price = format!("    bulk: {{ units: '{} ? 2000 : 1000' }}\n", repeats("rows"));
    site.edit("bursar.yaml", "    report.*:", &format!("{price}    report.*:"));
    let trial = Trial::start(site, Caps { memory_mib: 512, cpu_seconds: 120 }).await;
    let (site, token) = (&trial.site, trial.site.token("agent"));

    let send = async |role, tool, argument: &str, count: usize| {
        let arguments = json!({ "text": "to be", argument: Vec::from_iter(0..count) });
        let params = json!({ "name": tool, "arguments": arguments });
        let request = http().post(site.url(role, "/mcp")).header("accept", "application/json, text/event-stream");
        let request = if role == "gateway" { request.bearer_auth(&token) } else { request };
        let body = json!({ "jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params });
        request.json(&body).send().await.unwrap().text().await.unwrap()
    };
    let all_say = async |role, tool, argument, words: &[&str]| {
        for answer in join_all((0..AT_ONCE).map(|_| send(role, tool, argument, 20_000 * scale))).await {
            assert!(words.iter().all(|word| answer.contains(word)), "{answer}");
        }
    };
    let limit = "cost limit of 1000000 steps";
    let [by_policy, by_access, by_price] =
        [["POLICY_DENIED", "no-repeats", limit], ["ACCESS_DENIED", "access", limit], ["UNPRICEABLE", "price", limit]];
    tokio::join!(
        all_say("gateway", "text.wordfreq", "ids", &by_policy),
        all_say("gateway", "text.wordfreq", "keys", &by_access),
        all_say("paywall", "bulk", "rows", &by_price),
        trial.bystander.is_served(),
    );
    let honest: Value = serde_json::from_str(&send("gateway", "text.wordfreq", "ids", 100).await).unwrap();
    assert!(honest["result"]["_meta"]["bursar/payment"].is_object(), "{honest}");

    site.ok(&["freeze", "--agent", "agent"]);
    // The authority refuses a purchase at once, so only an access rule shows what the gateway knows.
    let is_frozen = async || send("gateway", "text.wordfreq", "keys", 20_000).await.contains("frozen").then_some(());
    eventually("the gateway heard of the freeze", is_frozen).await;
    all_say("gateway", "text.wordfreq", "ids", &["FROZEN"]).await;
    all_say("gateway", "text.wordfreq", "keys", &["frozen", "cost limit of 10000 steps"]).await;
    trial.finish().await
}
