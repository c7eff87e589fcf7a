//! The `signer:` section, and key files.

use bursar_config::ExposeSecret;
use bursar_signer::generate_key;
use serde_json::json;

use crate::Bench;

#[tokio::test]
async fn a_generated_key_file_loads_as_the_wallet_it_was_announced_as() {
    let bench = Bench::new().await;
    let ((text, address), file) = (generate_key(&bench.host.entropy), bench.database.data_dir().join("payer.key"));
    std::fs::write(&file, text.expose_secret()).unwrap();
    assert_eq!(bench.settings(json!({"key": {"file": file}})).payer(), address);
    assert_ne!(generate_key(&bench.host.entropy).1, address);
}

#[tokio::test]
async fn the_key_one_has_its_well_known_address_with_or_without_a_prefix() {
    let bench = Bench::new().await;
    for key in [format!("{:064x}", 1), format!(" 0x{:064x}\r\n", 1)] {
        let payer = bench.settings(json!({"key": key})).payer();
        assert_eq!(payer.to_string(), "0x7E5F4552091A69125d5DfCb7b8C2659029395Bdf");
    }
}

#[tokio::test]
async fn each_mistake_is_reported_under_its_key_and_never_repeats_the_payment_key() {
    let bench = Bench::new().await;
    let two_currencies = ["eip155:1/USDC", "eip155:1/EURC"];
    let device = json!({"module": "./absent.so", "token": "bursar", "label": "payer", "pin": "c0ffee"});
    for (changes, problem) in [
        (json!({"key": "c0ffee"}), "key: a payment key is 32 bytes"),
        (json!({"key": format!("{}c0ffee00", "f".repeat(56))}), "key: these 32 bytes are not a secp256k1 key"),
        (json!({"key": {"file": "absent.key"}}), "key: cannot read"),
        (json!({"key": {"file": "tests/signer/fixtures/ethers.keystore.json"}}), "name an encrypted key as {keystore:"),
        (json!({"key": {"file": "a", "keystore": {"file": "b", "password": "c0ffee"}}}), "give exactly one of"),
        (json!({"key": {"pkcs11": device}}), "key: cannot load the PKCS#11 module"),
        (json!({"port": 1, "callers": [{"name": "a", "certificateName": "a.test"}]}), "callers[0].certificateName: no"),
        (json!({"receiptKeys": {"file": "Cargo.toml"}}), "receiptKeys: expected"),
        (json!({"assets": []}), "assets: list at least one"),
        (json!({"assets": ["eip155:1/USDC", "eip155:1/GOLD"]}), "assets[1]: eip155:1/GOLD is not built in"),
        (json!({"maxPerDay": 50}), "maxPerDay: `50` has no unit"),
        (json!({"maxPerDay": []}), "maxPerDay: eip155:84532/USDC has no limit"),
        (json!({"maxPerDay": "5 EUR"}), "maxPerDay: 5 EUR is not an amount of"),
        (json!({"maxPerDay": ["$5", "6 USDC"]}), "maxPerDay: there are two limits in USD"),
        (json!({"assets": two_currencies, "maxPerPayment": ["$1", "1 EUR"]}), "maxPerDay: eip155:1/EURC has no limit"),
        (json!({"maxValidity": "0s"}), "maxValidity: a payment needs"),
        (json!({"port": 4040}), "callers: nobody could call"),
        (json!({"bind": "127.0.0.1"}), "give it a `port`"),
        (json!({"port": 4040, "callers": [{"name": "gateway"}]}), "callers[0]: give a `token`"),
    ] {
        let problems = bench.resolve(changes).err().unwrap_or_else(|| panic!("no problem like {problem}"));
        let text = problems.to_string();
        assert!(problems.len() == 1 && text.contains(problem) && !text.contains("c0ffee"), "{problem}: {text}");
    }
}

#[tokio::test]
async fn all_mistakes_are_reported_at_once() {
    let bench = Bench::new().await;
    let changes =
        json!({"port": 1, "key": "0", "receiptKeys": {"file": "absent"}, "maxPerPayment": [], "maxPerDay": []});
    let problems = bench.resolve(changes).err().unwrap();
    let paths: Vec<&str> = problems.iter().map(|problem| problem.path.as_str()).collect();
    assert_eq!(paths, ["callers", "key", "receiptKeys", "maxPerPayment", "maxPerDay"]);
}
