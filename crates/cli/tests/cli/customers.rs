//! Ranking and blocking payers from the command line, and what a blocked gateway tells its agent.

use std::time::Duration;

use bursar::config::{Deployment, Loaded};
use bursar::roles::Roles;
use bursar_money::Address;
use serde_json::{Value, json};

use crate::controls::{assert_ends, remotely, site};
use crate::site::{FUNDS, Site, eventually, refusal};

#[tokio::test(flavor = "multi_thread")]
async fn a_blocked_gateway_tells_its_agent_why_and_gets_its_hold_back() {
    let site = site().await;
    let roles = Roles::start(Deployment::of(&Loaded::read(&site.path("bursar.yaml")).unwrap()).unwrap()).await.unwrap();
    let (token, payer) = (site.token("alice"), site.payer());
    let address = payer.to_string();
    assert_eq!(refusal(&site.buy(&token, "text.wordfreq", "one").await), None);
    let paid = FUNDS - site.balance(payer).await;

    assert_ends(remotely(&site, "vic", &["customers", "block", &address]), 1, "needs an approver");
    let blocked = remotely(&site, "ada", &["customers", "block", &address, "--note", "resells"]);
    assert!(blocked.status == 0 && blocked.err.is_empty(), "{blocked:#?}");

    // A vendor that refuses still holds a good signature, so only the chain can say that nothing was paid.
    let result = site.buy(&token, "text.wordfreq", "two").await;
    let text = result["content"][0]["text"].as_str().unwrap();
    assert!(refusal(&result) == Some("OUTCOME_UNKNOWN") && text.contains("PAYER_BLOCKED"), "{result}");
    assert!(!text.contains("resells"));
    let [row] = &site.rows(&["customers"])[..] else { panic!("there is one customer") };
    assert_eq!([&row["payer"], &row["sales"], &row["blocked"]], [&json!(payer), &json!(1), &json!(true)]);

    assert_ends(remotely(&site, "ada", &["customers", "unblock", &address]), 0, "Unblocked");
    assert_eq!(refusal(&site.buy(&token, "text.wordfreq", "six").await), None);
    assert_ends(remotely(&site, "vic", &["customers", "blocks"]), 0, "resells");

    roles.devnet.as_ref().unwrap().advance(Duration::from_secs(120));
    eventually("the hold was released", async || site.rows(&["payments", "--state", "released"]).pop()).await;
    assert_eq!(site.balance(payer).await, FUNDS - 2 * paid);
    assert!(roles.stop().await);
}

#[tokio::test]
async fn a_seller_with_no_other_role_and_no_server_blocks_any_spelling_of_an_address() {
    let site = Site::with(&["--role", "seller"]).await;
    let payer = Address::repeat_byte(0xab);
    let (checksummed, lower) = (payer.to_string(), payer.to_string().to_lowercase());
    let swapped = checksummed.replacen('A', "a", 1);
    for (wrong, words) in [(&*swapped, "wrong checksum"), (&lower[..41], "40 hex digits"), (&lower[2..], "is 0x")] {
        assert_ends(site.run(&["customers", "block", wrong]), 2, words);
    }
    assert_ends(site.run(&["customers", "block", &lower, "--note", &"x".repeat(1001)]), 2, "at most 1000");
    assert_ends(site.run(&["customers", "unblock", &lower]), 1, "is not blocked");

    let padded = format!(" {lower}\n");
    assert_ends(site.run(&["customers", "block", &padded, "--as", "dana", "--note", "fraud"]), 0, "No sale on record");
    assert_ends(site.run(&["customers", "block", &checksummed]), 1, "blocked already, by dana");
    assert!(site.ok(&["customers"]).contains(&lower));
    let csv = site.ok(&["customers", "--csv"]);
    assert!(csv.starts_with("payer,currency,sales,paid,refunded,net,firstSale,lastSale,blocked\n"), "{csv}");
    assert!(csv.ends_with(",,0,0.00,0.00,0.00,,,true\n"), "{csv}");
    site.ok(&["customers", "unblock", &checksummed, "--as", "eli", "--note", "a mistake"]);
    assert_eq!(site.rows(&["customers"]), [] as [Value; 0]);
    site.ok(&["customers", "block", &lower, "--as", "eli"]);

    let history = site.rows(&["customers", "blocks", "--payer", &lower]);
    let told: Vec<_> = history.iter().map(|it| json!([it["by"], it["note"], it["liftedBy"], it["liftNote"]])).collect();
    let lifted = json!(["dana (local)", "fraud", "eli (local)", "a mistake"]);
    assert_eq!(told, [json!(["eli (local)", null, null, null]), lifted]);
}
