//! Changes over two tokens, of which the second lacks something or does not answer.

use alloy_primitives::{Bytes, U256, hex, keccak256};
use bursar_chain::RpcCall;
use bursar_devnet::{Devnet, Running, TOKEN};
use bursar_money::Address;
use bursar_testkit::wallet::Wallet;
use serde_json::{Value, json};

use super::{AT_ONCE, RESUME, RESUME_AT_ONCE, audit};
use crate::controls::{assert_ends, share_wallet};
use crate::site::{FUNDS, Site};

const SECOND: Address = Address::repeat_byte(0x70);
const SECOND_FUNDS: u128 = 600;

/// A buyer whose chain the test controls.
struct Buyer {
    site: Site,
    devnet: Running,
    first_wallet: Address,
    token_code: Bytes,
}

impl Buyer {
    async fn new() -> Self {
        let (site, devnet) = (Site::with(&["--role", "buyer"]).await, Devnet::start().await.unwrap());
        let first_wallet = share_wallet(&site).address();
        let listener = tokio::net::TcpListener::bind(("127.0.0.1", site.port("devnet"))).await.unwrap();
        tokio::spawn(axum::serve(listener, devnet.router()).into_future());
        let yaml = site.read("bursar.yaml");
        let own_chain = &yaml[yaml.find("\ndevnet:").unwrap()..yaml.find("\n# Buyer").unwrap()];
        let asset = json!({ "address": SECOND, "name": "USDC", "version": "2", "decimals": 6, "currency": "USD" });
        site.edit("bursar.yaml", own_chain, &format!("\nassets: {{ eip155:84532/TWO: {asset} }}\n"));
        site.edit("bursar.yaml", "[eip155:84532/USDC]", "[eip155:84532/TWO, eip155:84532/USDC]");
        site.edit("bursar.yaml", "\nauthority:\n", "\nauthority:\n  evidence: { checkpointEvery: 1s }\n");

        let token_code: Bytes = site.chain().ask(RpcCall::new("eth_getCode", json!([TOKEN, "latest"]))).await.unwrap();
        devnet.set_code(SECOND, token_code.clone());
        devnet.fund(first_wallet, FUNDS);
        let buyer = Self { site, devnet, first_wallet, token_code };
        buyer.call(SECOND, "mint(address,uint256)", first_wallet, SECOND_FUNDS);
        buyer
    }

    /// Calls a token as the first wallet.
    fn call(&self, token: Address, function: &str, account: Address, units: u128) {
        let calldata = [&keccak256(function)[..4], &account.into_word()[..], &U256::from(units).to_be_bytes::<32>()];
        self.devnet.call(self.first_wallet, token, calldata.concat()).unwrap();
    }

    /// Gives the second token the usual code, in which these functions are renamed.
    fn withdraw_functions(&self, functions: &[&str]) {
        let mut code = hex::encode(&self.token_code);
        for function in functions {
            let selector = u32::from_be_bytes(keccak256(function)[..4].try_into().unwrap());
            assert!(code.contains(&format!("63{selector:08x}14")), "{function}");
            code = code.replace(&format!("63{selector:08x}14"), &format!("63{:08x}14", selector + 1));
        }
        self.devnet.set_code(SECOND, hex::decode(code).unwrap());
    }

    async fn balances(&self, owner: Address) -> [u128; 2] {
        let chain = self.devnet.chain();
        [self.devnet.balance(owner), chain.balance(SECOND, owner, &chain.head().await.unwrap()).await.unwrap()]
    }

    /// The newest change's new wallet.
    fn newest_wallet(&self) -> Address {
        self.site.rows(&["wallet", "key-changes"])[0]["to"].as_str().unwrap().parse().unwrap()
    }

    fn is_every_change_finished(&self) -> bool {
        self.site.rows(&["wallet", "key-changes"]).iter().all(|row| row["state"] == "finished")
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_token_that_takes_no_signatures_is_moved_and_its_allowance_holds_nothing_up() {
    let buyer = Buyer::new().await;
    let (site, old) = (&buyer.site, buyer.first_wallet);
    buyer.withdraw_functions(&["nonces(address)", "authorizationState(address,bytes32)"]);
    buyer.call(SECOND, "approve(address,uint256)", bursar_scheme::permit2::abi::ADDRESS, 50);
    buyer.devnet.allow(old, 70);

    assert_ends(site.run(&["wallet", "replace-key", "--yes", "--prepare"]), 0, "has not got Permit2's allowance");
    let new = buyer.newest_wallet();
    assert_eq!(buyer.balances(new).await, [FUNDS / 2, SECOND_FUNDS / 2]);
    assert_ends(site.run(&RESUME_AT_ONCE), 0, "still has Permit2's allowance");

    assert_eq!([buyer.balances(old).await, buyer.balances(new).await], [[0, 0], [FUNDS, SECOND_FUNDS]]);
    assert_eq!([old, new].map(|wallet| buyer.devnet.allowance(wallet)), [0, 70]);
    assert!(buyer.is_every_change_finished());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_leaked_key_is_replaced_while_an_earlier_change_is_stuck_and_every_old_wallet_is_emptied_later() {
    let buyer = Buyer::new().await;
    let (site, first) = (&buyer.site, buyer.first_wallet);
    buyer.withdraw_functions(&["transfer(address,uint256)"]);
    assert_ends(site.run(&AT_ONCE), 1, "again with --resume --now");
    let (second, second_key) = (buyer.newest_wallet(), site.read("keys/payer.key"));
    assert_eq!(buyer.balances(second).await, [FUNDS, 0]);

    // Only the first wallet has ether, and it pays for the second's move too.
    assert_ends(site.run(&AT_ONCE), 1, &format!("has replaced {second}"));
    let third = buyer.newest_wallet();
    assert_eq!([buyer.balances(second).await, buyer.balances(third).await], [[0, 0], [FUNDS, 0]]);
    assert_eq!(site.read("keys/payer.key.previous"), second_key);
    assert!(site.path(&format!("keys/payer.key.{first}")).exists() && !buyer.is_every_change_finished());

    buyer.withdraw_functions(&[]);
    site.ok(&RESUME);
    assert_eq!([buyer.balances(first).await, buyer.balances(third).await], [[0, 0], [FUNDS, SECOND_FUNDS]]);
    assert!(buyer.is_every_change_finished());
    assert!(!site.ok(&RESUME).contains("older wallet"));

    // A refund reaches the wallet of two changes ago.
    buyer.call(TOKEN, "mint(address,uint256)", first, 9);
    site.ok(&RESUME);
    assert_eq!([buyer.balances(first).await, buyer.balances(third).await], [[0, 0], [FUNDS + 9, SECOND_FUNDS]]);
    let _server = site.serve().await;
    assert_eq!((audit(site, 4).await, site.rows(&["alerts"])), (0, Vec::<Value>::new()));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_waiting_key_is_not_taken_up_unasked_and_after_a_leak_its_money_goes_to_a_fresh_one() {
    let (buyer, waiting) = (Buyer::new().await, Wallet::random());
    let (site, old) = (&buyer.site, buyer.first_wallet);
    site.write("keys/payer.key.next", &waiting.key_hex());
    for flag in ["--prepare", "--resume"] {
        let ran = site.run(&["wallet", "replace-key", flag]);
        assert!(ran.status == 2 && ran.out.contains(&waiting.address().to_string()), "{ran:#?}");
    }
    assert_eq!(buyer.balances(old).await, [FUNDS, SECOND_FUNDS]);
    site.ok(&["wallet", "replace-key", "--prepare", "--yes"]);

    assert_ends(site.run(&AT_ONCE), 0, "No purchase from the new wallet has been seen");

    assert_eq!([buyer.balances(old).await, buyer.balances(waiting.address()).await], [[0, 0]; 2]);
    assert_eq!(buyer.balances(buyer.newest_wallet()).await, [FUNDS, SECOND_FUNDS]);
    assert_eq!(site.read(&format!("keys/payer.key.{}", waiting.address())), waiting.key_hex());
    assert!(buyer.is_every_change_finished());
}

#[tokio::test(flavor = "multi_thread")]
async fn resuming_after_a_leak_moves_no_money_to_the_leaked_key() {
    let (buyer, fresh) = (Buyer::new().await, Wallet::random());
    let (site, first) = (&buyer.site, buyer.first_wallet);
    buyer.withdraw_functions(&["transfer(address,uint256)"]);
    assert_eq!(site.run(&AT_ONCE).status, 1);
    let leaked = buyer.newest_wallet();
    buyer.withdraw_functions(&[]);

    // This is what `--now` leaves if it is stopped for the backup.
    site.write("keys/payer.key.next", &fresh.key_hex());
    assert_ends(site.run(&RESUME), 2, &fresh.address().to_string());
    assert_eq!(buyer.balances(leaked).await, [FUNDS, 0]);
    site.ok(&["wallet", "replace-key", "--resume", "--now", "--yes"]);

    assert_eq!([buyer.balances(first).await, buyer.balances(leaked).await], [[0, 0]; 2]);
    assert_eq!(buyer.balances(fresh.address()).await, [FUNDS, SECOND_FUNDS]);
    assert!(buyer.is_every_change_finished());
    assert_ends(site.run(&RESUME_AT_ONCE), 0, "This run made no key");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_replaced_key_gets_no_money_from_files_that_are_out_of_date() {
    let buyer = Buyer::new().await;
    let (site, first) = (&buyer.site, buyer.first_wallet);
    site.ok(&AT_ONCE);
    let leaked = buyer.newest_wallet();
    buyer.call(TOKEN, "mint(address,uint256)", first, 5);
    site.ok(&AT_ONCE);
    buyer.call(TOKEN, "mint(address,uint256)", first, 9);
    let changes = site.rows(&["wallet", "key-changes"]);

    site.write("keys/payer.key.next", &site.read("keys/payer.key.previous"));
    assert_ends(site.run(&["wallet", "replace-key", "--resume", "--now", "--yes"]), 2, "has been replaced");

    // A machine that has missed the second change.
    let stale = format!("key: {{ file: keys/payer.key.previous }}\n  previousKey: {{ file: keys/payer.key.{first} }}");
    site.edit("bursar.yaml", "key: { file: keys/payer.key }", &stale);
    let _server = site.serve().await;
    assert_eq!(site.rows(&["wallet", "key-changes"]), changes);
    assert_ends(site.run(&RESUME_AT_ONCE), 2, "has been replaced");
    assert_eq!([buyer.balances(first).await, buyer.balances(leaked).await], [[9, 0], [0, 0]]);
}
