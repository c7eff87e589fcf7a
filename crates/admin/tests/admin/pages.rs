//! What pages and downloads make of the rows that they are given.

use bursar_admin::sheet::Sheet;
use serde_json::{Value, json};

use crate::desk::{Desk, NOW, VIEWER};

async fn page(path: &str, report: &'static str, rows: Vec<Value>) -> String {
    let desk = Desk::new().await;
    desk.books.rows.lock().insert(report, rows);
    let reply = desk.get(path, &desk.sign_in(VIEWER).await).await;
    assert_eq!(reply.status, 200, "{}", reply.text);
    reply.text
}

fn payment(tool: &str, amount: &str, asset: &str) -> Value {
    json!({
        "receiptId": "r", "time": NOW, "state": "settled", "code": null, "agent": "bot", "target": "acme", "tool": tool,
        "network": "eip155:84532", "asset": asset, "amount": amount,
    })
}

const USDC: &str = "0x036CbD53842c5426634e7929541eC2318f3dCF7e";

#[tokio::test]
async fn every_answer_forbids_scripts_frames_and_caching() {
    let desk = Desk::new().await;
    let cookie = desk.sign_in(VIEWER).await;
    for (path, status) in
        [("/", 200), ("/sign-in", 200), ("/download/sales", 200), ("/?period=1y", 400), ("/nothing", 404)]
    {
        let reply = desk.get(path, &cookie).await;
        let policy = reply.header("content-security-policy");
        assert_eq!((reply.status.as_u16(), reply.header("cache-control")), (status, "no-store"), "{path}");
        assert!(policy.starts_with("default-src 'none';") && policy.contains("frame-ancestors 'none'"), "{policy}");
        assert!(!policy.contains("script") && !policy.contains("unsafe"), "{policy}");
    }
}

#[tokio::test]
async fn markup_and_characters_that_reorder_text_are_written_out() {
    let rows = vec![payment("<img src=x>\"'\u{202e}\u{1b}", "1", USDC)];
    let html = page("/payments?search=%22%3E%3Cimg", "payments", rows).await;
    assert!(
        html.contains(r"&lt;img src=x&gt;&quot;&#x27;\u{202e}\u{1b}") && html.contains(r#"value="&quot;&gt;&lt;img""#),
        "{html}"
    );
}

#[tokio::test]
async fn sums_are_exact_and_an_unknown_token_stays_in_units() {
    let unknown = "0x00000000000000000000000000000000000000aa";
    let rows =
        vec![payment("a", "9007199254740993", USDC), payment("b", "20000", USDC), payment("c", "1234567", unknown)];
    let html = page("/payments", "payments", rows).await;
    for sum in ["$9,007,199,254.74<i>0993</i>", "$0.02<i></i>", "1,234,567 units"] {
        assert!(html.contains(sum), "{sum}: {html}");
    }
}

#[tokio::test]
async fn a_price_too_large_for_a_budget_to_count_is_shown_as_the_vendor_asked_it() {
    let html = page("/payments", "payments", vec![payment("a", "20000000000000000001", USDC)]).await;
    assert!(html.contains("$20,000,000,000,000.00<i>0001</i>"), "{html}");
}

#[tokio::test]
async fn a_budgets_bar_is_its_settled_and_held_parts_even_past_a_lowered_limit() {
    let budget = |limit, settled, held, left| {
        json!({ "budget": "daily", "key": "urn:id#bot", "window": "day (UTC)", "resetsAt": null, "currency": "USD",
                "limit": limit, "settled": settled, "held": held, "left": left })
    };
    let html = page(
        "/budgets",
        "budgets",
        vec![budget("8.00", "2.00", "1.00", "5.00"), budget("2.00", "3.00", "1.00", "0.00")],
    )
    .await;
    let expected = [">200%<", r#"x="75.00%" width="25.00%""#, "37%", r#"x="25.00%" width="12.50%""#];
    let places = expected.map(|part| html.find(part).unwrap_or_else(|| panic!("{part}: {html}")));
    assert!(places.is_sorted(), "the fullest comes first");
}

#[tokio::test]
async fn a_chart_keeps_currencies_apart_and_folds_the_smallest_keys_into_one() {
    let point = |day, key: &str, currency, settled: String| json!({ "start": format!("2030-03-{day}T00:00:00Z"), "key": key, "currency": currency, "count": 1, "settled": settled, "held": "0.00" });
    let mut rows: Vec<_> =
        (1..=7).map(|dollars| point(31, &format!("bot-{dollars}"), "USD", format!("{dollars}.000001"))).collect();
    rows.extend([point(25, "bot-7", "USD", "2.00".into()), point(25, "bot-7", "EUR", "0.50".into())]);

    let html = page("/spending?period=7d", "spending", rows).await;

    for part in
        ["$30.00<i>0007</i>", "25 Mar: $2.00", "31 Mar, others: $3.000002 of $28.000007", "25 Mar, bot-7: 0.50 EUR"]
    {
        assert!(html.contains(part), "{part}: {html}");
    }
}

#[tokio::test]
async fn the_last_day_of_a_search_is_part_of_it() {
    let desk = Desk::new().await;
    desk.get("/payments?search=+bot+&state=&since=2030-02-01&to=2030-02-28", &desk.sign_in(VIEWER).await).await;
    assert_eq!(desk.books.queries.lock()[0], "payments?limit=51&search=bot&since=2030-02-01&until=2030-03-01");
}

#[test]
fn a_cell_that_a_spreadsheet_would_run_is_made_text_and_a_negative_sum_is_not() {
    for (text, cell) in [
        ("=1+1", "'=1+1"),
        (" @SUM(A1)", "' @SUM(A1)"),
        ("+1", "'+1"),
        ("-1+A1", "'-1+A1"),
        ("\tx", "'\tx"),
        ("-12.50", "-12.50"),
        ("a,\"b\"\n=c", "\"a,\"\"b\"\"\n=c\""),
    ] {
        assert_eq!(Sheet::new("payments").lines(vec![json!({ "tool": text })]), format!("tool\n{cell}\n"));
    }
}

#[tokio::test]
async fn the_budgets_page_reads_every_key_and_says_how_many_it_shows() {
    let key = |number: u32| {
        let settled = if number == 5999 { "0.99" } else { "0.01" };
        json!({ "budget": "daily", "key": format!("task-{number}"), "window": "total", "resetsAt": null,
                "currency": "USD", "limit": "1.00", "settled": settled, "held": "0.00", "left": "0.01" })
    };
    let desk = Desk::new().await;
    desk.books.rows.lock().insert("budgets", (0..6000).map(key).collect());
    let cookie = desk.sign_in(VIEWER).await;

    let html = desk.get("/budgets", &cookie).await.text;

    assert!(html.contains("task-5999") && html.contains("the 200 fullest of 6,000 keys"), "{html}");
    assert!(desk.get("/", &cookie).await.text.contains("task-5999"));
    assert_eq!(desk.get("/download/budgets", &cookie).await.text.lines().count(), 6001);
    let queries = desk.books.queries.lock();
    assert_eq!(queries.iter().filter(|query| query.starts_with("budgets")).collect::<Vec<_>>(), ["budgets?"; 3]);
}

#[tokio::test]
async fn the_wallet_page_leads_to_older_withdrawals_and_says_which_it_leaves_out() {
    let alert = |id: u32| {
        json!({ "id": id, "time": NOW, "kind": "unexplained_transfer", "network": "eip155:84532", "asset": USDC,
                "payTo": null, "amount": "1", "transaction": "0x01", "block": 1, "receiptId": null,
                "explanation": null, "explainedBy": null })
    };
    let html = page("/wallet", "alerts", (1..=51).rev().map(alert).collect()).await;
    assert!(html.contains("wallet?before=2") && html.contains("These are the newest 50."), "{html}");
}

#[tokio::test]
async fn a_page_with_a_period_says_when_it_begins() {
    for path in ["/", "/spending", "/revenue", "/refusals"] {
        let html = page(&format!("{path}?period=24h"), "spending", Vec::new()).await;
        assert!(html.contains(">2030-03-30 13:00:00</time> UTC"), "{path}: {html}");
    }
}
