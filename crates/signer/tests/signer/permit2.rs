//! Grants for `upto`, and for `exact` over Permit2.

use alloy_primitives::Address;
use bursar_devnet::Devnet;
use bursar_receipt::{Code, Grant, Payment, Sign, SignRequest};
use bursar_scheme::permit2::{self, Proxy};
use bursar_signer::report;
use bursar_testkit::permit::SignedPermit;
use bursar_testkit::wallet::Transfer;
use serde_json::json;

use crate::{Bench, PAYEE, STRANGER};

const FACILITATOR: Address = Address::repeat_byte(0x33);
const UPTO: Proxy = Proxy::Upto { facilitator: FACILITATOR };

#[tokio::test]
async fn the_signature_for_each_proxy_settles_on_the_devnet_once() {
    let (bench, devnet) = (Bench::new().await, Devnet::start().await.unwrap());
    let (signer, payer) = (bench.signer(json!({"maxValidity": "1h"})).await, bench.wallet.address());
    devnet.fund(payer, 5000);
    devnet.fund(FACILITATOR, 0);
    devnet.allow(payer, 5000);
    bench.set_clock(devnet.time());
    let valid_before = devnet.time() + 3600;

    for (proxy, charge) in [(Proxy::Exact, 1000), (UPTO, 400)] {
        let grant = through(&bench, proxy, 1000, |payment| payment.valid_before = valid_before);
        let signature = bench.sign(&signer, &grant).await.unwrap();
        assert_eq!(bench.sign(&signer, &grant).await, Ok(signature));

        let transfer = Transfer {
            valid_after: 0,
            nonce: grant.receipt_id.nonce(grant.canonical_digest),
            ..bench.wallet.transfer(&bursar_devnet::asset(), PAYEE, 1000, valid_before)
        };
        let (callee, calldata) = SignedPermit { transfer, proxy, signature: signature.0.into() }.settlement(charge);
        assert!(devnet.call(FACILITATOR, callee, calldata.clone()).is_some());
        assert!(devnet.call(FACILITATOR, callee, calldata).is_none());

        let recorded = report::record(&bench.store, None, 10).await.unwrap();
        assert!(recorded.iter().any(|it| it.payment == grant.action.payment), "the record lacks its instrument");
    }
    assert_eq!((devnet.balance(PAYEE), bench.ledger().await), (1400, (2, vec![2000])));
}

#[tokio::test]
async fn the_limits_count_the_maximum_of_an_upto_grant() {
    let bench = Bench::new().await;
    let signer = bench.signer(json!({"maxPerPayment": "1000 units", "maxPerDay": "1500 units"})).await;
    let upto = |maximum| through(&bench, UPTO, maximum, |_| {});
    for (grant, refusal) in [
        (upto(1001), Some(Code::SignerLimit)),
        (Grant { ceiling_units: 999, ..upto(1000) }, Some(Code::SignerLimit)),
        (through(&bench, UPTO, 1, |payment| payment.pay_to = STRANGER), Some(Code::SignerPayee)),
        (upto(1000), None),
        (upto(501), Some(Code::SignerLimit)),
        (upto(500), None),
        (bench.grant(1), Some(Code::SignerLimit)),
    ] {
        assert_eq!(bench.sign(&signer, &grant).await.err(), refusal, "{grant:?}");
    }
    assert_eq!(bench.ledger().await, (2, vec![1500]));
}

#[tokio::test]
async fn a_genuine_grant_that_is_not_exactly_a_known_instrument_is_refused_and_not_recorded() {
    let bench = Bench::new().await;
    let signer = bench.signer(json!({})).await;
    let changed = |proxy, change: fn(&mut Payment)| through(&bench, proxy, 1000, change);
    for grant in [
        changed(UPTO, |it| it.spender = Some(STRANGER)),
        changed(UPTO, |it| it.spender = Some(permit2::ADDRESS)),
        changed(UPTO, |it| it.spender = Some(Proxy::EXACT)),
        changed(UPTO, |it| it.spender = None),
        changed(UPTO, |it| it.facilitator = None),
        changed(UPTO, |it| it.facilitator = Some(Address::ZERO)),
        changed(UPTO, |it| it.asset_transfer_method = None),
        changed(UPTO, |it| it.asset_transfer_method = Some("eip3009".into())),
        changed(UPTO, |it| it.asset_transfer_method = Some("Permit2".into())),
        changed(UPTO, |it| it.scheme = "exact".into()),
        changed(Proxy::Exact, |it| it.spender = Some(STRANGER)),
        changed(Proxy::Exact, |it| it.spender = Some(Proxy::UPTO)),
        changed(Proxy::Exact, |it| it.facilitator = Some(FACILITATOR)),
        changed(Proxy::Exact, |it| it.asset_transfer_method = None),
        changed(Proxy::Exact, |it| it.asset_transfer_method = Some("erc7710".into())),
        bench.grant_with(|it| it.facilitator = Some(FACILITATOR)),
        bench.grant_with(|it| it.asset_transfer_method = Some("eip3009".into())),
    ] {
        let refusal = signer.sign(bench.request(&grant)).await.unwrap_err();
        assert!(refusal.code == Code::GrantInvalid && refusal.message.contains("spender"), "{grant:?}: {refusal}");
    }
    assert_eq!(bench.ledger().await, (0, vec![]));
}

#[tokio::test]
async fn a_grant_that_was_altered_after_the_authority_signed_it_is_refused_and_not_recorded() {
    let bench = Bench::new().await;
    let (signer, good) = (bench.signer(json!({})).await, through(&bench, UPTO, 1000, |_| {}));
    let genuine = bench.request(&good).grant;
    let changes: [fn(&mut Payment); 5] = [
        |it| it.facilitator = Some(STRANGER),
        |it| it.spender = Some(STRANGER),
        |it| it.amount += 1,
        |it| it.valid_before += 1,
        |it| (it.scheme, it.spender, it.facilitator) = ("exact".into(), Some(Proxy::EXACT), None),
    ];
    for change in changes {
        let mut altered = good.clone();
        change(&mut altered.action.payment);
        let stale_digest = bench.request(&altered).grant;
        altered.canonical_digest = altered.action.digest();
        let body = bench.request(&altered).grant;
        let stale_signature = format!("{}.{}", body.rsplit_once('.').unwrap().0, genuine.rsplit_once('.').unwrap().1);

        for (grant, reason) in [(stale_digest, "does not match its digest"), (stale_signature, "does not verify")] {
            let refusal = signer.sign(SignRequest { grant }).await.unwrap_err();
            assert!(refusal.code == Code::GrantInvalid && refusal.message.contains(reason), "{reason}: {refusal}");
        }
    }
    assert_eq!(bench.ledger().await, (0, vec![]));
    bench.sign(&signer, &good).await.unwrap();
}

/// A grant for at most `amount` units through `proxy`, with `change` made before the authority signs it.
fn through(bench: &Bench, proxy: Proxy, amount: u128, change: impl FnOnce(&mut Payment)) -> Grant {
    bench.grant_in("eip155:84532/USDC", amount, |payment| {
        (payment.asset_transfer_method, payment.spender) = (Some("permit2".into()), Some(proxy.address()));
        if let Proxy::Upto { facilitator } = proxy {
            (payment.scheme, payment.facilitator) = ("upto".into(), Some(facilitator));
        }
        change(payment);
    })
}
