//! The signer when its database fails, and over a database from an earlier version.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

use bursar_receipt::{Code, Sign};
use bursar_signer::{SCHEMA, Signer, report};
use bursar_store::{Access, Fault, Location, Store};
use serde_json::{Value, json};

use crate::Bench;

/// A signer whose operations of one kind fail while the switch is on.
fn faulty(bench: &Bench, failing: Access, fault: Fault) -> (Signer, Arc<AtomicBool>) {
    let switch = Arc::new(AtomicBool::new(true));
    let on = switch.clone();
    let store =
        bench.store.with_faults(move |access| (access == failing && on.load(Ordering::SeqCst)).then_some(fault));
    (Signer::new(bench.settings(json!({})), store, bench.host.clone()), switch)
}

#[tokio::test]
async fn no_signature_leaves_without_an_acknowledged_record_and_the_retry_counts_once() {
    for (fault, on_record) in [(Fault::BeforeCommit, (0, vec![])), (Fault::AfterCommit, (1, vec![1100]))] {
        let bench = Bench::new().await;
        let ((signer, switch), grant) = (faulty(&bench, Access::Write, fault), bench.grant(1100));
        assert_eq!(bench.sign(&signer, &grant).await, Err(Code::Unavailable));
        assert_eq!(bench.ledger().await, on_record);

        switch.store(false, Ordering::SeqCst);
        assert_eq!(bench.sign(&signer, &grant).await, bench.expected(&grant));
        assert_eq!(bench.ledger().await, (1, vec![1100]));
    }
}

#[tokio::test]
async fn the_probe_fails_while_the_database_is_down_or_takes_no_writes_and_recovers_by_itself() {
    let bench = Bench::new().await;
    for failing in [Access::Read, Access::Write] {
        let (signer, switch) = faulty(&bench, failing, Fault::BeforeCommit);
        assert_eq!(bench.sign(&signer, &bench.grant(1100)).await.is_err(), failing == Access::Write);
        for _ in 0..2 {
            assert_eq!(signer.payer().await.unwrap_err().code, Code::Unavailable);
        }
        switch.store(false, Ordering::SeqCst);
        assert_eq!(signer.payer().await.unwrap().address, bench.wallet.address());
    }
}

/// `fixtures/N.db` was written at schema version N, and `N.json` is what its reports said then.
#[tokio::test]
async fn a_database_of_each_schema_version_opens_whole_and_its_day_still_counts() {
    for version in 1..SCHEMA.migrations.len() {
        let bench = Bench::new().await;
        let fixture = format!("{}/tests/signer/fixtures/{version}", env!("CARGO_MANIFEST_DIR"));
        let folder = bench.database.data_dir().join("earlier");
        std::fs::create_dir(&folder).unwrap();
        std::fs::copy(format!("{fixture}.db"), folder.join("signer.db")).unwrap();
        let store = Store::open(&Location::sqlite(folder), &SCHEMA).await.unwrap();

        let (payments, days) = (report::payments(&store, None, 10).await, report::days(&store, 10).await);
        let then: Value = serde_json::from_slice(&std::fs::read(format!("{fixture}.json")).unwrap()).unwrap();
        assert_eq!(json!({"payments": payments.unwrap(), "days": days.unwrap()}), then);

        let record = report::record(&store, None, 10).await.unwrap();
        assert!(!record.is_empty() && record.iter().all(|payment| payment.purchase.is_none()));

        let signer = Signer::new(bench.settings(json!({"maxPerDay": "7000 units"})), store, bench.host.clone());
        assert_eq!(bench.sign(&signer, &bench.grant(901)).await, Err(Code::SignerLimit));
        bench.sign(&signer, &bench.grant(900)).await.unwrap();
    }
}
