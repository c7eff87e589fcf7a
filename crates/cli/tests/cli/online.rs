//! What `check --online` finds on the chain and on this machine.

use alloy_primitives::{B256, hex, keccak256};
use axum::routing::post;
use axum::{Json, Router};
use bursar_store::{Schema, Store};
use serde_json::{Value, json};
use tokio::net::TcpListener;

use crate::site::{Ran, Site, VENDOR, http};

/// Runs the check through a provider that passes calls to the site's devnet, except for those that contain `part`. It
/// answers them with the members of `answer`.
async fn check_with(site: &Site, part: &str, answer: Value) -> Ran {
    let (devnet, part) = (site.url("devnet", ""), part.to_owned());
    let relay = async move |Json(request): Json<Value>| {
        let mut responses = Vec::new();
        for call in request.as_array().cloned().unwrap_or_else(|| vec![request.clone()]) {
            let mut response = answer.clone();
            if !call.to_string().contains(&part) {
                response = http().post(&devnet).json(&call).send().await.unwrap().json().await.unwrap();
            }
            response["id"] = call["id"].clone();
            responses.push(response);
        }
        Json(if request.is_array() { responses.into() } else { responses.remove(0) })
    };
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let rpc = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, Router::new().route("/", post(relay))).into_future());
    site.write("relayed.yaml", &site.read("bursar.yaml").replace(&site.url("devnet", ""), &rpc));
    site.run(&["check", "--online", "-c", "relayed.yaml"])
}

fn selector(function: &str) -> String {
    hex::encode_prefixed(&keccak256(function)[..4])
}

#[tokio::test(flavor = "multi_thread")]
async fn it_names_a_paused_token_a_blacklisted_party_code_at_the_payer_and_a_provider_without_receipts() {
    let site = Site::new().await;
    let _server = site.serve().await;
    let yes = json!({ "result": B256::with_last_byte(1) });
    let blacklisting =
        |address: bursar_money::Address| selector("isBlacklisted(address)") + &hex::encode(address.into_word());
    let delegation = json!({ "result": format!("0xef0100{}", "22".repeat(20)) });
    let refusal = json!({ "error": { "code": -32602, "message": "Archive requests require a token" } });
    let cases: [(String, &Value, &[&str]); 5] = [
        (selector("paused()"), &yes, &["networks.eip155:84532: eip155:84532/USDC is paused"]),
        (blacklisting(site.payer()), &yes, &["signer.key: eip155:84532/USDC has blacklisted the wallet"]),
        (
            blacklisting(VENDOR),
            &yes,
            &["paywall.accepts[0].payTo: eip155:84532/USDC has blacklisted", "authority.policy"],
        ),
        ("eth_getCode".into(), &delegation, &["delegates to the contract 0x2222"]),
        ("eth_getTransactionReceipt".into(), &refusal, &["use one that serves `eth_getTransactionReceipt`"]),
    ];
    for (part, answer, faults) in cases {
        let check = check_with(&site, &part, answer.clone()).await;
        let found = check.err.lines().filter(|line| line.starts_with("relayed.yaml:")).count();
        assert!(check.status == 1 && found == faults.len(), "{part}: {check:#?}");
        assert!(faults.iter().all(|fault| check.err.contains(fault)), "{part}: {check:#?}");
    }

    // The devnet's token reverts. Other tokens that cannot be paused do one of these.
    for answer in
        [json!({ "result": "0x" }), json!({ "error": { "code": -32000, "message": "invalid opcode: INVALID" } })]
    {
        let check = check_with(&site, &selector("paused()"), answer).await;
        assert_eq!((check.status, &*check.err), (0, ""));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn it_tries_the_webhooks_and_the_paywalls_issuer() {
    let site = Site::new().await;
    let nowhere = site.url("tools", "/secret-path");
    let more = format!(
        "\npaywall:
  notifications: {{webhooks: [{{name: team, url: '{nowhere}', secret: sixteen-bytes-or-more}}]}}
  policies:
    mcpAuthentication: {{mode: strict, issuer: 'urn:x', audiences: [x], jwks: {{url: '{}'}}}}\n",
        site.url("tools", "/jwks")
    );
    site.edit("bursar.yaml", "\npaywall:\n", &more);

    let check = site.run(&["check", "--online"]);

    for key in ["paywall.notifications.webhooks[0].url", "paywall.policies.mcpAuthentication"] {
        assert!(
            check.status == 1 && check.err.contains(key) && !check.err.contains("secret-path"),
            "{key}: {check:#?}"
        );
    }
}

#[tokio::test]
async fn a_taken_port_and_a_database_of_the_last_release_are_notes_and_it_upgrades_nothing() {
    let site = Site::new().await;
    let old = bursar_store::Location::sqlite(site.path("old"));
    let schema = Schema { migrations: &bursar_signer::SCHEMA.migrations[..1], ..bursar_signer::SCHEMA };
    Store::migrate(&old, &schema).await.unwrap();
    let yaml =
        site.read("bursar.yaml").replace("dataDir: data", "dataDir: old").replace("\ndatabase:", "\n# database:");
    site.write("bursar.yaml", &yaml);
    let _taken = TcpListener::bind(("127.0.0.1", site.port("admin"))).await.unwrap();

    let check = site.run(&["check", "--online"]);

    let notes: Vec<_> = check.err.lines().filter(|line| line.starts_with("note: bursar.yaml:")).collect();
    let [signer, admin] = notes[..] else { panic!("{check:#?}") };
    assert!(signer.contains("signer: its database is from an earlier release") && admin.contains("admin.port"));
    Store::open_read_only(&old, &schema).await.unwrap();
}
