//! `upto`, and `exact` over Permit2.

use alloy_primitives::{B256, U256};
use alloy_sol_types::SolValue;
use bursar_chain::ChainError;
use bursar_devnet::{TOKEN, WALLET_FACTORY};
use bursar_money::{Address, Asset};
use bursar_scheme::permit2::{self, Allowance, Proxy};
use bursar_testkit::permit::SignedPermit;
use bursar_testkit::wallet::{Transfer, Wallet};
use futures_util::future::join_all;
use serde_json::{Value, json};

use crate::world::{FUNDS, Instance, NO_WAIT, World, hash, request, until};

const ALLOWANCE: u128 = 10_000;
const NONCE_USED: &str = "permit2_invalid_nonce";
const NO_ALLOWANCE: &str = "permit2_allowance_required";
const NO_BALANCE: &str = "permit2_insufficient_balance";

#[tokio::test]
async fn upto_is_verified_at_its_ceiling_and_settled_once_for_its_charge() {
    let world = allowing().await;
    let (facilitator, signed) = (world.start("").await, upto(&world, 1000));
    let payer = world.payer.address().to_string();
    assert_eq!(facilitator.post("/verify", charging(&signed, 1000)).await.1, json!({"isValid": true, "payer": payer}));
    assert_eq!(verify(&facilitator, &signed, 400).await, "permit2_amount_mismatch");

    let answers = join_all((0..5).map(|_| settle_to_the_end(&facilitator, &signed, 400))).await;

    let transaction = hash(&answers[0]);
    let expected = json!({"success": true, "payer": payer, "transaction": transaction, "network": "eip155:84532", "amount": "400"});
    assert!(answers.iter().all(|answer| *answer == expected), "{answers:?}");
    assert_eq!((world.earned(), allowance(&world), world.mined().await), (400, ALLOWANCE - 400, 1));
    let row = world.journal().await.remove(0);
    assert_eq!((row.amount.as_str(), row.max_amount.as_deref(), row.transaction), ("400", Some("1000"), transaction));
    assert_eq!(verify(&facilitator, &signed, 1000).await, NONCE_USED);
}

#[tokio::test]
async fn exact_over_permit2_settles_for_its_whole_amount_and_no_other() {
    let world = allowing().await;
    let (facilitator, signed) = (world.start("").await, permit(&world, Proxy::Exact, 1000));
    for amount in [0, 999, 1001] {
        assert_eq!(settle(&facilitator, &signed, amount).await, "permit2_amount_mismatch");
    }
    assert_eq!(verify(&facilitator, &signed, 1000).await, "ok");

    let answer = settle_to_the_end(&facilitator, &signed, 1000).await;

    assert_eq!((&answer["success"], answer.get("amount")), (&json!(true), None));
    assert_eq!((world.earned(), allowance(&world)), (1000, ALLOWANCE - 1000));
}

#[tokio::test]
async fn ten_concurrent_upto_settlements_all_land_down_to_the_last_unit_of_the_allowance() {
    let world = World::new().await;
    world.devnet.allow(world.payer.address(), 550);
    let facilitator = world.start("").await;
    let payments: Vec<_> = (1..=10).map(|step| (upto(&world, 100), step * 10)).collect();

    let answers = join_all(payments.iter().map(|(it, charge)| settle_to_the_end(&facilitator, it, *charge))).await;

    for ((_, charge), answer) in payments.iter().zip(answers) {
        assert_eq!((&answer["success"], &answer["amount"]), (&json!(true), &json!(charge.to_string())), "{answer}");
    }
    assert_eq!((world.earned(), allowance(&world), world.mined().await), (550, 0, 10));
}

#[tokio::test]
async fn a_repeat_with_another_charge_is_refused_while_pending_and_after() {
    let world = allowing().await;
    let (facilitator, signed) = (world.start(NO_WAIT).await, upto(&world, 1000));
    let assert_others_refused = async || {
        for charge in [0, 399, 1000] {
            let (_, answer) = facilitator.post("/settle", charging(&signed, charge)).await;
            assert_eq!((&answer["errorReason"], answer.get("amount")), (&json!(NONCE_USED), None));
        }
    };
    world.devnet.pause();
    assert_eq!(settle(&facilitator, &signed, 400).await, "settlement_pending");
    assert_others_refused().await;

    world.devnet.resume();
    world.finished().await;

    assert_others_refused().await;
    assert_eq!(settle(&facilitator, &signed, 400).await, "ok");
    assert_eq!((world.earned(), world.mined().await), (400, 1));
}

#[tokio::test]
async fn of_many_charges_for_one_payment_on_two_instances_only_the_one_that_is_paid_succeeds() {
    let world = allowing().await;
    let (instances, signed) = ([world.start("").await, world.start("").await], upto(&world, 1000));

    let charges = instances.iter().cycle().zip((0..8).rev());
    let answers = join_all(charges.map(|(instance, charge)| settle_to_the_end(instance, &signed, charge))).await;

    let paid: Vec<_> = answers.iter().filter(|it| it["success"] == true).map(|it| it["amount"].clone()).collect();
    assert_eq!(paid, [world.earned().to_string()]);
}

#[tokio::test]
async fn a_charge_of_zero_needs_no_funds_or_gas_and_ends_the_payment() {
    let mut world = World::new().await;
    world.relayer = Wallet::random();
    let (facilitator, signed) = (world.start("").await, upto(&world, 1000));
    let forged = Wallet::random().sign_permit(signed.transfer.clone(), signed.proxy);
    assert_eq!(settle(&facilitator, &forged, 0).await, "invalid_permit2_signature");

    let payer = world.payer.address().to_string();
    let expected =
        json!({"success": true, "payer": payer, "transaction": "", "network": "eip155:84532", "amount": "0"});
    for _ in 0..2 {
        assert_eq!(facilitator.post("/settle", charging(&signed, 0)).await, (200, expected.clone()));
    }

    world.devnet.fund(world.relayer.address(), 0);
    world.devnet.allow(world.payer.address(), ALLOWANCE);
    let other = world.start("reportOnce: true").await;
    assert_eq!([verify(&other, &signed, 1000).await, settle(&other, &signed, 1).await], [NONCE_USED; 2]);
    let next = upto(&world, 1000);
    assert_eq!([settle(&other, &next, 0).await, settle(&other, &next, 0).await], ["ok", NONCE_USED]);
    assert_eq!((world.earned(), world.mined().await), (0, 0));
}

#[tokio::test]
async fn each_fault_has_the_official_reason_and_costs_no_gas() {
    let world = allowing().await;
    let facilitator = world.start("").await;
    let (good, now, other) = (upto(&world, 1000), world.devnet.time(), Address::repeat_byte(0x22));
    let with = |path: &str, value: Value| {
        let mut body = charging(&good, 1000);
        *body.pointer_mut(path).unwrap() = value;
        body
    };
    let carrying =
        |signed: SignedPermit| with("/paymentPayload/payload", signed.payment(&Value::Null)["payload"].clone());
    let signing = |transfer| carrying(world.payer.sign_permit(transfer, good.proxy));
    let elsewhere = permit(&world, Proxy::Upto { facilitator: other }, 1000);
    let used = permit(&world, Proxy::Exact, 1);
    let (proxy, calldata) = used.settlement(1);
    world.devnet.call(world.payer.address(), proxy, calldata).unwrap();
    let (transfer, another_token) = (|| world.transfer(1000), Asset { address: other, ..bursar_devnet::asset() });

    let cases = [
        (
            with("/paymentPayload/payload", request(&world.sign(1000))["paymentPayload"]["payload"].clone()),
            "unsupported_payload_type",
        ),
        (with("/paymentPayload/accepted/scheme", json!("exact")), "invalid_upto_evm_scheme"),
        (with("/paymentPayload/accepted/network", json!("eip155:8453")), "invalid_upto_evm_network_mismatch"),
        (with("/paymentPayload/payload/permit2Authorization/spender", json!(other)), "invalid_permit2_spender"),
        (carrying(permit(&world, Proxy::Exact, 1000)), "invalid_permit2_spender"),
        (signing(Transfer { to: other, ..transfer() }), "invalid_permit2_recipient_mismatch"),
        (carrying(elsewhere.clone()), "upto_facilitator_mismatch"),
        (charging(&elsewhere, 1000), "upto_facilitator_mismatch"),
        (signing(Transfer { valid_before: now + 1, ..transfer() }), "permit2_deadline_expired"),
        (signing(Transfer { valid_after: now + 500, ..transfer() }), "permit2_not_yet_valid"),
        (signing(world.transfer(1001)), "permit2_amount_mismatch"),
        (charging(&upto(&world, 0), 0), "invalid_payment_requirements"),
        (signing(Transfer { asset: another_token, ..transfer() }), "permit2_token_mismatch"),
        (carrying(Wallet::random().sign_permit(transfer(), good.proxy)), "invalid_permit2_signature"),
        (signing(Transfer { nonce: used.transfer.nonce, ..transfer() }), NONCE_USED),
        (charging(&upto(&world, FUNDS), FUNDS), NO_BALANCE),
        (charging(&upto(&world, ALLOWANCE), ALLOWANCE), NO_ALLOWANCE),
    ];
    for (body, reason) in cases {
        let (status, verdict) = facilitator.post("/verify", &body).await;
        assert_eq!((status, &verdict["invalidReason"]), (200, &json!(reason)), "{body}");
        assert_eq!(verdict["payer"], world.payer.address().to_string());
        let (status, answer) = facilitator.post("/settle", &body).await;
        assert_eq!(
            (status, &answer["errorReason"], &answer["transaction"]),
            (200, &json!(reason), &json!("")),
            "{body}"
        );
    }
    assert_eq!(settle(&facilitator, &good, 1001).await, "invalid_upto_evm_payload_settlement_exceeds_amount");
    assert_eq!(settle(&facilitator, &elsewhere, 0).await, "upto_facilitator_mismatch");
    assert_eq!((world.earned(), world.mined().await, world.journal().await.len()), (1, 0, 0));
}

#[tokio::test]
async fn verify_needs_the_ceiling_covered_and_settle_only_the_charge_after_what_is_on_its_way() {
    let world = allowing().await;
    let facilitator = world.start(NO_WAIT).await;
    let verify_ceiling = async |units| verify(&facilitator, &upto(&world, units), units).await;
    world.devnet.pause();

    // This one promises its charge, and not its ceiling.
    assert_eq!(settle(&facilitator, &upto(&world, 2 * FUNDS), ALLOWANCE - 100).await, "settlement_pending");
    assert_eq!([verify_ceiling(101).await, verify_ceiling(100).await], [NO_ALLOWANCE, "ok"]);
    // An EIP-3009 payment takes from the balance alone.
    facilitator.submit(&world.sign(FUNDS - ALLOWANCE)).await;
    assert_eq!(verify_ceiling(100).await, "ok");
    facilitator.submit(&world.sign(50)).await;
    assert_eq!([verify_ceiling(51).await, verify_ceiling(50).await], [NO_BALANCE, "ok"]);
    let last = upto(&world, 1000);
    assert_eq!(settle(&facilitator, &last, 51).await, NO_BALANCE);
    assert_eq!(settle(&facilitator, &last, 50).await, "settlement_pending");

    world.devnet.resume();
    assert!(world.finished().await.iter().all(|row| row.state == "settled"));
    assert_eq!((world.earned(), allowance(&world)), (FUNDS, 50));
}

#[tokio::test]
async fn a_permit2_nonce_is_shared_by_both_proxies_and_not_with_the_tokens_own() {
    let world = allowing().await;
    let (facilitator, first) = (world.start(NO_WAIT).await, upto(&world, 100));
    world.devnet.pause();
    settle(&facilitator, &first, 1).await;

    let exact = world.payer.sign_permit(first.transfer.clone(), Proxy::Exact);
    assert_eq!(settle(&facilitator, &exact, 100).await, NONCE_USED);
    facilitator.submit(&world.payer.sign(first.transfer.clone())).await;

    world.devnet.resume();
    world.finished().await;
    assert_eq!((world.earned(), world.mined().await), (101, 2));
}

#[tokio::test]
async fn a_contract_wallet_pays_through_both_proxies_once_it_is_deployed_and_has_an_allowance() {
    let (world, owner) = (World::new().await, Wallet::random());
    let facilitator = world.start(&format!("walletFactories: ['{WALLET_FACTORY}']")).await;
    let (wallet, deployment) = world.devnet.plan_wallet(owner.address());
    world.devnet.fund(wallet, 100);
    let metered = Proxy::Upto { facilitator: world.relayer.address() };
    let by = |signer: &Wallet, proxy| signer.sign_permit(Transfer { from: wallet, ..world.transfer(8) }, proxy);
    let mut wrapped = by(&owner, metered);
    let wrapper = (WALLET_FACTORY, deployment, wrapped.signature).abi_encode_params();
    wrapped.signature = [wrapper, [0x64, 0x92].repeat(16)].concat().into();
    assert_eq!(verify(&facilitator, &wrapped, 8).await, NO_ALLOWANCE);

    world.devnet.deploy_wallet(owner.address());
    let allowance = Allowance { owner: wallet, units: 100, nonce: U256::ZERO, deadline: u64::MAX };
    let signature = owner.sign_digest(allowance.signing_hash(&bursar_devnet::asset()));
    world.devnet.call_token(owner.address(), allowance.calldata(signature[..].try_into().unwrap())).unwrap();
    for (signed, charge) in
        [(wrapped, 1), (by(&owner, metered), 2), (by(&owner, metered), 0), (by(&owner, Proxy::Exact), 8)]
    {
        assert_eq!(verify(&facilitator, &signed, 8).await, "ok");
        assert_eq!(settle_to_the_end(&facilitator, &signed, charge).await["success"], true);
    }
    for charge in [0, 4] {
        assert_eq!(settle(&facilitator, &by(&Wallet::random(), metered), charge).await, "invalid_permit2_signature");
    }
    assert_eq!((world.earned(), world.devnet.balance(wallet), world.mined().await), (11, 89, 3));
}

#[tokio::test]
async fn a_riding_permit_is_never_sent_and_the_standing_allowance_decides() {
    let world = World::new().await;
    let (facilitator, owner) = (world.start("").await, world.payer.address());
    let riding = Allowance { owner, units: 1000, nonce: U256::ZERO, deadline: world.devnet.time() + 600 };
    let mut body = charging(&upto(&world, 1000), 1000);
    body["paymentPayload"]["extensions"]["eip2612GasSponsoring"]["info"] = json!({
        "from": owner, "asset": TOKEN, "spender": permit2::ADDRESS, "amount": "1000", "nonce": "0", "version": "1",
        "deadline": riding.deadline.to_string(),
        "signature": world.payer.sign_digest(riding.signing_hash(&bursar_devnet::asset())),
    });
    assert_eq!(facilitator.post("/verify", &body).await.1["invalidReason"], NO_ALLOWANCE);
    assert_eq!(facilitator.post("/settle", &body).await.1["errorReason"], NO_ALLOWANCE);

    world.devnet.allow(owner, ALLOWANCE);
    until(async || facilitator.post("/settle", &body).await.1["success"] == true).await;
    assert_eq!((world.earned(), allowance(&world)), (1000, ALLOWANCE - 1000));
}

#[tokio::test]
async fn without_the_contracts_upto_is_not_listed_and_nothing_succeeds() {
    let world = allowing().await;
    let is_listed = async |facilitator: &Instance| facilitator.get("/supported").await.1.contains("upto");
    for missing in [Proxy::UPTO, permit2::ADDRESS] {
        world.provider.intercept(move |call| {
            let is_asked = call["method"] == "eth_getCode" && call["params"][0] == json!(missing);
            is_asked.then(|| Ok(json!({"id": call["id"], "result": "0x"})))
        });
        let (facilitator, signed) = (world.start("").await, upto(&world, 1000));
        assert!(!is_listed(&facilitator).await);
        assert_eq!(verify(&facilitator, &signed, 1000).await, "permit2_proxy_not_deployed");
        for charge in [0, 400] {
            assert_eq!(settle(&facilitator, &signed, charge).await, "permit2_proxy_not_deployed");
        }
    }
    assert_eq!((world.earned(), world.mined().await), (0, 0));

    let node_down = |_: &Value| Some(Err(ChainError::Unreachable("refused".into())));
    world.provider.intercept(node_down);
    let facilitator = world.start("").await;
    assert!(!is_listed(&facilitator).await);
    world.provider.stop_intercepting();
    until(async || is_listed(&facilitator).await).await;
    world.provider.intercept(node_down);
    assert!(is_listed(&facilitator).await);
}

#[tokio::test]
async fn when_another_transaction_spends_the_nonce_first_only_the_same_charge_is_a_success() {
    let world = allowing().await;
    let facilitator = world.start(NO_WAIT).await;
    let run_first = |sender: &Wallet, signed: &SignedPermit, units| -> B256 {
        let (proxy, calldata) = signed.settlement(units);
        world.devnet.call(sender.address(), proxy, calldata).unwrap()
    };
    let (metered, exact) = (upto(&world, 1000), permit(&world, Proxy::Exact, 5));
    world.devnet.pause();
    settle(&facilitator, &metered, 400).await;
    settle(&facilitator, &exact, 5).await;
    run_first(&world.relayer, &metered, 300);
    let theirs = run_first(&world.payer, &exact, 5);
    world.devnet.resume();

    assert_eq!(world.finished().await[1].reason.as_deref(), Some(NONCE_USED));
    assert_eq!(settle(&facilitator, &metered, 400).await, NONCE_USED);
    let answer = settle_to_the_end(&facilitator, &exact, 5).await;
    assert_eq!((&answer["success"], hash(&answer), world.earned()), (&json!(true), theirs, 305));
}

#[tokio::test]
async fn an_allowance_that_is_revoked_before_the_block_fails_the_settlement() {
    let world = allowing().await;
    let (facilitator, signed) = (world.start(NO_WAIT).await, upto(&world, 1000));
    world.devnet.pause();
    settle(&facilitator, &signed, 400).await;
    world.devnet.allow(world.payer.address(), 0);
    world.devnet.resume();

    assert_eq!(world.finished().await[0].reason.as_deref(), Some("invalid_transaction_state"));
    assert_eq!((settle(&facilitator, &signed, 400).await.as_str(), world.earned()), (NO_ALLOWANCE, 0));

    // The signature is now on chain for anyone to read, and only the seller's charge may be tried again.
    world.devnet.allow(world.payer.address(), ALLOWANCE);
    for charge in [0, 1, 1000] {
        assert_eq!(settle(&facilitator, &signed, charge).await, NONCE_USED);
    }
    assert_eq!(settle_to_the_end(&facilitator, &signed, 400).await["success"], true);
    assert_eq!(world.earned(), 400);
}

#[tokio::test]
async fn a_facilitator_that_anyone_can_reach_lets_nobody_choose_a_charge() {
    let world = allowing().await;
    let (facilitator, signed) = (world.start("bind: 0.0.0.0").await, upto(&world, 1000));

    assert!(!facilitator.get("/supported").await.1.contains("upto"));
    for charge in [0, 1] {
        assert_eq!(settle(&facilitator, &signed, charge).await, "unsupported_scheme");
    }
    assert_eq!(world.earned(), 0);
    assert_eq!(settle_to_the_end(&facilitator, &permit(&world, Proxy::Exact, 1000), 1000).await["success"], true);
    assert_eq!(world.earned(), 1000);
}

pub fn permit(world: &World, proxy: Proxy, max_units: u128) -> SignedPermit {
    world.payer.sign_permit(world.transfer(max_units), proxy)
}

/// The body that the official seller sends: the buyer accepted what was signed, and the seller asks for `units`.
pub fn charging(signed: &SignedPermit, units: u128) -> Value {
    let mut terms = json!({
        "scheme": "exact",
        "network": "eip155:84532",
        "amount": signed.transfer.value.to_string(),
        "asset": TOKEN.to_string(),
        "payTo": signed.transfer.to.to_string(),
        "maxTimeoutSeconds": 600,
        "extra": {"name": "USDC", "version": "2", "assetTransferMethod": "permit2"},
    });
    if let Proxy::Upto { facilitator } = signed.proxy {
        (terms["scheme"], terms["extra"]["facilitatorAddress"]) = (json!("upto"), json!(facilitator.to_string()));
    }
    let payment = signed.payment(&terms);
    terms["amount"] = units.to_string().into();
    json!({"x402Version": 2, "paymentPayload": payment, "paymentRequirements": terms})
}

async fn allowing() -> World {
    let world = World::new().await;
    world.devnet.allow(world.payer.address(), ALLOWANCE);
    world
}

fn allowance(world: &World) -> u128 {
    world.devnet.allowance(world.payer.address())
}

fn upto(world: &World, max_units: u128) -> SignedPermit {
    permit(world, Proxy::Upto { facilitator: world.relayer.address() }, max_units)
}

/// The reason, or `ok`.
async fn verify(facilitator: &Instance, signed: &SignedPermit, units: u128) -> String {
    let (_, verdict) = facilitator.post("/verify", charging(signed, units)).await;
    if verdict["isValid"] == true { "ok" } else { verdict["invalidReason"].as_str().unwrap() }.into()
}

/// The reason, or `ok`.
async fn settle(facilitator: &Instance, signed: &SignedPermit, units: u128) -> String {
    let (_, answer) = facilitator.post("/settle", charging(signed, units)).await;
    if answer["success"] == true { "ok" } else { answer["errorReason"].as_str().unwrap() }.into()
}

async fn settle_to_the_end(facilitator: &Instance, signed: &SignedPermit, units: u128) -> Value {
    facilitator.post_until_decided(&charging(signed, units)).await
}
