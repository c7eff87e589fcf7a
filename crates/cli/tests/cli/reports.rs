//! Reports, from the local database and from an admin listener.

use futures_util::{StreamExt, stream};
use serde_json::Value;

use crate::site::{Site, http, refusal};

#[tokio::test]
async fn an_agents_text_stays_text_in_tables_and_spreadsheets() {
    let site = Site::new().await;
    let _server = site.serve().await;
    site.buy(&site.token("=HYPERLINK(\"x\"),\u{202e}b"), "report.\u{1b}[2J", "hello").await;

    let (table, csv) = (site.ok(&["payments"]), site.ok(&["payments", "--csv"]));

    assert!(table.contains(r"report.\u{1b}[2J") && !table.contains(['\u{1b}', '\u{202e}']), "{table}");
    let mut sheet = csv::Reader::from_reader(csv.as_bytes());
    let column = sheet.headers().unwrap().iter().position(|heading| heading == "agent").unwrap();
    assert_eq!(&sheet.records().next().unwrap().unwrap()[column], "'=HYPERLINK(\"x\"),\u{202e}b");
}

#[tokio::test]
async fn the_admin_listener_gives_the_same_rows_page_by_page_and_only_to_its_users() {
    let site = Site::new().await;
    site.edit("policy.yaml", "startsWith(\"export.\")", "startsWith(\"report.\")");
    let _server = site.serve().await;
    let (agent, admin, url) = (site.token("alice"), site.read("keys/admin.token"), site.url("admin", ""));
    let denials = stream::iter(0..520).map(|_| site.buy(&agent, "report.size", "a")).buffer_unordered(16);
    assert!(denials.all(async |result| refusal(&result) == Some("POLICY_DENIED")).await);

    let remote = |args: &[&str]| site.rows(&[args, &["--url", &url, "--token", &admin]].concat());
    let payments = remote(&["payments", "--agent", "alice", "--code", "POLICY_DENIED", "--since", "2020-01-01"]);
    assert_eq!((payments.len(), &payments), (520, &site.rows(&["payments"])));
    assert_eq!(remote(&["payments", "--limit", "510"]), payments[..510]);
    assert_eq!(remote(&["payments", "--agent", "bob"]), [] as [Value; 0]);
    for report in ["budgets", "sales", "wallet", "alerts"] {
        assert_eq!(remote(&[report]), site.rows(&[report]), "{report}");
        let by_agent = http().get(format!("{url}/api/{report}")).bearer_auth(&agent).send().await.unwrap();
        assert_eq!(by_agent.status(), 401);
    }
    let table = site.run(&["payments"]);
    assert!(table.out.lines().count() == 101 && table.err.contains("--limit"), "{}", table.err);
}

#[tokio::test]
async fn wallet_gives_the_address_while_the_chain_is_down() {
    let site = Site::new().await;
    let wallet = site.rows(&["wallet"]).remove(0);
    assert!(site.read("bursar.yaml").contains(wallet["address"].as_str().unwrap()));
    assert!(wallet["balance"].is_null() && wallet["note"].is_string(), "{wallet}");
}
