//! Approving, freezing and explaining from the command line, locally and through an admin listener.

use bursar_testkit::wallet::Wallet;
use serde_json::{Value, json};

use crate::site::{FUNDS, Ran, Site, VENDOR, eventually, http, refusal};

/// Reports cost $0.02 and need approval. `ada` owns the agent `adas-bot`, and `vic` is a viewer.
pub async fn site() -> Site {
    let site = Site::new().await;
    site.edit("policy.yaml", "    ceiling:", "    approvalAbove: $0.01\n    ceiling:");
    site.edit("bursar.yaml", "# approvalWait: 45s", "approvalWait: 0s");
    let users = "  users:\n    - { name: ada, role: approver, token: ada-token, agents: [adas-bot] }\n    \
                 - { name: vic, role: viewer, token: vic-token }\n";
    site.edit("bursar.yaml", "  users:\n", users);
    site
}

pub fn remotely(site: &Site, user: &str, args: &[&str]) -> Ran {
    site.run(&[args, &["--url", &site.url("admin", ""), "--token", &format!("{user}-token")]].concat())
}

#[track_caller]
pub fn assert_ends(ran: Ran, status: i32, words: &str) {
    assert!(ran.status == status && (ran.out.contains(words) || ran.err.contains(words)), "{words}: {ran:#?}");
}

/// Has the agent ask for a report, and gives the id of the request that then waits.
pub async fn ask(site: &Site, token: &str, text: &str) -> String {
    assert_eq!(refusal(&site.buy(token, "report.size", text).await), Some("APPROVAL_REQUIRED"));
    site.rows(&["approvals"])[0]["id"].as_str().unwrap().to_owned()
}

/// Gives the site a payer whose key the test holds too. It must not be serving yet.
pub fn share_wallet(site: &Site) -> Wallet {
    let wallet = Wallet::random();
    site.edit("bursar.yaml", &site.payer().to_string(), &wallet.address().to_string());
    site.write("keys/payer.key", &wallet.key_hex());
    wallet
}

/// Pays with the wallet's key behind the authority's back, and gives the transaction's hash.
pub async fn withdraw(site: &Site, wallet: &Wallet, units: &str) -> String {
    let terms = json!({
        "scheme": "exact", "network": bursar_devnet::NETWORK, "asset": bursar_devnet::TOKEN, "payTo": VENDOR,
        "amount": units, "maxTimeoutSeconds": 300, "extra": { "name": "USDC", "version": "2" },
    });
    let request = json!({ "x402Version": 2, "paymentPayload": wallet.pay(&terms), "paymentRequirements": terms });
    let answer = http().post(site.url("facilitator", "/settle")).json(&request).send().await.unwrap();
    answer.json::<Value>().await.unwrap()["transaction"].as_str().unwrap().to_owned()
}

#[tokio::test]
async fn an_approval_from_someone_else_pays_for_that_call_once() {
    let site = site().await;
    let (_server, bot) = (site.serve().await, site.token("adas-bot"));
    let id = ask(&site, &bot, "first \u{202e}draft\u{e0041}").await;
    let table = site.ok(&["approvals"]);
    assert!(table.contains("0.02 USDC") && table.contains(r"draft\u{e0041}") && !table.contains('\u{202e}'), "{table}");

    let approve = ["approvals", "approve", &id];
    assert_ends(remotely(&site, "vic", &approve), 1, "needs an approver");
    assert_ends(remotely(&site, "ada", &approve), 1, "own");
    assert_ends(remotely(&site, "nobody", &approve), 1, "admin.users");
    for name in ["ada", "adas-bot"] {
        assert_ends(site.run(&[&approve[..], &["--as", name]].concat()), 1, "own");
    }
    assert_eq!((ask(&site, &bot, "first \u{202e}draft\u{e0041}").await, site.balance(VENDOR).await), (id.clone(), 0));

    assert_ends(site.run(&[&approve[..], &["--as", "lee", "--note", "fine"]].concat()), 0, "Approved adas-bot's call");
    assert_eq!(refusal(&site.buy(&bot, "report.size", "first \u{202e}draft\u{e0041}").await), None);
    let again = ask(&site, &bot, "first \u{202e}draft\u{e0041}").await;
    assert_eq!(site.balance(VENDOR).await, 20_000);
    assert_eq!(remotely(&site, "ada", &["approvals", "deny", &id]).status, 1, "it has been used");
    assert_eq!(remotely(&site, "ada", &["approvals", "deny", "appr_none"]).status, 1);

    assert_ends(remotely(&site, "ada", &["approvals", "deny", &again, "--json"]), 0, r#""state":"denied""#);
    assert!(refusal(&site.buy(&bot, "report.size", "first \u{202e}draft\u{e0041}").await).is_some());
    let used = &site.rows(&["approvals", "--state", "used"])[0];
    assert_eq!((&used["decidedBy"], &used["note"]), (&"lee (local)".into(), &"fine".into()));
    assert_eq!(site.balance(VENDOR).await, 20_000);
}

#[tokio::test]
async fn a_misspelt_name_is_refused_and_a_freeze_needs_no_readable_policy() {
    let site = site().await;
    let _server = site.serve().await;
    assert_eq!(refusal(&site.buy(&site.token("alice"), "text.wordfreq", "a").await), None);

    for command in ["freeze", "revoke"] {
        assert_ends(site.run(&[command, "--agent", "Alice"]), 1, "Did you mean “alice”?");
        assert_ends(site.run(&[command, "--agent", "Alice", "--exact", "--csv"]), 0, "does not stop “alice”");
    }
    std::fs::write(site.path("policy.yaml"), "{").unwrap();
    assert_ends(site.run(&["freeze", "--agent", "alice"]), 0, "Froze agent alice");
    assert_eq!(site.rows(&["freezes"]).len(), 2);
}

#[tokio::test]
async fn a_freeze_stops_what_it_names_until_it_is_lifted() {
    let site = site().await;
    // It needs no server, and holds for one that starts later.
    assert_ends(site.run(&["freeze", "--agent", "alice", "--reason", "looping"]), 0, "Check its spelling");
    let (_server, alice, bob) = (site.serve().await, site.token("alice"), site.token("bob"));
    let frozen = async || {
        let is_frozen = async |token| refusal(&site.buy(token, "text.wordfreq", "a").await) == Some("FROZEN");
        [is_frozen(&alice).await, is_frozen(&bob).await]
    };
    assert_eq!(frozen().await, [true, false]);

    for scope in [&["--vendor", "vendor"][..], &["--all"]] {
        let ran = remotely(&site, "ada", &[&["freeze"], scope].concat());
        assert!(ran.out.starts_with("Froze") && ran.err.is_empty(), "{ran:#?}");
        assert_eq!(frozen().await, [true, true]);
        let sheet = site.ok(&["freezes", "--csv"]);
        assert_eq!(csv::Reader::from_reader(sheet.as_bytes()).records().flatten().count(), 2, "{sheet}");
        assert_ends(remotely(&site, "vic", &[&["unfreeze"], scope].concat()), 1, "needs an approver");
        assert_ends(site.run(&[&["unfreeze"], scope].concat()), 0, "Other freezes are still in force");
    }
    assert_eq!(site.balance(VENDOR).await, 1100);

    assert_ends(site.run(&["freeze"]), 2, "--all");
    assert_eq!(site.run(&["freeze", "--agent", ""]).status, 2);
    assert_eq!(site.run(&["unfreeze", "--agent", "bob"]).status, 1);
    assert_ends(remotely(&site, "ada", &["unfreeze", "--agent", "alice"]), 0, "Lifted the freeze on agent alice");
    assert_eq!((frozen().await, site.balance(VENDOR).await), ([false, false], 3300));
}

#[tokio::test]
async fn a_statement_adds_up_to_the_chain_and_shows_a_withdrawals_explanation() {
    let site = site().await;
    let wallet = share_wallet(&site);
    let _server = site.serve().await;
    for agent in ["alice", "alice", "=bob"] {
        site.buy(&site.token(agent), "text.wordfreq", "a").await;
    }
    let hash = withdraw(&site, &wallet, "2500000").await;
    let statement = eventually("the chain was read", async || {
        let statement = site.rows(&["statement"]).pop()?;
        (statement["settled"] == "0.0033" && statement["otherOut"] == "2.50").then_some(statement)
    })
    .await;
    assert_eq!((&statement["closing"], &statement["addsUp"]), (&"997.4967".into(), &Value::Bool(true)));
    assert_eq!(site.balance(site.payer()).await, FUNDS - 2_503_300);
    assert_ends(site.run(&["statement"]), 0, "2.50 of the other money out is unexplained");

    assert_ends(
        remotely(&site, "ada", &["alerts", "explain", &hash, "--note", "=treasury"]),
        0,
        "Explained the 2.50 USDC",
    );

    let month = statement["month"].as_str().unwrap();
    let table = site.ok(&["statement", "--month", month, "--by", "agent-daily"]);
    assert!(table.contains("#alice") && table.contains("=treasury") && !table.contains("unexplained"), "{table}");
    let sheet = remotely(&site, "vic", &["statement", "--csv"]).out;
    for cells in [",closing,,,997.4967,", ",line,alice,2,0.0022,", ",line,'=bob,1,0.0011,", ",'=treasury,"] {
        assert!(sheet.contains(cells), "{cells}: {sheet}");
    }
    for report in ["statement", "alerts", "payments", "spending", "sales", "revenue", "budgets"] {
        for format in [&[][..], &["--csv"]] {
            let args = [&[report], format].concat();
            assert_eq!(remotely(&site, "vic", &args).out, site.ok(&args), "{args:?}");
        }
    }
    assert_ends(site.run(&["statement", "--by", "agnet"]), 2, "agent, vendor, agent-daily");
    assert_ends(remotely(&site, "vic", &["statement", "--month", "March"]), 2, "YYYY-MM");
}

#[tokio::test]
async fn a_limited_approver_is_kept_to_their_limits_locally_and_through_a_listener() {
    let site = site().await;
    let lena = "  users:\n    - { name: lena, role: approver, token: lena-token, limits: { teams: [search] } }\n";
    site.edit("bursar.yaml", "  users:\n", lena);
    let _server = site.serve().await;
    let theirs = ask(&site, &site.token("stranger"), "a").await;
    for command in [&["approvals", "approve", &theirs][..], &["freeze", "--all"]] {
        assert_ends(remotely(&site, "lena", command), 1, "only");
        assert_ends(site.run(&[command, &["--as", "lena"]].concat()), 1, "requests from search");
    }
    for command in [&["recover"][..], &["wallet", "replace-key", "--yes", "--now"]] {
        assert_ends(site.run(&[command, &["--as", "lena"]].concat()), 1, "needs an approver with no limits");
    }
    assert!(!site.path("keys/payer.key.next").exists() && site.rows(&["wallet", "key-changes"]).is_empty());
    let token = site.ok(&["token", "--sub", "scout", "--claim", "team=search"]);
    let own = ask(&site, token.trim(), "a\u{200e}b").await;
    assert!(site.ok(&["approvals", "--json"]).contains(r"a\u200eb") && site.ok(&["approvals"]).contains(r"a\u{200e}b"));
    assert_ends(remotely(&site, "lena", &["approvals", "approve", &own]), 0, "Approved");
    assert_eq!(refusal(&site.buy(token.trim(), "report.size", "a\u{200e}b").await), None);
    assert_eq!((site.balance(VENDOR).await, site.rows(&["approvals"]).len()), (20_000, 1));
}
