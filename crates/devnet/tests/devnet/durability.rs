//! A devnet with a folder outlives its process.

use std::{fs, io::Write, path::Path};

use alloy_primitives::{Address, Bytes, U256};
use alloy_sol_types::{SolCall, sol};
use bursar_chain::MULTICALL;
use bursar_config::Problems;
use bursar_devnet::{Config, Devnet, TOKEN};
use bursar_scheme::permit2::{Allowance, Proxy};
use bursar_testkit::wallet::Wallet;

use crate::{PAYEE, payment};

#[test]
fn a_restart_keeps_balances_and_nonces_and_funds_nobody_twice() {
    let (folder, wallet) = (tempfile::tempdir().unwrap(), Wallet::random());
    let devnet = open(folder.path(), &wallet).unwrap();
    let (kept, undone) = (payment(&devnet, &wallet, 300), payment(&devnet, &wallet, 5));
    devnet.call_token(wallet.address(), kept.calldata()).unwrap();
    devnet.call_token(wallet.address(), undone.calldata()).unwrap();
    devnet.reorg(1);
    drop(devnet);
    let mut journal = fs::File::options().append(true).open(folder.path().join("blocks.jsonl")).unwrap();
    journal.write_all(br#"{"block":{"header":{"num"#).unwrap();

    for _ in 0..2 {
        let devnet = open(folder.path(), &wallet).unwrap();
        assert_eq!([devnet.balance(wallet.address()), devnet.balance(PAYEE)], [999_700, 300]);
        assert!(devnet.call_token(wallet.address(), kept.calldata()).is_none());
    }
}

#[test]
fn a_journal_that_an_earlier_build_wrote_opens_with_its_balances_and_nonces_and_mines_on() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("blocks.jsonl"), include_str!("fixtures/blocks.jsonl")).unwrap();
    let (payer, spent, unspent): (Address, Bytes, Bytes) =
        serde_json::from_str(include_str!("fixtures/payments.json")).unwrap();

    let devnet = open(folder.path(), &Wallet::random()).unwrap();

    assert_eq!([devnet.balance(payer), devnet.balance(PAYEE)], [999_700, 300]);
    assert!(devnet.call_token(payer, spent).is_none());
    devnet.call_token(payer, unspent).unwrap();
    assert_eq!(devnet.balance(PAYEE), 305);
}

#[test]
fn a_chain_from_before_permit2_gains_the_newer_contracts_in_one_block_and_keeps_its_history() {
    sol! {
        struct Step { address target; bytes input; }
        function tryAggregate(bool strict, Step[] steps);
    }
    let (folder, wallet, old) = (tempfile::tempdir().unwrap(), Wallet::random(), include_str!("fixtures/blocks.jsonl"));
    let (path, owner, asset) = (folder.path().join("blocks.jsonl"), wallet.address(), bursar_devnet::asset());
    assert!(!old.contains(&format!("{:#x}", Proxy::UPTO)));
    fs::write(&path, old).unwrap();

    let devnet = open(folder.path(), &wallet).unwrap();

    // An EIP-2612 permit, sent through `tryAggregate`, and then a payment through each proxy.
    let allowance = Allowance { owner, units: 100, nonce: U256::ZERO, deadline: devnet.time() + 3600 };
    let signature = wallet.sign_digest(allowance.signing_hash(&asset));
    let steps = vec![Step { target: TOKEN, input: allowance.calldata(signature[..].try_into().unwrap()) }];
    devnet.call(owner, MULTICALL, tryAggregateCall { strict: true, steps }.abi_encode()).unwrap();
    for (proxy, units) in [(Proxy::Exact, 10), (Proxy::Upto { facilitator: owner }, 4)] {
        let permit = wallet.sign_permit(wallet.transfer(&asset, PAYEE, 10, devnet.time() + 3600), proxy);
        let (proxy, calldata) = permit.settlement(units);
        devnet.call(owner, proxy, calldata).unwrap();
    }
    drop(devnet);

    let devnet = open(folder.path(), &wallet).unwrap();
    assert_eq!([devnet.balance(PAYEE), devnet.allowance(owner)], [314, 86]);
    let journal = fs::read_to_string(&path).unwrap();
    let added = journal.strip_prefix(old).unwrap();
    assert_eq!(added.lines().filter(|block| !block.contains(r#""code":{}"#)).count(), 1);
}

#[test]
fn a_damaged_journal_is_refused_and_left_as_it_is() {
    let (folder, wallet) = (tempfile::tempdir().unwrap(), Wallet::random());
    drop(open(folder.path(), &wallet).unwrap());
    let path = folder.path().join("blocks.jsonl");
    let damaged = fs::read_to_string(&path).unwrap().replacen("header", "hxader", 1);
    fs::write(&path, &damaged).unwrap();

    assert!(open(folder.path(), &wallet).err().unwrap().to_string().contains("damaged at byte 0"));
    assert_eq!(fs::read_to_string(&path).unwrap(), damaged);
}

#[test]
fn two_devnets_cannot_share_a_folder() {
    let (folder, wallet) = (tempfile::tempdir().unwrap(), Wallet::random());
    let _first = open(folder.path(), &wallet).unwrap();
    assert!(open(folder.path(), &wallet).err().unwrap().to_string().contains("another devnet"));
}

fn open(folder: &Path, wallet: &Wallet) -> std::io::Result<Devnet> {
    let yaml = format!("accounts: [{{address: {}, balance: $1}}]", wallet.address());
    Devnet::open(bursar_config::parse::<Config>(&yaml).unwrap().resolve(folder, &mut Problems::default()).unwrap())
}
