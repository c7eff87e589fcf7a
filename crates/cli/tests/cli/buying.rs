//! Purchases through every role, settled on the devnet.

use bursar_testkit::mcp::MockMcp;
use futures_util::future::join_all;
use serde_json::{Value, json};

use crate::site::{FUNDS, Site, VENDOR, call, eventually, http, refusal};

#[tokio::test]
async fn after_init_an_agent_with_no_key_buys_a_call_and_every_record_agrees() {
    let site = Site::new().await;
    let _server = site.serve().await;
    let (url, token) = (site.url("gateway", "/mcp"), site.token("alice"));

    let listed = site.ok(&["call", &url, "--token", &token]);
    assert!(listed.lines().any(|line| line.starts_with("report_size-") && line.contains("$0.02")), "{listed}");
    assert_eq!(site.ok(&["call", &url, "text.upper", r#"{"text":"free"}"#, "--token", &token]), "FREE\n");
    assert_eq!(site.balance(VENDOR).await, 0);

    let result = site.ok(&["call", &url, "text.wordfreq", r#"{"text":"a b a"}"#, "--token", &token, "--json"]);
    let result: Value = serde_json::from_str(&result).unwrap();
    let paid = &result["_meta"]["bursar/payment"];
    assert_eq!(result["content"][0]["text"], r#"{"a":2,"b":1}"#);
    assert_eq!((site.balance(site.payer()).await, site.balance(VENDOR).await), (FUNDS - 1100, 1100));

    let payment = eventually("it settled", async || site.rows(&["payments", "--state", "settled"]).pop()).await;
    let sale = site.rows(&["sales"]).remove(0);
    assert_eq!((&payment["receiptId"], &payment["agent"]), (&paid["receiptId"], &json!("alice")));
    assert_eq!([&payment["transaction"], &sale["transaction"]], [&paid["transaction"]; 2]);
    assert_eq!([&payment["amount"], &sale["amount"], &paid["amount"]], ["1100"; 3]);
    assert_eq!(site.rows(&["budgets", "--budget", "agent-daily"])[0]["left"], "4.9989");
    assert_eq!(site.rows(&["wallet"])[0]["spendable"], (FUNDS - 1100).to_string());
}

#[tokio::test]
async fn two_hundred_concurrent_calls_against_a_budget_worth_fifty_pay_for_exactly_fifty() {
    assert_a_shared_budget_holds(200, 50).await;
}

/// The official SDKs cap each payment, so that all twenty pay.
#[tokio::test]
async fn twenty_buyers_under_a_cap_worth_five_calls_pay_for_five() {
    assert_a_shared_budget_holds(20, 5).await;
}

async fn assert_a_shared_budget_holds(calls: usize, worth: usize) {
    let site = Site::new().await;
    site.edit(
        "policy.yaml",
        "limit: $500\n    window: month",
        &format!("limit: {} units\n    window: total", worth * 1100),
    );
    let _server = site.serve().await;
    let tokens: Vec<_> = (0..20).map(|agent| site.token(&format!("agent-{agent}"))).collect();

    let texts: Vec<_> = (0..calls).map(|call| format!("call {call}")).collect();
    let buy = |(token, text): (_, _)| site.buy(String::as_str(token), "text.wordfreq", String::as_str(text));
    let results = join_all(tokens.iter().cycle().zip(&texts).map(buy)).await;

    let count = |code| results.iter().filter(|result| refusal(result) == code).count();
    assert_eq!((count(None), count(Some("BUDGET_EXCEEDED"))), (worth, calls - worth), "{results:#?}");
    assert_eq!(site.balance(VENDOR).await, worth as u128 * 1100);
    assert_eq!(site.rows(&["sales", "--state", "settled"]).len(), worth);
}

#[tokio::test]
async fn a_result_that_was_paid_for_survives_a_crash_of_everything() {
    let site = Site::new().await;
    let server = site.serve().await;
    let (url, token) = (site.url("gateway", "/mcp"), site.token("alice"));
    let buy = |text| site.run(&["call", &url, "report.size", text, "--token", &token, "--idempotency-key", "order-1"]);

    let first = buy(r#"{"text":"one two"}"#);
    drop(server);
    let _server = site.serve().await;
    let (again, other) = (buy(r#"{"text":"one two"}"#), buy(r#"{"text":"three"}"#));

    assert_eq!((first.status, again.status, &again.out), (0, 0, &first.out), "{again:?}");
    assert!(other.status == 1 && other.err.contains("IDEMPOTENCY_CONFLICT"), "{other:?}");
    assert_eq!(site.balance(VENDOR).await, 20_000);
}

#[tokio::test(flavor = "multi_thread")]
async fn sigterm_lets_a_payment_in_flight_finish() {
    let tools = MockMcp::default();
    let site = Site::with(&["--upstream", &tools.start().await, "--kind", "mcp", "--price", "$0.01"]).await;
    let mut server = site.serve().await;
    let (url, token) = (site.url("gateway", "/mcp"), site.token("alice"));
    tools.hold();

    let stop = async {
        tools.wait_for_runs(1).await;
        server.signal("TERM");
        eventually("the gateway closed", async || http().get(site.url("gateway", "/healthz")).send().await.err()).await;
        tools.release();
    };
    let (result, ()) = tokio::join!(call(&url, &token, "slow", "hello", json!({})), stop);

    assert_eq!(result.unwrap()["_meta"]["bursar/payment"]["amount"], "10000");
    assert!(server.exit().await.success(), "{}", server.log());
    let _server = site.serve().await;
    assert_eq!((site.balance(VENDOR).await, tools.runs()), (10_000, 1));
}
