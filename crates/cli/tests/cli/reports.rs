//! Reports, from the local database and from an admin listener.

use futures_util::{StreamExt, stream};
use reqwest::redirect::Policy;
use serde_json::{Value, json};

use crate::site::{Site, http, refusal};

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
    let denials = stream::iter(0..520).map(|_| site.buy(&agent, "report.size", "a")).buffer_unordered(16);
    assert!(denials.all(async |result| refusal(&result) == Some("POLICY_DENIED")).await);

    let remote = |args: &[&str]| site.rows(&[args, &["--url", &url, "--token", &admin]].concat());
    let payments = remote(&["payments", "--agent", "alice", "--code", "POLICY_DENIED", "--since", "2020-01-01"]);
    assert_eq!((payments.len(), &payments), (520, &site.rows(&["payments"])));
    assert_eq!(remote(&["payments", "--limit", "510"]), payments[..510]);
    assert_eq!(remote(&["payments", "--agent", "bob"]), [] as [Value; 0]);
    for report in ["budgets", "sales", "wallet", "alerts", "approvals", "freezes", "spending", "refusals", "revenue"] {
        assert_eq!(remote(&[report]), site.rows(&[report]), "{report}");
        let by_agent = http().get(format!("{url}/api/{report}")).bearer_auth(&agent).send().await.unwrap();
        assert_eq!(by_agent.status(), 401);
    }
    assert_eq!(remote(&["refusals"]), [json!({ "role": "authority", "code": "POLICY_DENIED", "count": 520 })]);
    let greedy = http().get(format!("{url}/api/payments?limit=1001")).bearer_auth(admin.trim()).send().await.unwrap();
    assert_eq!(greedy.status(), 400);

    let sign_in = reqwest::Client::builder().no_proxy().tls_certs_only([]).redirect(Policy::none()).build().unwrap();
    let sign_in = sign_in.post(format!("{url}/sign-in")).header("content-type", "application/x-www-form-urlencoded");
    let welcome = sign_in.body(format!("token={}", admin.trim())).send().await.unwrap();
    let cookie = welcome.headers()["set-cookie"].to_str().unwrap().split(';').next().unwrap();
    let open = async |path: &str| {
        let answer = http().get(format!("{url}/{path}")).header("cookie", cookie).send().await.unwrap();
        answer.error_for_status().unwrap().text().await.unwrap()
    };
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
