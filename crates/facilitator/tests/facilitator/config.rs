//! The `facilitator:` section, and the routes that follow from it.

use bursar_chain::Chains;
use bursar_config::{Problems, parse};
use bursar_facilitator::Config;
use bursar_money::Assets;
use bursar_testkit::wallet::Wallet;
use serde_json::{Value, json};

use crate::world::{World, request};

#[test]
fn every_fault_is_reported_at_its_key() {
    let config: Config = parse("key: hunter2\nassets: [eip155:8453/USDC]\nreplaceAfter: 0s").unwrap();
    let mut problems = Problems::default();
    assert!(config.resolve(&Assets::built_in(), &Chains::default(), &mut problems).is_none());

    let paths: Vec<_> = problems.iter().map(|problem| problem.path.as_str()).collect();
    assert_eq!(paths, ["key", "assets[0]", "payees", "replaceAfter"]);
    assert!(!problems.to_string().contains("hunter2"));
}

#[tokio::test]
async fn the_online_check_finds_a_relayer_with_no_gas_and_a_fee_cap_that_is_too_low() {
    let mut world = World::new().await;
    let found = async |world: &World, more| world.settings(more).check_online(&world.chains()).await.to_string();
    assert_eq!(found(&world, "").await, "");

    world.devnet.set_base_fee(2_000_000_000);
    world.devnet.mine();
    let dear = found(&world, "maxFeeGwei: 1").await;
    assert_eq!(dear, "key: on eip155:84532, gas costs more than the facilitator's `maxFeeGwei`\n");

    world.relayer = Wallet::random();
    let no_ether = format!("key: on eip155:84532, the relayer {} needs ether for gas\n", world.relayer.address());
    assert_eq!(found(&world, "").await, no_ether);
}

#[tokio::test]
async fn supported_names_the_networks_and_the_relayer() {
    let world = World::new().await;
    let (_, body) = world.start("").await.get("/supported").await;
    let expected = json!({
        "kinds": [{"x402Version": 2, "scheme": "exact", "network": "eip155:84532"}, {
            "x402Version": 2,
            "scheme": "upto",
            "network": "eip155:84532",
            "extra": {"facilitatorAddress": world.relayer.address().to_string()},
        }],
        "extensions": [],
        "signers": {"eip155:*": [world.relayer.address().to_string()]},
        "bursar/payees": [crate::world::PAYEE],
    });
    assert_eq!(serde_json::from_str::<Value>(&body).unwrap(), expected);
}

#[tokio::test]
async fn with_callers_only_they_can_spend_its_gas() {
    let world = World::new().await;
    let facilitator = world.start("callers: [{name: shop, token: sesame}]").await;
    let settle = async |token| {
        let post = facilitator.client.post(format!("{}/settle", facilitator.url));
        post.bearer_auth(token).json(&request(&world.sign(5))).send().await.unwrap().status().as_u16()
    };

    assert_eq!((settle("barley").await, world.earned()), (401, 0));
    assert_eq!((settle("sesame").await, world.earned()), (200, 5));
    assert_eq!(facilitator.get("/readyz").await.0, 200);

    facilitator.role.reload(world.settings("callers: [{name: shop, token: barley}]"));
    assert_eq!((settle("sesame").await, settle("barley").await, world.earned()), (401, 200, 10));
}

#[tokio::test]
async fn a_reload_applies_to_the_next_request() {
    let world = World::new().await;
    let facilitator = world.start("").await;
    let mut settings = world.settings("");
    settings.assets.clear();

    assert_eq!(facilitator.verify(&world.sign(5)).await["isValid"], true);
    facilitator.role.reload(settings);
    assert_eq!(facilitator.verify(&world.sign(5)).await["invalidReason"], "invalid_network");
}
