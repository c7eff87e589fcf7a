//! The payment key in a PKCS#11 device.

use std::fs;

use alloy_primitives::B256;
use bursar_host::Clock;
use bursar_receipt::{
    Action, Grant, ISSUER, Payment, Principal, ReceiptId, ReceiptKey, Request, SIGNER_AUDIENCE, VERSION,
};
use serde_json::{Value, json};

use super::fleet::{Fleet, PIN, PRICE, output};
use crate::site::{VENDOR, eventually, refusal};

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs SoftHSM, OpenSC and openssl"]
async fn nothing_is_paid_while_the_device_is_away_and_service_resumes_when_it_returns() {
    let fleet = Fleet::start().await;
    assert_eq!(refusal(&fleet.agent().buy("text.upper").await), None);

    let (tokens, away) = (fleet.state("signer").join("tokens"), fleet.state("signer").join("away"));
    fs::rename(&tokens, &away).unwrap();
    for _ in 0..2 {
        assert_eq!(refusal(&fleet.agent().buy("report.size").await), Some("UNAVAILABLE"));
    }
    assert!(!fleet.is_ready("signer").await);
    assert_eq!(fleet.balance(VENDOR).await, PRICE);

    fs::rename(&away, &tokens).unwrap();
    eventually("the gateway was ready again", async || fleet.is_ready("gateway").await.then_some(())).await;
    assert_eq!(refusal(&fleet.agent().buy("text.wordfreq").await), None);

    // A reload tries the new PIN though a session is open, and the old settings then log in again.
    fleet.write("signer/pin", "000000");
    fleet.logs("signer", "the device refuses the PIN").await;
    assert_eq!(refusal(&fleet.agent().buy("text.upper").await), None);
    fleet.write("signer/pin", PIN);
    fleet.logs("signer", "reloaded the configuration").await;
    assert_eq!(refusal(&fleet.agent().buy("text.upper").await), None);
    assert_eq!(fleet.balance(VENDOR).await, 4 * PRICE);
    assert!(!fleet.log("signer").contains(PIN));
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs SoftHSM, OpenSC and openssl"]
async fn a_retry_gets_the_same_signature_from_a_device_at_once_and_after_a_restart() {
    let mut fleet = Fleet::prepare().await;
    fleet.serve("signer").await;
    let (first, second) = (grant(&fleet, 1), grant(&fleet, 2));
    let together = futures_util::future::join_all([&first; 8].map(|grant| sign(&fleet, grant))).await;
    fleet.serve("signer").await;
    let later = sign(&fleet, &first).await;
    assert!(together.iter().all(|signature| *signature == later), "{together:?} {later}");
    assert_ne!(sign(&fleet, &second).await, later);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs SoftHSM, OpenSC and openssl"]
async fn a_device_signs_the_permit_and_the_transaction_of_wallet_allow() {
    let fleet = Fleet::start().await;
    let networks = format!("networks: {{ eip155:84532: {{ rpc: '{}' }} }}\n", fleet.rpc_url());
    fleet.write("signer/allow.yaml", &(fleet.read("signer/bursar.yaml") + &networks));

    let printed = output(fleet.bursar("signer").args(["-c", "allow.yaml", "wallet", "allow", "$20"]));

    assert!(printed.contains(&format!("may take 20.00 USDC from {}", fleet.payer)), "{printed}");
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs SoftHSM, OpenSC and openssl"]
async fn check_names_what_is_wrong_with_a_device() {
    let fleet = Fleet::prepare().await;
    fleet.generate_key("EC:prime256v1", "nist");
    (0..2).for_each(|_| fleet.generate_key("EC:secp256k1", "twins"));
    let yaml = fleet.read("signer/bursar.yaml");
    for (from, to, problem) in [
        ("token: bursar", "token: other", r#"0 tokens labelled "other""#),
        ("label: payer", "label: other", "0 private keys"),
        ("label: payer", "label: twins", "2 private keys"),
        ("label: payer", "label: nist", "not on the curve secp256k1"),
        ("pin: { file: pin }", "pin: '13572468'", "the device refuses the PIN"),
    ] {
        fleet.write("signer/bursar.yaml", &yaml.replace(from, to));
        let ran = fleet.bursar("signer").arg("check").output().unwrap();
        let said = String::from_utf8(ran.stderr).unwrap();
        assert!(ran.status.code() == Some(2) && said.contains(problem) && !said.contains("13572468"), "{to}: {said}");
    }
}

fn grant(fleet: &Fleet, serial: u8) -> String {
    let now = Clock::system().seconds();
    let (network, asset, payer) = (bursar_devnet::NETWORK, bursar_devnet::TOKEN, fleet.payer);
    let (scheme, valid_before) = ("exact".into(), now + 240);
    let action = Action {
        v: VERSION,
        principal: Principal { iss: "urn:bursar:local".into(), sub: "alice".into() },
        request: Request { url: "-".into(), method: "-".into(), name: "-".into(), params_digest: B256::ZERO },
        payment: Payment {
            asset_transfer_method: None,
            facilitator: None,
            spender: None,
            scheme,
            network,
            asset,
            payer,
            pay_to: VENDOR,
            amount: PRICE,
            valid_after: 0,
            valid_before,
        },
    };
    ReceiptKey::parse(&fleet.read("authority/receipt.jwk")).unwrap().sign_grant(&Grant {
        v: VERSION,
        receipt_id: ReceiptId::new(now * 1000, [serial; _]),
        canonical_digest: action.digest(),
        action,
        ceiling_units: PRICE,
        attribution: Default::default(),
        issuer: ISSUER.into(),
        audience: SIGNER_AUDIENCE.into(),
        issued_at: now,
        expires_at: valid_before,
    })
}

async fn sign(fleet: &Fleet, grant: &str) -> String {
    let request = fleet.client(Some("gateway")).post(fleet.url("signer", "/v1/sign")).json(&json!({ "grant": grant }));
    let answer: Value = request.send().await.unwrap().json().await.unwrap();
    answer["ok"].as_str().unwrap_or_else(|| panic!("{answer}")).into()
}
