//! A buyer's disputes and its vendors' refunds, with the real binary on both sides.

use serde_json::{Value, json};

use crate::controls::{assert_ends, remotely};
use crate::refunds::{PRICE, site_with_wallet};
use crate::site::{FUNDS, eventually, http};

#[tokio::test]
async fn a_refund_from_bursars_own_paywall_settles_its_dispute_and_is_credited_by_itself() {
    let (site, refund_wallet) = site_with_wallet().await;
    let _server = site.serve().await;
    site.buy(&site.token("adas-bot"), "text.wordfreq", "a").await;
    let settled = || site.rows(&["payments", "--state", "settled"]).pop();
    let payment = eventually("the payment is settled", async || settled()).await;
    let (receipt, sale) = (payment["receiptId"].as_str().unwrap(), site.rows(&["sales"])[0]["id"].to_string());
    let spent = || site.rows(&["budgets"])[0]["settled"].clone();

    let open = ["disputes", "open", receipt, "--note", "=wrong count"];
    assert_ends(remotely(&site, "vic", &open), 1, "approver");
    assert_ends(remotely(&site, "ada", &open), 0, "Disputed $0.0011");
    assert_ends(site.run(&open), 1, "ada has already disputed");
    let csv = site.ok(&["disputes", "--status", "disputed", "--csv"]);
    assert!(csv.contains(payment["transaction"].as_str().unwrap()) && csv.contains("'=wrong count"), "{csv}");
    let owed = &site.rows(&["undelivered", "--totals"])[0]["owed"];
    assert_eq!((site.rows(&["undelivered"]), owed), (vec![], &json!("0.0011")));
    assert_eq!(spent(), "0.0011");

    site.ok(&["sales", "refund", &sale, "--send"]);
    eventually("it has arrived", async || (site.balance(site.payer()).await == FUNDS).then_some(())).await;
    // An idle authority looks at the chain only now and then.
    site.buy(&site.token("adas-bot"), "text.wordfreq", "b").await;
    let deposit = eventually("it is credited", async || site.rows(&["deposits", "--kind", "refund"]).pop()).await;
    eventually("the second payment is settled", async || (spent() == "0.0011").then_some(())).await;
    assert_eq!([&deposit["from"], &deposit["matches"][0]["method"]], [&json!(refund_wallet), &json!("nonce")]);
    assert_eq!(site.rows(&["disputes"])[0]["status"], "refunded");
    assert_eq!(site.balance(site.payer()).await, FUNDS - PRICE);
    let transaction = deposit["transaction"].as_str().unwrap();
    assert!(site.ok(&["audit", "story", transaction]).contains("ada disputed the payment"));

    assert_ends(remotely(&site, "ada", &["deposits", "unmatch", transaction]), 0, "0.0011 USDC is unmatched");
    assert_eq!(spent(), "0.0022");
    let from = refund_wallet.to_string();
    let by_hand = ["deposits", "match", transaction, receipt, "--from", &from, "--note", "its refund wallet"];
    assert_ends(remotely(&site, "ada", &by_hand), 1, "their own agent");
    assert_ends(site.run(&by_hand[..4]), 2, "name that sender");
    assert_ends(site.run(&[&by_hand[..], &["--amount", "$0.001"]].concat()), 0, "0.001 USDC is credited");
    assert_ends(site.run(&["deposits", "top-up", transaction]), 0, "0.0001 USDC is a top-up");
    assert_ends(site.run(&["disputes", "close", receipt]), 0, "$0.0001 has not come back");
    assert_eq!(spent(), "0.0012");
    let csv = site.ok(&["deposits", "--transaction", transaction, "--csv"]);
    let lines = Vec::from_iter(csv.lines().map(|line| line.split(',').skip(1).take(2).collect::<Vec<_>>().join(" ")));
    assert_eq!(lines, ["kind amount", "refund 0.001", "top_up 0.0001"]);

    let export = http().get(site.url("admin", "/api/audit/export")).bearer_auth("vic-token").send().await.unwrap();
    site.write("export.jsonl", &export.text().await.unwrap());
    let rpc = site.url("devnet", "");
    let verify = ["audit", "verify", "export.jsonl", "--keys", "keys/receipt.jwks.json", "--rpc", &rpc, "--json"];
    let audit: Value = serde_json::from_str(&site.ok(&verify)).unwrap();
    assert_eq!([&audit["holds"], &audit["checked"]["refundsByHand"]], [&json!(true), &json!(1)]);
}
