//! `bursar check`.

use crate::site::Site;

#[tokio::test]
async fn the_mistakes_of_several_sections_are_reported_at_once_with_their_file_and_line() {
    let site = Site::new().await;
    let clean = site.read("bursar.yaml");
    site.edit("policy.yaml", "window: day", "window: daily");
    let of_form = [
        ("maxTimeoutSeconds: 60", "maxTimeoutSecond: 60", "`maxTimeoutSeconds`"),
        ("maxPerDay: $50", "maxPerDay: 0.02", "`$0.02` for dollars"),
    ];
    let of_meaning = [
        ("key: { file: keys/relayer.key }", "key: { file: keys/relay.key }", "cannot read keys/relay.key"),
        ("maxPerDay: $50", "maxPerDay: 50 EUR", "50"),
    ];
    for edits in [of_form, of_meaning] {
        site.write("bursar.yaml", &clean);
        edits.iter().for_each(|(from, to, _)| site.edit("bursar.yaml", from, to));

        let check = site.run(&["check"]);

        assert_eq!(check.status, 2);
        for (_, wrong, cause) in edits {
            let line = site.read("bursar.yaml").lines().position(|line| line.contains(wrong)).unwrap() + 1;
            let names_it = |it: &str| it.starts_with(&format!("bursar.yaml:{line}: ")) && it.contains(cause);
            assert!(check.err.lines().any(names_it), "{wrong}: {}", check.err);
        }
        assert_eq!(check.err.contains("policy.yaml:20: "), edits == of_meaning, "{}", check.err);
    }
}

#[tokio::test]
async fn an_empty_authentication_block_is_a_mistake_and_does_not_switch_authentication_off() {
    let site = Site::new().await;
    site.edit("bursar.yaml", "\npaywall:\n", "\npaywall:\n  policies:\n    mcpAuthentication:\n");
    let check = site.run(&["check"]);
    assert!(check.status == 2 && check.err.contains("paywall.policies.mcpAuthentication"), "{check:?}");
}

#[tokio::test]
async fn a_devnet_setup_moved_to_a_mainnet_is_refused_for_its_keys_and_payees() {
    let site = Site::new().await;
    for file in ["bursar.yaml", "policy.yaml"] {
        site.write(file, &site.read(file).replace("eip155:84532", "eip155:8453"));
    }
    // The first key that anvil prints.
    site.write("keys/relayer.key", "0xac0974bec39a17e36ba4a6b4d238ff944bacb478cbed5efcae784d7bf4f2ff80\n");

    let check = site.run(&["check"]);

    assert_eq!(check.status, 2);
    let payees = ["paywall.accepts[0].payTo", "signer.payees[0]", "facilitator.payees[0]", "authority.policy"];
    let keys = ["signer.key", "facilitator.key"];
    for (key, cause) in payees.map(|key| (key, "placeholder")).into_iter().chain(keys.map(|key| (key, "devnet key"))) {
        assert!(check.err.lines().any(|line| line.contains(key) && line.contains(cause)), "{key}: {}", check.err);
    }
    assert!(!check.err.contains("ac0974"));
}

#[tokio::test]
async fn roles_that_could_not_work_together_are_named() {
    let site = Site::new().await;
    let yaml = site.read("bursar.yaml");
    let (before, after) = (yaml.find("\nsigner:").unwrap(), yaml.find("\nfacilitator:").unwrap());
    site.write("bursar.yaml", &[&yaml[..before], &yaml[after..]].concat());
    site.edit("bursar.yaml", &format!("port: {}", site.port("admin")), &format!("port: {}", site.port("paywall")));

    let check = site.run(&["check"]);

    assert!(check.err.contains("gateway.payments: add a `signer:` section"), "{check:?}");
    assert!(check.err.contains("admin.port: `paywall` has port"), "{check:?}");
}

#[tokio::test]
async fn files_saved_on_windows_work_like_clean_ones() {
    let site = Site::new().await;
    let before = site.ok(&["budgets"]);
    for file in [
        "bursar.yaml",
        "policy.yaml",
        "keys/payer.key",
        "keys/receipt.jwk",
        "keys/issuer.jwks.json",
        "keys/admin.token",
    ] {
        site.write(file, &format!("\u{feff}{}", site.read(file).replace('\n', "\r\n")));
    }
    site.ok(&["check"]);
    assert_eq!(site.ok(&["budgets"]), before);
}

#[tokio::test]
async fn online_it_names_what_does_not_answer_and_an_empty_wallet() {
    let site = Site::new().await;
    let down = site.run(&["check", "--online"]);
    assert_eq!(down.status, 1);
    for key in ["networks.eip155:84532.rpc", "paywall.upstream.url", "paywall.facilitator.url", "gateway.targets"] {
        assert!(down.err.contains(key), "{key}: {}", down.err);
    }

    let _server = site.serve().await;
    assert!(site.ok(&["check", "--online"]).contains("Gas for one sale in eip155:84532/USDC now costs about"));

    site.write("keys/payer.key", &"07".repeat(32));
    site.write("keys/relayer.key", &"08".repeat(32));
    let empty = site.run(&["check", "--online"]);
    assert!(
        empty.status == 1 && empty.err.contains("holds no eip155:84532/USDC") && empty.err.contains("gas"),
        "{empty:?}"
    );
}

#[tokio::test]
async fn a_no_break_space_after_a_key_is_refused() {
    let site = Site::new().await;
    site.edit("bursar.yaml", "dataDir: data", "dataDir:\u{a0}data");
    let check = site.run(&["check"]);
    assert!(check.status == 2 && check.err.starts_with("bursar: bursar.yaml:"), "{check:?}");
}
