//! What gas costs: the L1 data fee, the cap, the record of each sale, and the online check.

use alloy_primitives::Bytes;
use bursar_chain::{Chain, Chains, MULTICALL, Tuning};
use bursar_config::{Problems, parse};
use bursar_devnet::WALLET_FACTORY;
use bursar_facilitator::{Config, describe_gas_cost, report};
use bursar_money::{Assets, Network};
use serde_json::json;

use crate::world::{PATIENT, PAYEE, World, hash, request};

const GWEI: u64 = 1_000_000_000;

#[tokio::test]
async fn the_recorded_shares_of_gas_and_of_the_l1_fee_sum_to_what_the_relayer_paid() {
    let world = World::new().await;
    world.devnet.set_l1_fee(1_000_003);
    let (facilitator, before) = (world.start(PATIENT).await, world.devnet.ether(world.relayer.address()));

    let answers = world.batch(&facilitator, &world.sign_by_strangers(7)).await.mine(&world).await;

    let cost = world.devnet.chain().receipts(&[hash(&answers[0])]).await.unwrap().remove(0).unwrap().cost;
    let rows = world.journal().await;
    let (batch, alone) = (&rows[..7], &rows[7]);
    let l1_fee_wei: u128 = batch.iter().map(|row| row.l1_fee_wei.as_ref().unwrap().parse::<u128>().unwrap()).sum();
    assert_eq!(
        (batch.iter().map(|row| row.gas_used.unwrap()).sum::<u64>(), l1_fee_wei),
        (cost.gas_used, cost.l1_fee_wei)
    );
    assert!(l1_fee_wei > 0 && batch.iter().all(|row| row.gas_used < alone.gas_used && row.batch_size == Some(7)));
    assert_eq!(world.recorded_gas_wei().await, before - world.devnet.ether(world.relayer.address()));
}

#[tokio::test]
async fn the_report_comes_in_pages_and_its_json_can_be_read_back() {
    let world = World::new().await;
    let facilitator = world.start("").await;
    for value in [1, 2, 4] {
        facilitator.settle_with_retries(&world.sign(value)).await;
    }
    let all = world.finished().await;

    let filter = report::Filter { before: Some(all[0].id), ..report::Filter::default() };
    let page = report::settlements(&world.store, filter, 1).await.unwrap();

    assert_eq!(page, all[1..2]);
    assert_eq!(serde_json::from_value::<Vec<report::Settlement>>(json!(all)).unwrap(), all);
}

#[tokio::test]
async fn a_relayer_that_covers_the_gas_and_not_the_l1_fee_signs_nothing() {
    let world = World::new().await;
    world.devnet.set_ether(world.relayer.address(), 10_000 * u128::from(GWEI));
    let found = async || world.settings("").check_online(&world.chains()).await.to_string();
    assert_eq!(found().await, "");

    world.devnet.set_l1_fee(30 * GWEI);

    assert!(found().await.contains("needs ether"));
    let (status, answer) = world.start("").await.post("/settle", request(&world.sign(5))).await;
    assert!(status == 503 && answer["errorMessage"].as_str().unwrap().contains("needs ether"), "{answer}");
    assert!(world.journal().await.is_empty());
}

#[tokio::test]
async fn the_l1_fee_counts_against_the_fee_cap() {
    let world = World::new().await;
    let signed = world.sign(5);
    world.assert_paid(&signed, &world.start("maxFeeGwei: 0.05").await.settle(&signed).await).await;

    // Spread over a sale's gas, this adds about 0.05 gwei to the base fee of 0.01.
    world.devnet.set_l1_fee(10 * GWEI);

    let refused = world.start("maxFeeGwei: 0.05").await.settle(&world.sign(5)).await;
    assert!(refused["errorMessage"].as_str().unwrap().contains("maxFeeGwei"), "{refused}");
    assert_eq!(
        (world.start("maxFeeGwei: 0.1").await.settle(&world.sign(2)).await["success"].clone(), world.earned()),
        (json!(true), 7)
    );
}

#[tokio::test]
async fn a_relayer_that_can_pay_for_part_of_a_batch_takes_only_that_part() {
    let world = World::new().await;
    // About four transactions at their gas limits.
    world.devnet.set_ether(world.relayer.address(), 12_000 * u128::from(GWEI));
    let facilitator = world.start(PATIENT).await;

    let answers = world.queue(&facilitator, &world.sign_by_strangers(12)).await.mine(&world).await;

    let (paid, refused): (Vec<_>, Vec<_>) = answers.iter().partition(|answer| answer["success"] == true);
    assert!(refused.iter().all(|answer| answer["errorReason"] == "unexpected_settle_error"), "{refused:?}");
    assert!(!paid.is_empty() && !refused.is_empty());
    assert_eq!((world.earned(), world.finished().await.len()), (1 + 5 * paid.len() as u128, 1 + paid.len()));
}

#[tokio::test]
async fn each_built_in_network_has_a_cap_of_its_own() {
    let world = World::new().await;
    for (chain_id, cap_wei) in [
        (8453, GWEI / 2),
        (42161, 2 * GWEI),
        (1, 50 * GWEI),
        (43114, 100 * GWEI),
        (84532, 500 * GWEI),
        (137, 5000 * GWEI),
    ] {
        world.provider.fake("eth_chainId", json!(format!("{chain_id:#x}")));
        let chains = Chains::from_iter([Chain::new(Network::new(chain_id), world.provider.clone(), Tuning::default())]);
        let yaml = format!("key: '{}'\nassets: [eip155:{chain_id}/USDC]\npayees: ['{PAYEE}']", world.relayer.key_hex());
        let config: Config = parse(&yaml).unwrap();
        let settings = config.resolve(&Assets::built_in(), &chains, &mut Problems::default()).unwrap();
        for (base_fee_wei, is_over) in [(cap_wei, false), (cap_wei + 1, true)] {
            world.devnet.set_base_fee(base_fee_wei);
            world.devnet.mine();
            let found = settings.check_online(&chains).await.to_string();
            assert_eq!(found.contains("maxFeeGwei"), is_over, "{chain_id}: {found}");
        }
    }
}

#[test]
fn a_cap_that_is_no_positive_number_is_refused() {
    for cap in ["0", "0.0000000001", "-1", "1e3", "cheap", "1.2.3", ".", "''", &"9".repeat(90)] {
        let error = parse::<Config>(&format!("key: k\nassets: []\nmaxFeeGwei: {cap}")).unwrap_err();
        assert!(error.to_string().contains("gwei above zero"), "{cap}: {error}");
    }
}

#[tokio::test]
async fn the_online_check_finds_a_missing_method_and_factories_without_multicall3() {
    let world = World::new().await;
    let found = async |more: &str| world.settings(more).check_online(&world.chains()).await.to_string();
    world.devnet.set_code(MULTICALL, Bytes::new());
    assert_eq!(found("").await, "");
    assert!(found(&format!("walletFactories: ['{WALLET_FACTORY}']")).await.starts_with("walletFactories: "));

    for method in ["eth_estimateGas", "eth_getTransactionCount"] {
        world.provider.intercept(move |call| {
            let error = json!({"code": -32601, "message": format!("no {method}")});
            (call["method"] == method).then(|| Ok(json!({"id": call["id"], "error": error})))
        });
        assert!(found("").await.contains(method));
    }
}

#[tokio::test]
async fn a_seller_is_told_the_gas_for_one_sale() {
    let world = World::new().await;
    world.devnet.set_base_fee(5_000_000);
    world.devnet.set_l1_fee(10_000_000);
    let described = async || describe_gas_cost(world.devnet.chain(), &bursar_devnet::asset()).await;

    assert_eq!(
        described().await,
        [
            "Gas for one sale in eip155:84532/USDC now costs about 0.0000005202 ETH (520.2 gwei): \
             86000 gas at 0.006 gwei, and an L1 data fee of 4.2 gwei.",
            "Bursar's facilitator settles concurrent sales together, for about 0.0000003162 ETH (316.2 gwei) each.",
        ]
    );
    world.devnet.set_code(MULTICALL, Bytes::new());
    assert!(described().await[1].contains("no Multicall3"));
}
