//! Reports, from the local database and from an admin listener.

use std::time::Duration;

use bursar::config::Loaded;
use bursar::databases::Databases;
use bursar_money::Address;
use bursar_store::params;
use futures_util::{StreamExt, stream};
use jiff::Timestamp;
use jiff::tz::Offset;
use serde_json::{Value, json};

use crate::site::{Site, call_by, http, refusal};

#[tokio::test]
async fn an_agents_text_stays_text_in_tables_and_spreadsheets() {
    let site = Site::new().await;
    site.edit("policy.yaml", "startsWith(\"export.\")", "startsWith(\"report.\")");
    let _server = site.serve().await;
    site.buy(&site.token("=HYPERLINK(\"x\"),\u{202e}b"), "report.\u{1b}[2J", "hello").await;

    let (table, csv) = (site.ok(&["payments"]), site.ok(&["payments", "--csv"]));

    assert!(table.contains(r"report.\u{1b}[2J") && !table.contains(['\u{1b}', '\u{202e}']), "{table}");
    let mut sheet = csv::Reader::from_reader(csv.as_bytes());
    let column = sheet.headers().unwrap().iter().position(|heading| heading == "agent").unwrap();
    assert_eq!(&sheet.records().next().unwrap().unwrap()[column], "'=HYPERLINK(\"x\"),\u{202e}b");
}

#[tokio::test]
async fn the_api_and_the_console_give_the_same_rows_page_by_page_and_only_to_their_users() {
    let site = Site::new().await;
    site.edit("policy.yaml", "startsWith(\"export.\")", "startsWith(\"report.\")");
    let _server = site.serve().await;
    let (agent, admin, url) = (site.token("alice"), site.read("keys/admin.token"), site.url("admin", ""));
    // Repeats would only be counted, so each call has a tool of its own, and no agent makes too many.
    let tokens = ["alice", "carol", "dave", "erin"].map(|agent| site.token(agent));
    let calls: Vec<_> = tokens.iter().cycle().zip((0..520).map(|number| format!("report.{number}"))).collect();
    let denials = stream::iter(&calls).map(|(token, tool)| site.buy(token, tool, "a")).buffer_unordered(16);
    assert!(denials.all(async |result| refusal(&result) == Some("POLICY_DENIED")).await);

    let remote = |args: &[&str]| site.rows(&[args, &["--url", &url, "--token", &admin]].concat());
    let payments = remote(&["payments", "--target", "vendor", "--code", "POLICY_DENIED", "--since", "2020-01-01"]);
    assert_eq!((payments.len(), &payments), (520, &site.rows(&["payments"])));
    assert_eq!(remote(&["payments", "--limit", "510"]), payments[..510]);
    assert_eq!(remote(&["payments", "--agent", "alice"]).len(), 130);
    assert_eq!(remote(&["payments", "--agent", "bob"]), [] as [Value; 0]);
    for report in [
        "budgets",
        "sales",
        "wallet",
        "alerts",
        "approvals",
        "freezes",
        "spending",
        "refusals",
        "revenue",
        "settlements",
    ] {
        assert_eq!(remote(&[report]), site.rows(&[report]), "{report}");
        let by_agent = http().get(format!("{url}/api/{report}")).bearer_auth(&agent).send().await.unwrap();
        assert_eq!(by_agent.status(), 401);
    }
    assert_eq!(remote(&["refusals"]), [json!({ "role": "authority", "code": "POLICY_DENIED", "count": 520 })]);
    let greedy = http().get(format!("{url}/api/payments?limit=1001")).bearer_auth(admin.trim()).send().await.unwrap();
    assert_eq!(greedy.status(), 400);

    let open = site.console().await;
    assert_eq!(open("download/payments").await, format!("\u{feff}{}", site.ok(&["payments", "--csv"])));
    let receipt = |row: usize| payments[row]["receiptId"].as_str().unwrap();
    assert!(open("payments").await.contains(&format!("before={}", receipt(49))));
    assert!(open(&format!("payments?before={}", receipt(49))).await.contains(receipt(50)));
    assert!(open(&format!("payments/{}", receipt(0))).await.contains("was refused with POLICY_DENIED"));
    for page in
        ["", "budgets", "spending", "refusals", "approvals", "freezes", "wallet", "statement", "revenue", "sales"]
    {
        assert!(open(page).await.contains("Sign out"), "{page}");
    }

    let table = site.run(&["payments"]);
    assert!(table.out.lines().count() == 101 && table.err.contains("--limit"), "{}", table.err);
    for (limit, says_there_are_more) in [("500", true), ("519", true), ("520", false)] {
        let ran = site.run(&["payments", "--json", "--limit", limit]);
        assert_eq!(serde_json::from_str::<Vec<Value>>(&ran.out).unwrap().len().to_string(), limit);
        assert_eq!(ran.err.contains("there are more"), says_there_are_more, "{limit}: {}", ran.err);
    }

    let (mut next, mut followed) = (Some("/api/payments?limit=260".to_owned()), Vec::new());
    while let Some(path) = next {
        let page = http().get(format!("{url}{path}")).bearer_auth(admin.trim()).send().await.unwrap();
        next = page.headers().get("link").map(|link| link.to_str().unwrap().split(['<', '>']).nth(1).unwrap().into());
        followed.push(page.json::<Vec<Value>>().await.unwrap());
    }
    assert_eq!(followed, [&payments[..260], &payments[260..]]);
}

#[tokio::test]
async fn every_report_with_a_period_keeps_to_it_and_refuses_a_misspelt_one() {
    let site = Site::new().await;
    let (_server, admin) = (site.serve().await, site.read("keys/admin.token"));
    site.buy(&site.token("alice"), "text.wordfreq", "a").await;
    for report in ["payments", "sales", "spending", "revenue"] {
        let periods = [["--since", "2020-01-01"], ["--until", "2020-01-01"], ["--since", "2999-01-01"]];
        assert_eq!(periods.map(|[flag, day]| site.rows(&[report, flag, day]).len()), [1, 0, 0], "{report}");
        let misspelt = http().get(site.url("admin", &format!("/api/{report}?snice=2999-01-01")));
        assert_eq!(misspelt.bearer_auth(admin.trim()).send().await.unwrap().status(), 400, "{report}");
    }
}

#[tokio::test]
async fn a_character_that_cannot_be_seen_is_written_out_so_that_a_name_cannot_pass_for_another() {
    let site = Site::new().await;
    site.ok(&["freeze", "--agent", "ali\u{200b}ce"]);
    let table = site.ok(&["freezes"]);
    assert!(table.contains(r"ali\u{200b}ce"), "{table}");
}

#[tokio::test]
async fn wallet_gives_the_address_while_the_chain_is_down() {
    let site = Site::new().await;
    let wallet = site.rows(&["wallet"]).remove(0);
    assert!(site.read("bursar.yaml").contains(wallet["address"].as_str().unwrap()));
    assert!(wallet["balance"].is_null() && wallet["note"].is_string(), "{wallet}");
}

#[tokio::test]
async fn budgets_gives_every_key_and_says_so_when_a_limit_leaves_some_out() {
    let site = Site::new().await;
    site.edit("policy.yaml", "per: agent", "per: task");
    let (_server, admin, url) = (site.serve().await, site.read("keys/admin.token"), site.url("admin", ""));
    let (client, token) = (http(), site.token("alice"));
    let buy = async |task: u32| {
        let request = client.post(site.url("gateway", "/mcp")).bearer_auth(&token).header("bursar-task", task);
        call_by(request, "report.size", &task.to_string(), json!({})).await.unwrap()
    };
    assert!(stream::iter(0..105).map(buy).buffer_unordered(8).all(async |result| refusal(&result).is_none()).await);

    let keys = ["budgets", "--budget", "agent-daily"];
    let run = |more: &[&str]| site.run(&[&keys, more].concat());
    for (more, lines) in [(&[][..], 106), (&["--csv"], 106), (&["--json", "--url", &url, "--token", &admin], 107)] {
        let ran = run(more);
        assert_eq!((ran.out.lines().count(), &*ran.err), (lines, ""), "{more:?}");
    }
    let (cut, whole) = (run(&["--json", "--limit", "104"]), run(&["--json", "--limit", "105"]));
    assert_eq!(serde_json::from_str::<Vec<Value>>(&cut.out).unwrap().len(), 104);
    assert!(cut.err.contains("more keys than the first 104") && whole.err.is_empty(), "{cut:?}");

    // The shared monthly budget is one more row.
    for (query, rows, is_truncated) in [("", 106, false), ("?limit=105", 106, false), ("?limit=10", 11, true)] {
        let answer = http().get(format!("{url}/api/budgets{query}")).bearer_auth(admin.trim()).send().await.unwrap();
        assert_eq!(answer.headers().contains_key("bursar-truncated"), is_truncated, "{query}");
        assert_eq!(answer.json::<Vec<Value>>().await.unwrap().len(), rows, "{query}");
    }
}

#[tokio::test]
async fn two_periods_that_meet_within_an_hour_share_no_sale_payment_or_refund() {
    let site = Site::new().await;
    let (_server, token) = (site.serve().await, site.token("alice"));
    site.buy(&token, "report.size", "first").await;
    tokio::time::sleep(Duration::from_millis(5)).await;
    let cut = Timestamp::now().display_with_offset(Offset::from_seconds(19_800).unwrap()).to_string();
    for text in ["second", "third"] {
        site.buy(&token, "report.size", text).await;
    }
    site.ok(&["sales", "refund", &site.rows(&["sales"])[0]["id"].to_string(), "--note", "a gift"]);

    let total = |report: &str, side: &str, member: &str| -> u64 {
        let number = |row: &Value| row[member].to_string().replace(['"', '.'], "").parse::<u64>().unwrap();
        site.rows(&[report, side, &cut]).iter().map(number).sum()
    };
    let sums = [("spending", "count"), ("revenue", "count"), ("revenue", "paid"), ("revenue", "refunded")];
    assert_eq!(sums.map(|(report, member)| total(report, "--until", member)), [1, 1, 2, 0]);
    assert_eq!(sums.map(|(report, member)| total(report, "--since", member)), [2, 2, 4, 2]);
    assert!(site.run(&["revenue", "--csv"]).err.contains("30 days"));
}

#[tokio::test]
async fn wallet_lists_a_token_that_the_ledger_has_paid_in_and_the_configuration_no_longer_declares() {
    let site = Site::new().await;
    let server = site.serve().await;
    site.buy(&site.token("alice"), "report.size", "a").await;
    drop(server);
    let ledger = Databases::of(&Loaded::read(&site.path("bursar.yaml")).unwrap()).unwrap();
    let ledger = ledger.open(&bursar_authority::SCHEMA).await.unwrap();
    let token = Address::repeat_byte(0x22);
    ledger.write(move |tx| tx.execute("UPDATE authority_wallets SET asset = $1", params![token])).await.unwrap();

    let wallets = site.rows(&["wallet", "--offline"]);

    assert_eq!(wallets.iter().map(|wallet| &wallet["symbol"]).collect::<Vec<_>>(), ["USDC", "units"]);
    assert_eq!(wallets[1]["asset"], token.to_string());
}
