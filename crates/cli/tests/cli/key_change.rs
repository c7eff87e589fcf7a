//! `bursar wallet replace-key`.

mod deployed;
mod tokens;

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;
use std::sync::Arc;

use alloy_primitives::U256;
use axum::response::IntoResponse;
use bursar_chain::RpcCall;
use bursar_money::Address;
use bursar_testkit::backup::{back_up, restore};
use bursar_testkit::wallet::Wallet;
use bursar_testkit::webhook::Receiver;
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::allow::allowance;
use crate::controls::{assert_ends, share_wallet, withdraw};
use crate::paid_api::{self, offer, payment_in, payment_required};
use crate::restore::store;
use crate::site::{BURSAR, FUNDS, Server, Site, VENDOR, eventually, http, refusal};

const REPLACE: [&str; 3] = ["wallet", "replace-key", "--yes"];
const AT_ONCE: [&str; 4] = ["wallet", "replace-key", "--yes", "--now"];
const RESUME: [&str; 3] = ["wallet", "replace-key", "--resume"];
const RESUME_AT_ONCE: [&str; 4] = ["wallet", "replace-key", "--resume", "--now"];

/// A vendor named `slow` that delivers at once, and keeps each payment for the test to settle.
async fn add_slow_vendor(site: &Site) -> Arc<Mutex<Vec<Value>>> {
    let kept = Arc::<Mutex<Vec<Value>>>::default();
    let payments = kept.clone();
    let url = paid_api::serve(move |request| {
        let payment = payment_in(request.headers());
        let answer = if payment.is_some() { "goods".into_response() } else { payment_required(&[slow_offer()]) };
        payments.lock().extend(payment);
        std::future::ready(answer)
    });
    site.edit(
        "bursar.yaml",
        "  targets:\n",
        &format!("  targets:\n    - {{ name: slow, http: {{ url: '{}' }} }}\n", url.await),
    );
    site.edit("policy.yaml", "may be paid\n", &format!("may be paid\n  slow: ['{VENDOR}']\n"));
    kept
}

fn slow_offer() -> Value {
    let mut offer = offer(VENDOR);
    offer["maxTimeoutSeconds"] = 300.into();
    offer
}

async fn buy_slowly(site: &Site) {
    let answer = http().get(site.url("gateway", "/http/slow/report")).bearer_auth(site.token("alice")).send().await;
    assert_eq!(answer.unwrap().text().await.unwrap(), "goods");
}

async fn settle(site: &Site, payment: Value) -> bool {
    let order = json!({ "x402Version": 2, "paymentPayload": payment, "paymentRequirements": slow_offer() });
    let answer = http().post(site.url("facilitator", "/settle")).json(&order).send().await.unwrap();
    answer.json::<Value>().await.unwrap()["success"] == true
}

/// Has the devnet give the payer tokens and no ether, by funding another account that then pays it.
async fn without_ether(site: &Site) -> (Server, Wallet) {
    let (funder, payer) = (share_wallet(site), Wallet::random());
    site.write("keys/payer.key", &payer.key_hex());
    settle_for(site, payer.address());
    let server = site.serve().await;
    pay(site, &funder, payer.address(), FUNDS).await;
    (server, payer)
}

/// Lets the facilitator settle payments to `payee` too.
fn settle_for(site: &Site, payee: Address) {
    site.edit("bursar.yaml", "]\n\n# Operators", &format!(", '{payee}']\n\n# Operators"));
}

async fn pay(site: &Site, from: &Wallet, to: Address, units: u128) {
    let mut terms = offer(to);
    terms["amount"] = units.to_string().into();
    let order = json!({ "x402Version": 2, "paymentPayload": from.pay(&terms), "paymentRequirements": terms });
    let answer = http().post(site.url("facilitator", "/settle")).json(&order).send().await.unwrap();
    let answer: Value = answer.json().await.unwrap();
    assert_eq!(answer["success"], true, "{answer}");
}

/// Restarts the server, whose reconciler then looks at its wallets without waiting for a purchase.
async fn restart(site: &Site, mut server: Server) -> Server {
    server.signal("TERM");
    server.exit().await;
    site.serve().await
}

/// Exports the evidence once it shows so many moves, and checks it against the chain.
async fn audit(site: &Site, moves: usize) -> i32 {
    let has_moves = |export: &String| export.matches(r#""kind":"move""#).count() == moves;
    let export = eventually("the moves were booked", async || Some(site.ok(&["audit", "export"])).filter(has_moves));
    site.write("evidence.jsonl", &export.await);
    let rpc = site.url("devnet", "");
    site.run(&["audit", "verify", "evidence.jsonl", "--keys", "keys/receipt.jwks.json", "--rpc", &rpc]).status
}

#[tokio::test(flavor = "multi_thread")]
async fn the_key_is_replaced_under_traffic_with_no_call_lost_no_payment_bounced_and_no_alarm() {
    let (site, receiver) = (Site::new().await, Receiver::start().await);
    let notifications =
        format!("authority:\n  notifications: {{ lowWallet: $900, webhooks: [{}] }}\n", receiver.yaml(""));
    site.edit("bursar.yaml", "\nauthority:\n", &format!("\n{notifications}"));
    let (kept, old, alice) = (add_slow_vendor(&site).await, share_wallet(&site), site.token("alice"));
    let _server = site.serve().await;
    site.ok(&["wallet", "allow", "$7"]);
    buy_slowly(&site).await;

    let mut command = Command::new(BURSAR);
    command.current_dir(site.path("")).args(REPLACE).stdout(fs::File::create(site.path("said")).unwrap());
    let mut running = Server::spawn(command, site.path("errors"));
    let mut bought = 0;
    while !site.read("said").contains("Signed payments can still take") {
        assert!(running.is_running(), "{}", site.read("said"));
        let result = site.buy(&alice, "text.wordfreq", &bought.to_string()).await;
        assert_eq!(refusal(&result), None, "{result}");
        bought += 1;
    }
    assert_eq!(site.balance(old.address()).await, 10_000);
    assert_ends(site.run(&REPLACE), 1, "running already");

    // It is killed while it waits, and the vendor is paid all the same.
    drop(running);
    let payment = kept.lock().remove(0);
    assert!(settle(&site, payment).await);
    assert_ends(site.run(&REPLACE), 0, "No other key is made");

    let (new, spent) = (site.payer(), bought * 1100 + 10_000);
    assert_eq!(
        [site.balance(old.address()).await, site.balance(new).await, site.balance(VENDOR).await],
        [0, FUNDS - spent, spent]
    );
    assert_eq!((allowance(&site, old.address()).await, allowance(&site, new).await), (0, 7_000_000));
    assert_eq!(site.read("keys/payer.key.previous"), old.key_hex());
    let change = &site.rows(&["wallet", "key-changes"])[0];
    assert_eq!((&change["state"], &change["to"], site.rows(&["wallet"]).len()), (&json!("finished"), &json!(new), 1));

    eventually("nothing is held", async || site.rows(&["payments", "--state", "held"]).is_empty().then_some(())).await;
    assert_eq!(audit(&site, 2).await, 0);
    let budget = site.rows(&["budgets"]).into_iter().find(|row| row["budget"] == "everyone-monthly").unwrap();
    assert_eq!(
        format!("{:0<8}", budget["settled"].as_str().unwrap()),
        format!("{}.{:06}", spent / 1_000_000, spent % 1_000_000)
    );
    assert_eq!([site.rows(&["alerts"]), site.rows(&["troubles"]), receiver.take()].concat(), Vec::<Value>::new());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_leaked_key_is_swept_at_once_by_the_relayer_and_the_days_cap_carries_over() {
    let site = Site::new().await;
    site.edit("bursar.yaml", "maxPerDay: $50", "maxPerDay: $0.04");
    let kept = add_slow_vendor(&site).await;
    let ((server, old), alice) = (without_ether(&site).await, site.token("alice"));
    buy_slowly(&site).await;

    assert_ends(site.run(&AT_ONCE), 0, "with gas from the relayer");

    let (new, payment) = (site.payer(), kept.lock().remove(0));
    assert_eq!([site.balance(old.address()).await, site.balance(new).await], [0, FUNDS]);
    assert!(!settle(&site, payment).await);
    let ether: U256 = site.chain().ask(RpcCall::new("eth_getBalance", json!([old.address(), "latest"]))).await.unwrap();
    assert_eq!(ether, U256::ZERO);
    let _server = restart(&site, server).await;
    site.wait_until_ready("paywall").await;
    assert_eq!(refusal(&site.buy(&alice, "report.size", "first").await), None);
    assert_eq!(refusal(&site.buy(&alice, "report.size", "second").await), Some("SIGNER_LIMIT"));
    assert_eq!([site.balance(new).await, site.balance(VENDOR).await], [FUNDS - 20_000, 20_000]);
    assert_eq!((audit(&site, 1).await, site.rows(&["alerts"]).len()), (0, 0));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_key_of_ones_own_is_taken_up_and_a_theft_from_either_wallet_still_alarms() {
    let site = Site::new().await;
    let (old, new) = (share_wallet(&site), Wallet::random());
    site.edit("bursar.yaml", "\nauthority:\n", "\nauthority:\n  evidence: { checkpointEvery: 1s }\n");
    let _server = site.serve().await;
    site.write("keys/payer.key.next", &new.key_hex());
    site.ok(&["wallet", "replace-key", "--prepare", "--yes"]);
    assert_eq!([site.balance(old.address()).await, site.balance(new.address()).await], [FUNDS / 2; 2]);
    assert_eq!(site.payer(), old.address());
    let open = site.console().await;
    assert!(open("").await.contains("key is not finished") && open("wallet").await.contains("Not finished"));

    let thefts = [withdraw(&site, &old, "1").await, withdraw(&site, &new, "2").await];
    site.ok(&RESUME_AT_ONCE);

    assert_eq!([site.balance(old.address()).await, site.balance(new.address()).await], [0, FUNDS - 3]);
    let alerts =
        eventually("both were seen", async || Some(site.rows(&["alerts"])).filter(|rows| rows.len() > 1)).await;
    assert!(alerts.len() == 2 && thefts.iter().all(|hash| alerts.iter().any(|row| row["transaction"] == *hash)));
    assert_eq!(audit(&site, 2).await, 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_ledger_that_is_restored_to_before_the_change_takes_no_move_for_a_theft() {
    let (site, schema) = (Site::new().await, &bursar_authority::SCHEMA);
    let (mut server, alice) = (site.serve().await, site.token("alice"));
    assert_eq!(refusal(&site.buy(&alice, "report.size", "first").await), None);
    eventually("it settled", async || site.rows(&["payments", "--state", "settled"]).pop()).await;
    back_up(&store(&site, schema).await, schema).await;
    site.ok(&AT_ONCE);
    server.signal("TERM");
    server.exit().await;
    restore(&store(&site, schema).await, schema).await;

    let _server = site.serve().await;

    site.wait_until_ready("paywall").await;
    assert_eq!(refusal(&site.buy(&alice, "report.size", "second").await), None);
    assert_eq!((audit(&site, 1).await, site.rows(&["alerts"]).len()), (0, 0));
    assert_eq!(site.balance(site.payer()).await, FUNDS - 40_000);
}

#[tokio::test(flavor = "multi_thread")]
async fn no_key_is_made_beside_a_link() {
    let site = Site::with(&["--role", "buyer"]).await;
    fs::rename(site.path("keys/payer.key"), site.path("real.key")).unwrap();
    std::os::unix::fs::symlink(site.path("real.key"), site.path("keys/payer.key")).unwrap();
    assert_ends(site.run(&AT_ONCE), 2, "is a link or is mounted by itself");
    assert!(!site.path("keys/payer.key.next").exists());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_keystore_is_replaced_by_a_keystore_and_no_key_is_ever_lost() {
    let site = Site::with(&["--role", "buyer"]).await;
    let first = include_str!("../../../signer/tests/signer/fixtures/ethers-16384.keystore.json");
    let first_wallet: Address = "0x17c5185167401eD00cF5F5b2fc97D9BBfDb7D025".parse().unwrap();
    site.edit("bursar.yaml", &site.payer().to_string(), &first_wallet.to_string());
    site.write("keys/payer.json", first);
    fs::set_permissions(site.path("keys/payer.json"), fs::Permissions::from_mode(0o640)).unwrap();
    let keystore = "key: { keystore: { file: keys/payer.json, password: correct horse } }";
    site.edit("bursar.yaml", "key: { file: keys/payer.key }", keystore);
    let _server = site.serve().await;
    assert_ends(site.run(&REPLACE), 2, "quicker to guess");
    assert_ends(site.run(&["wallet", "replace-key", "--light-kdf"]), 2, "nothing was changed: add --yes");
    assert_ends(site.run(&RESUME), 2, "no change of key to resume");
    assert!(!site.path("keys/payer.json.next").exists());

    let said = site.ok(&AT_ONCE);
    assert!(
        said.contains("quicker to guess") && said.contains(&format!("gas from the wallet {first_wallet}")),
        "{said}"
    );
    let (second, second_wallet) = (site.read("keys/payer.json"), site.payer());
    assert!(second.contains("ciphertext"), "{second}");
    assert_eq!(fs::metadata(site.path("keys/payer.json")).unwrap().permissions().mode() & 0o777, 0o640);
    assert_eq!([site.balance(first_wallet).await, site.balance(second_wallet).await], [0, FUNDS]);

    // The second wallet has no ether, there is no relayer, and the first one's key is away.
    fs::rename(site.path("keys/payer.json.previous"), site.path("away")).unwrap();
    assert_ends(site.run(&REPLACE), 1, "needs ether for gas");
    let third = site.read("keys/payer.json.next");
    assert_eq!((site.payer(), site.balance(second_wallet).await), (second_wallet, FUNDS));
    assert_ends(site.run(&RESUME_AT_ONCE), 1, "needs ether for gas");
    let files = ["away", "keys/payer.json.previous", "keys/payer.json"];
    assert_eq!(files.map(|file| site.read(file)), [first, &second, &third]);
    assert_eq!(site.rows(&["wallet", "key-changes"])[0]["state"], "retired");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_key_that_is_in_no_file_is_replaced_by_naming_both_and_late_money_is_moved_too() {
    let site = Site::new().await;
    let (old, new) = (share_wallet(&site), Wallet::random());
    let old_key = format!("key: '{}'", old.key_hex());
    site.edit("bursar.yaml", "key: { file: keys/payer.key }", &old_key);
    settle_for(&site, old.address());
    let server = site.serve().await;
    assert_ends(site.run(&REPLACE), 2, "`previousKey`");

    // A new key alone would strand the purchases that are under way.
    let original = site.read("bursar.yaml");
    site.edit("bursar.yaml", &old.key_hex(), &new.key_hex());
    eventually("it was rejected", async || server.log().contains("only a restart changes signer.key").then_some(()))
        .await;
    let both = format!("key: '{}'\n  previousKey: '{}'", new.key_hex(), old.key_hex());
    site.write("next.yaml", &original.replace(&old_key, &both));
    site.ok(&["wallet", "replace-key", "--prepare", "-c", "next.yaml"]);
    assert_eq!(site.balance(new.address()).await, FUNDS / 2);
    site.write("bursar.yaml", &site.read("next.yaml"));
    eventually("it was reloaded", async || server.log().contains("reloaded the configuration").then_some(())).await;
    // Were it the new key that had leaked, no run may pass for its replacement, or move more money to it.
    assert_ends(site.run(&AT_ONCE), 2, &format!("{} is still in use", new.address()));
    assert_eq!(site.balance(new.address()).await, FUNDS / 2);
    site.ok(&RESUME_AT_ONCE);
    assert_eq!([site.balance(old.address()).await, site.balance(new.address()).await], [0, FUNDS]);
    assert_ends(site.run(&AT_ONCE), 2, "Make the new key there");

    pay(&site, &new, old.address(), 500).await;
    assert_eq!(site.rows(&["wallet"]).len(), 2);
    site.ok(&RESUME);
    assert_eq!([site.balance(old.address()).await, site.balance(new.address()).await], [0, FUNDS]);
}
