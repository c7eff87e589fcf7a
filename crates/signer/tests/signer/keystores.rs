//! Encrypted keystores. The fixtures hold the key 0x4242…42, as ethers 6.17 (scrypt) and eth-account 0.14 (PBKDF2) saved it.

use alloy_primitives::{Address, address};
use serde_json::{Value, json};

use crate::Bench;

const ETHERS: &str = include_str!("fixtures/ethers.keystore.json");
const ETH_ACCOUNT: &str = include_str!("fixtures/eth-account.keystore.json");
const PASSWORD: &str = "correct horse";
/// What both programs say that the key's address is.
const WALLET: Address = address!("0x17c5185167401eD00cF5F5b2fc97D9BBfDb7D025");

fn section(bench: &Bench, keystore: &str, password: &str) -> Value {
    let (file, password_file) =
        (bench.database.data_dir().join("payer.json"), bench.database.data_dir().join("password"));
    std::fs::write(&file, keystore).expect("a keystore");
    std::fs::write(&password_file, format!("{password}\r\n")).expect("a password file");
    json!({"key": {"keystore": {"file": file, "password": {"file": password_file}}}})
}

#[tokio::test]
async fn keystores_from_other_programs_sign_as_the_key_that_they_hold() {
    let bench = Bench::new().await;
    let grant = bench.grant_with(|payment| payment.payer = WALLET);
    let expected = bench.sign(&bench.signer(json!({"key": "42".repeat(32)})).await, &grant).await.unwrap();
    for keystore in [ETHERS, ETH_ACCOUNT, &format!("\u{feff}{}", ETHERS.replace(',', ",\r\n"))] {
        let signer = bench.signer(section(&bench, keystore, PASSWORD)).await;
        assert_eq!(bench.sign(&signer, &grant).await, Ok(expected));
    }
}

#[tokio::test]
async fn a_keystore_that_cannot_be_opened_says_why_and_never_repeats_the_password() {
    let bench = Bench::new().await;
    for (from, to, password, problem) in [
        ("", "", "wrong horse", "the password does not open"),
        (r#""version":3"#, r#""version":4"#, PASSWORD, "not an Ethereum keystore of version 3"),
        (r#""Crypto""#, r#""other""#, PASSWORD, "not an Ethereum keystore"),
        ("aes-128-ctr", "aes-128-cbc", PASSWORD, "its cipher must be"),
        (r#""iv":"6c"#, r#""iv":""#, PASSWORD, "`iv` of 16 bytes"),
        (r#""dklen":32"#, r#""dklen":16"#, PASSWORD, "`dklen`"),
        (r#""n":1024"#, r#""n":1073741824"#, PASSWORD, "over 1 GiB"),
    ] {
        assert!(ETHERS.contains(from), "{from}");
        let text = bench.resolve(section(&bench, &ETHERS.replace(from, to), password)).err().unwrap().to_string();
        assert!(text.contains(problem) && !text.contains("horse"), "{problem}: {text}");
    }
}
