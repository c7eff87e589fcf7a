//! What a grant must be, and what is signed for it.

use bursar_receipt::{Code, Decision, GATEWAY_AUDIENCE, Grant, ISSUER, Receipt, ReceiptKey, Sign, SignRequest};
use bursar_signer::report;
use serde_json::json;

use crate::{Bench, PAYEE, START, STRANGER};

#[tokio::test]
async fn a_grant_is_signed_under_its_derived_nonce_and_is_on_record() {
    let bench = Bench::new().await;
    let (signer, grant) = (bench.signer(json!({})).await, bench.grant(1100));
    assert_eq!(signer.payer().await.unwrap().address, bench.wallet.address());
    assert_eq!(bench.sign(&signer, &grant).await, bench.expected(&grant));

    let row = json!({
        "receiptId": grant.receipt_id,
        "recordedAt": "2027-01-15T08:00:00Z",
        "network": "eip155:84532",
        "asset": grant.action.payment.asset,
        "payer": bench.wallet.address(),
        "payTo": PAYEE,
        "amount": "1100",
        "nonce": grant.receipt_id.nonce(grant.canonical_digest),
        "validBefore": START + 60,
    });
    assert_eq!(json!(report::payments(&bench.store, Some(PAYEE), 10).await.unwrap()), json!([row]));
    assert_eq!(report::payments(&bench.store, Some(STRANGER), 10).await.unwrap(), []);
    let day = json!({"date": "2027-01-15", "signed": {"currency": "USD", "micros": 1100}});
    assert_eq!(json!(report::days(&bench.store, 10).await.unwrap()), json!([day]));
}

#[tokio::test]
async fn each_asset_is_signed_under_its_own_domain() {
    let bench = Bench::new().await;
    let assets = ["eip155:84532/USDC", "eip155:8453/USDC", "eip155:1/DAI"];
    let signer = bench.signer(json!({"assets": assets, "maxPerPayment": "$1"})).await;
    for asset in assets {
        let grant = bench.grant_in(asset, 5, |payment| payment.valid_after = START - 600);
        assert_eq!(bench.sign(&signer, &grant).await, bench.expected(&grant), "{asset}");
    }
}

#[tokio::test]
async fn nothing_but_a_current_grant_from_the_authority_is_signed() {
    let bench = Bench::new().await;
    let (signer, good) = (bench.signer(json!({})).await, bench.grant(1100));
    let changed = |change: fn(&mut Grant)| {
        let mut grant = good.clone();
        change(&mut grant);
        bench.authority.sign_grant(&grant)
    };
    let receipt = Receipt {
        v: good.v,
        receipt_id: good.receipt_id,
        decision: Decision::Permit,
        canonical_digest: good.canonical_digest,
        policy_version: "any".into(),
        reservation_ref: None,
        payment_id_digest: None,
        issuer: ISSUER.into(),
        audience: good.audience.clone(),
        issued_at: good.issued_at,
        expires_at: good.expires_at,
    };
    let (genuine, dearer) = (bench.request(&good).grant, bench.request(&bench.grant(2200)).grant);
    let spliced = format!("{}.{}", dearer.rsplit_once('.').unwrap().0, genuine.rsplit_once('.').unwrap().1);
    let payment = |change: fn(&mut bursar_receipt::Payment)| bench.request(&bench.grant_with(change)).grant;

    for (grant, reason) in [
        (String::new(), "well-formed"),
        (good.canonical_digest.to_string(), "well-formed"),
        (bench.authority.sign_receipt(&receipt), "another kind of token"),
        (ReceiptKey::from_seed(&[8; 32]).sign_grant(&good), "not in receiptKeys"),
        ("x".repeat(300_000), "limit of 262144 bytes"),
        (changed(|grant| grant.attribution.task = Some("x".repeat(256))), "limit of 255 bytes"),
        (changed(|grant| grant.attribution.target = "x".repeat(1025)), "limit of 1024 bytes"),
        (spliced, "does not verify"),
        (changed(|grant| grant.issuer = "another".into()), "another issuer"),
        (changed(|grant| grant.audience = GATEWAY_AUDIENCE.into()), "another audience"),
        (changed(|grant| grant.expires_at = START), "expired"),
        (changed(|grant| grant.action.payment.amount += 1), "does not match its digest"),
        (payment(|payment| payment.scheme = "upto".into()), "scheme"),
        (payment(|payment| payment.payer = STRANGER), "the signer's wallet is"),
        (payment(|payment| payment.valid_before = START), "no longer be settled"),
        (payment(|payment| payment.valid_after = payment.valid_before), "no longer be settled"),
    ] {
        let refusal = signer.sign(SignRequest { grant }).await.unwrap_err();
        assert!(refusal.code == Code::GrantInvalid && refusal.message.contains(reason), "{reason}: {refusal}");
    }
    assert_eq!(bench.ledger().await, (0, vec![]));
    let metrics = bench.host.metrics.encode();
    assert!(metrics.contains(r#"bursar_refusals_total{role="signer",code="GRANT_INVALID"} 16"#), "{metrics}");
}
