//! The signer's own limits, which hold whatever the authority grants.

use bursar_money::Network;
use bursar_receipt::{Code, Grant};
use futures_util::future::join_all;
use serde_json::json;

use crate::{Bench, START, STRANGER};

const MIDNIGHT: u64 = START + 16 * 3600;

#[tokio::test]
async fn a_genuine_grant_past_any_limit_is_refused_and_counts_for_nothing() {
    let bench = Bench::new().await;
    let signer = bench.signer(json!({})).await;
    let cases = [
        (bench.grant_with(|payment| payment.pay_to = STRANGER), Code::SignerPayee),
        (bench.grant_with(|payment| payment.asset = STRANGER), Code::SignerAsset),
        (bench.grant_with(|payment| payment.network = Network::new(8453)), Code::SignerAsset),
        (bench.grant_in("eip155:8453/USDC", 1100, |_| {}), Code::SignerAsset),
        (bench.grant(100_001), Code::SignerLimit),
        (bench.grant(u128::MAX), Code::SignerLimit),
        (Grant { ceiling_units: 500_000, ..bench.grant(400_000) }, Code::SignerLimit),
        (Grant { ceiling_units: 1099, ..bench.grant(1100) }, Code::SignerLimit),
        (bench.grant_with(|payment| payment.valid_before = START + 311), Code::SignerLimit),
        (bench.grant_with(|payment| payment.valid_before = u64::MAX), Code::SignerLimit),
        // A short window far ahead stays spendable as long as a long one.
        (bench.grant_with(|p| (p.valid_after, p.valid_before) = (START + 9000, START + 9060)), Code::SignerLimit),
    ];
    for (grant, code) in cases {
        assert_eq!(bench.sign(&signer, &grant).await, Err(code), "{grant:?}");
    }
    assert_eq!(bench.ledger().await, (0, vec![]));
}

#[tokio::test]
async fn a_payment_exactly_at_every_limit_is_signed() {
    let bench = Bench::new().await;
    let signer = bench.signer(json!({"maxPerDay": "$0.10"})).await;
    let grant = bench.grant_in("eip155:84532/USDC", 100_000, |payment| payment.valid_before = START + 310);
    let grant = Grant { ceiling_units: 100_000, ..grant };
    assert_eq!(bench.sign(&signer, &grant).await, bench.expected(&grant));
    assert_eq!(bench.sign(&signer, &bench.grant(1)).await, Err(Code::SignerLimit));
    assert_eq!(bench.ledger().await, (1, vec![100_000]));
}

#[tokio::test]
async fn three_instances_given_600_grants_at_once_sign_exactly_the_days_worth() {
    let bench = Bench::new().await;
    let signers = join_all((0..3).map(|_| bench.signer(json!({"maxPerDay": "55000 units"})))).await;
    let grants: Vec<Grant> = (0..600).map(|_| bench.grant(1100)).collect();
    let outcomes = join_all(grants.iter().zip(signers.iter().cycle()).map(|(g, signer)| bench.sign(signer, g))).await;
    assert_eq!(outcomes.iter().filter(|outcome| outcome.is_ok()).count(), 50);
    assert_eq!(outcomes.iter().filter(|outcome| **outcome == Err(Code::SignerLimit)).count(), 550);
    assert_eq!(bench.ledger().await, (50, vec![55_000]));
}

#[tokio::test]
async fn the_day_turns_at_midnight_utc_and_a_clock_set_back_finds_it_still_full() {
    let bench = Bench::new().await;
    let signer = bench.signer(json!({"maxPerDay": "3000 units"})).await;
    for (now, amount, signs) in
        [(START, 3000, true), (MIDNIGHT - 1, 1, false), (MIDNIGHT, 2000, true), (MIDNIGHT - 1, 1, false)]
    {
        bench.set_clock(now);
        assert_eq!(bench.sign(&signer, &bench.grant(amount)).await.is_ok(), signs, "{amount} at {now}");
    }
    assert_eq!(bench.ledger().await, (2, vec![2000, 3000]));
}

#[tokio::test]
async fn the_days_total_outlives_a_restart_and_a_change_of_limit() {
    let bench = Bench::new().await;
    let limit = |units: u32| json!({"maxPerDay": format!("{units} units")});
    bench.sign(&bench.signer(limit(3000)).await, &bench.grant(2500)).await.unwrap();

    let signer = bench.signer(limit(3000)).await;
    assert_eq!(bench.sign(&signer, &bench.grant(501)).await, Err(Code::SignerLimit));
    signer.reload(bench.settings(limit(1000)));
    assert_eq!(bench.sign(&signer, &bench.grant(1)).await, Err(Code::SignerLimit));
    signer.reload(bench.settings(limit(4000)));
    assert_eq!(bench.sign(&signer, &bench.grant(1501)).await, Err(Code::SignerLimit));
    bench.sign(&signer, &bench.grant(1500)).await.unwrap();
    assert_eq!(bench.ledger().await, (2, vec![4000]));
}

#[tokio::test]
async fn one_currency_shares_a_total_across_networks_and_finer_units_round_up() {
    let bench = Bench::new().await;
    let (usdc, dai, eurc) = ("eip155:8453/USDC", "eip155:1/DAI", "eip155:1/EURC");
    let limits = json!({"assets": [usdc, dai, eurc], "maxPerPayment": ["$2", "1 EUR"], "maxPerDay": ["1 EUR", "$2"]});
    let signer = bench.signer(limits).await;
    for (asset, amount, signs) in [
        (eurc, 1_000_001, false),
        (usdc, 1_999_998, true),
        (dai, 2_000_000_000_001, false),
        (dai, 1_000_000_000_001, true),
        (dai, 1, false),
        (eurc, 1_000_000, true),
    ] {
        let outcome = bench.sign(&signer, &bench.grant_in(asset, amount, |_| {})).await;
        assert_eq!(outcome.err(), (!signs).then_some(Code::SignerLimit), "{amount} of {asset}");
    }
    assert_eq!(bench.ledger().await, (3, vec![1_000_000, 2_000_000]));
}
