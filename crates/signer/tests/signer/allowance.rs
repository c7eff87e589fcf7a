//! The allowance for Permit2, and the wallet's own transaction that sets it.

use alloy_consensus::{Transaction, TxEnvelope};
use alloy_eips::Decodable2718;
use alloy_primitives::{U160, U256};
use bursar_signer::{AllowanceError, GasTerms};
use serde_json::json;

use crate::{Bench, START};

const USDC: &str = "eip155:84532/USDC";
const GWEI: u128 = 1_000_000_000;

#[tokio::test]
async fn an_allowance_is_at_most_366_days_of_the_daily_limit_in_a_listed_asset() {
    let bench = Bench::new().await;
    let settings = bench.settings(json!({"assets": [USDC, "eip155:1/DAI"], "maxPerPayment": "$1", "maxPerDay": "$1"}));
    for (asset, token) in [(bench.asset(USDC), 10_u128.pow(6)), (bench.asset("eip155:1/DAI"), 10_u128.pow(18))] {
        for (amount, units) in [("0", 0), ("7 units", 7), ("$366", 366 * token)] {
            let bounded = settings.bound_allowance(asset, amount).unwrap();
            let signed = settings.sign_allowance(bounded, U256::ONE, START).await.unwrap();
            let permit = signed.allowance();
            assert_eq!((permit.owner, permit.units, permit.deadline), (bench.wallet.address(), units, START + 300));
            assert_eq!(signed.signature()[..], bench.wallet.sign_digest(permit.signing_hash(asset))[..]);
        }

        let words = ["unlimited", "MAX", "2^256-1", "2^160-1", "$367"].map(String::from);
        let numbers = [U256::MAX, U256::from(U160::MAX), U256::from(u128::MAX)];
        let spellings =
            numbers.map(|it| [format!("{it}"), format!("{it} units"), format!("${it}"), format!("{it:#x}")]);
        for amount in words.into_iter().chain(spellings.concat()).chain([format!("{} units", 366 * token + 1)]) {
            let too_large = AllowanceError::TooLarge { largest: asset.show(366 * token), days: 366 };
            assert_eq!(settings.bound_allowance(asset, &amount).unwrap_err(), too_large, "{amount}");
        }
    }
    for amount in ["", "5", "-1 units", "5 EUR"] {
        assert!(
            matches!(settings.bound_allowance(bench.asset(USDC), amount), Err(AllowanceError::Amount(_))),
            "{amount}"
        );
    }
    assert!(matches!(settings.bound_allowance(bench.asset("eip155:8453/USDC"), "$1"), Err(AllowanceError::Asset(_))));
}

#[tokio::test]
async fn the_wallets_transaction_only_calls_permit_and_its_fees_are_bounded() {
    let bench = Bench::new().await;
    let (settings, asset) = (bench.settings(json!({})), bench.asset(USDC));
    let bounded = settings.bound_allowance(asset, "$5").unwrap();
    let signed = settings.sign_allowance(bounded, U256::ZERO, START).await.unwrap();
    let most = GasTerms { nonce: 3, gas_limit: 300_000, max_fee_wei: 500 * GWEI, tip_wei: u128::MAX };

    let raw = settings.sign_permit_transaction(&signed, most).await.unwrap();

    let sent = TxEnvelope::decode_2718_exact(&raw).unwrap();
    assert_eq!(
        (sent.chain_id(), sent.to(), sent.value(), sent.nonce()),
        (Some(84532), Some(asset.address), U256::ZERO, 3)
    );
    assert_eq!(*sent.input(), signed.allowance().calldata(signed.signature()));
    assert_eq!(sent.max_priority_fee_per_gas(), Some(500 * GWEI));
    assert_eq!(sent.signature().as_bytes()[..], bench.wallet.sign_digest(sent.signature_hash())[..]);
    for gas in [GasTerms { gas_limit: 300_001, ..most }, GasTerms { max_fee_wei: 500 * GWEI + 1, ..most }] {
        assert!(matches!(settings.sign_permit_transaction(&signed, gas).await, Err(AllowanceError::Fees { .. })));
    }
}
