//! Old payments leave the record, and none of them can be signed again.

use bursar_receipt::{Code, Grant};
use serde_json::json;

use crate::{Bench, START};

const LATER: u64 = START + 70 * 86_400;

#[tokio::test]
async fn old_payments_are_deleted_only_under_retention_and_their_receipts_are_never_signed_again() {
    let bench = Bench::new().await;
    let (keeping, pruning) = (bench.signer(json!({})).await, bench.signer(json!({"retention": "35d"})).await);
    let old = bench.grant(1100);
    bench.sign(&keeping, &old).await.unwrap();
    bench.set_clock(LATER);
    pruning.prune().await.unwrap();
    assert_eq!(bench.ledger().await.0, 1, "the newest payment stays");

    bench.sign(&keeping, &bench.grant(1200)).await.unwrap();
    keeping.prune().await.unwrap();
    assert_eq!(bench.ledger().await.0, 2);
    pruning.prune().await.unwrap();
    assert_eq!(bench.ledger().await, (1, vec![1200, 1100]));

    let repeated = Grant { issued_at: LATER, expires_at: LATER + 120, ..old.clone() };
    for grant in [repeated, Grant { receipt_id: old.receipt_id, ..bench.grant(1300) }] {
        assert_eq!(bench.sign(&keeping, &grant).await, Err(Code::GrantInvalid));
    }
    assert_eq!(bench.ledger().await, (1, vec![1200, 1100]));
}
