//! Old payments leave the record, and none of them can be signed again.

use bursar_receipt::{Code, Grant};
use serde_json::json;

use crate::{Bench, START};

const DAY: u64 = 86_400;
const LATER: u64 = START + 70 * DAY;

#[tokio::test]
async fn old_payments_are_deleted_only_under_retention_and_their_receipts_are_never_signed_again() {
    let bench = Bench::new().await;
    let (keeping, pruning) = (bench.signer(json!({})).await, bench.signer(json!({"retention": "35d"})).await);
    let old = bench.grant(1100);
    bench.sign(&keeping, &old).await.unwrap();
    for day in 0..=35 {
        pruning.prune().await.unwrap();
        bench.set_clock(LATER + day * DAY);
        bench.sign(&keeping, &bench.grant(1200)).await.unwrap();
    }
    keeping.prune().await.unwrap();
    let (payments, days) = bench.ledger().await;
    assert_eq!((payments, days.len()), (37, 37));
    pruning.prune().await.unwrap();
    assert_eq!(bench.ledger().await, (36, days.clone()));

    // Setting the clock back does not bring the receipt back into use.
    for now in [LATER + 35 * DAY, START] {
        bench.set_clock(now);
        let repeated = Grant { issued_at: now, expires_at: now + 120, ..old.clone() };
        for grant in [repeated, Grant { receipt_id: old.receipt_id, ..bench.grant(1300) }] {
            assert_eq!(bench.sign(&keeping, &grant).await, Err(Code::GrantInvalid));
        }
    }
    assert_eq!(bench.ledger().await, (36, days));
}

#[tokio::test]
async fn a_clock_that_jumps_ahead_deletes_no_recent_payment() {
    let bench = Bench::new().await;
    let signer = bench.signer(json!({"retention": "35d"})).await;
    for now in (0..34).map(|day| START + day * DAY).chain([START + 1000 * DAY, START + 2000 * DAY, START + 34 * DAY]) {
        bench.set_clock(now);
        bench.sign(&signer, &bench.grant(1100)).await.unwrap();
        signer.prune().await.unwrap();
    }
    assert_eq!(bench.ledger().await.0, 37);
}
