//! One receipt is one payment, however often it is asked for.

use bursar_receipt::{Code, Grant};
use futures_util::future::join_all;
use serde_json::json;

use crate::{Bench, START};

#[tokio::test]
async fn copies_sent_to_two_instances_at_once_get_one_signature_and_count_once() {
    let bench = Bench::new().await;
    let signers = join_all((0..2).map(|_| bench.signer(json!({})))).await;
    let grants: Vec<Grant> = (0..7).map(|_| bench.grant(1100)).collect();
    let copies = || grants.iter().cycle().take(700);
    let outcomes = join_all(copies().zip(signers.iter().cycle()).map(|(g, signer)| bench.sign(signer, g))).await;
    assert_eq!(outcomes, copies().map(|grant| bench.expected(grant)).collect::<Vec<_>>());
    assert_eq!(bench.ledger().await, (7, vec![7700]));
}

#[tokio::test]
async fn a_retry_is_signed_alike_on_a_full_day_on_a_later_day_and_under_lower_limits() {
    let bench = Bench::new().await;
    let (signer, grant) = (bench.signer(json!({"maxPerDay": "1100 units"})).await, bench.grant(1100));
    for _ in 0..2 {
        assert_eq!(bench.sign(&signer, &grant).await, bench.expected(&grant));
    }

    let tomorrow = START + 86_400;
    bench.set_clock(tomorrow);
    let restarted = bench.signer(json!({"maxPerPayment": "1 unit"})).await;
    assert_eq!(bench.sign(&restarted, &grant).await, Err(Code::GrantInvalid));
    let freshly_dated = Grant { issued_at: tomorrow, expires_at: tomorrow + 120, ..grant.clone() };
    assert_eq!(bench.sign(&restarted, &freshly_dated).await, bench.expected(&grant));
    assert_eq!(bench.ledger().await, (1, vec![1100]));
}

#[tokio::test]
async fn a_receipt_is_never_signed_for_a_second_action() {
    let bench = Bench::new().await;
    let (signer, first) = (bench.signer(json!({})).await, bench.grant(1100));
    let second = Grant { receipt_id: first.receipt_id, ..bench.grant(1200) };
    let together = tokio::join!(biased; bench.sign(&signer, &first), bench.sign(&signer, &second));
    assert_eq!(together, (bench.expected(&first), Err(Code::GrantInvalid)));
    assert_eq!(bench.sign(&bench.signer(json!({})).await, &second).await, Err(Code::GrantInvalid));
    assert_eq!(bench.ledger().await, (1, vec![1100]));
}

#[tokio::test]
async fn removing_a_payee_or_an_asset_stops_retries_too() {
    let bench = Bench::new().await;
    let (signer, grant) = (bench.signer(json!({})).await, bench.grant(1100));
    bench.sign(&signer, &grant).await.unwrap();
    signer.reload(bench.settings(json!({"payees": []})));
    assert_eq!(bench.sign(&signer, &grant).await, Err(Code::SignerPayee));
    signer.reload(bench.settings(json!({"assets": ["eip155:8453/USDC"]})));
    assert_eq!(bench.sign(&signer, &grant).await, Err(Code::SignerAsset));
}
