//! Prices with `upTo`, whose charge is worked out after the tool has run.

use std::time::Duration;

use bursar_money::Address;
use bursar_paywall::report::{RevenueFilter, State, revenue};
use bursar_testkit::facilitator::{RELAYER, Settle};
use bursar_testkit::mcp::Script;
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::reply::{McpRequest, Reply, ask, call, identified};
use crate::world::{FUNDS, Instance, PAYEE, PRICE, SECRET, World, eventually, hang_up, report};

const MAX: u128 = 50_000;
const OTHER_ADDRESS: Address = Address::repeat_byte(0xfb);

/// Its tool `llm` charges 10 units a token, and uses 120 of them.
async fn world() -> World {
    let mut world = World::new().await;
    world.config["prices"]["llm"] = json!({ "upTo": "$0.05", "charge": "result._meta.usage.tokens * 10" });
    world.devnet.allow(world.payer.address(), FUNDS);
    uses(&world, json!(120));
    world
}

fn uses(world: &World, tokens: Value) {
    let result = json!({ "content": [{ "type": "text", "text": SECRET }], "_meta": { "usage": { "tokens": tokens } } });
    world.mcp.tool("llm", Script::result(result));
}

async fn start(world: &World) -> Instance {
    let paywall = world.start().await;
    eventually(async || (paywall.get("/readyz").await == 200).then_some(())).await;
    paywall
}

fn llm() -> McpRequest {
    call("llm", json!({ "pages": 3 }))
}

/// The amount that a result says it was charged.
#[track_caller]
fn charged(reply: &Reply) -> u128 {
    assert_eq!(reply.bought(), SECRET);
    reply.result()["_meta"]["x402/payment-response"]["amount"].as_str().unwrap().parse().unwrap()
}

async fn named_address(paywall: &Instance) -> Address {
    serde_json::from_value(paywall.terms(&llm()).await["extra"]["facilitatorAddress"].take()).unwrap()
}

async fn until_confirmed(world: &World) {
    eventually(async || (world.claims_where("confirm_due_ms IS NOT NULL").await == 0).then_some(())).await;
}

#[tokio::test]
async fn the_buyer_signs_for_the_maximum_and_the_charge_is_what_is_taken_booked_and_refunded() {
    let world = world().await;
    let paywall = start(&world).await;
    let terms = paywall.terms(&llm()).await;
    assert_eq!(
        [&terms["scheme"], &terms["amount"], &terms["extra"]["assetTransferMethod"]],
        ["upto", "50000", "permit2"]
    );
    let paid = llm().paying(&world.payment(&paywall, &llm()).await);

    assert_eq!(charged(&paywall.send(&paid).await), 1200);
    until_confirmed(&world).await;
    assert_eq!(charged(&paywall.send(&paid).await), 1200);

    assert_eq!((world.runs_and_takings(), world.devnet.balance(world.payer.address())), ((1, 1200), FUNDS - 1200));
    let [settle] = &world.facilitator.settlements()[..] else { panic!("one settlement") };
    assert_eq!(
        [&settle["paymentRequirements"]["amount"], &settle["paymentPayload"]["accepted"]["amount"]],
        ["1200", "50000"]
    );
    assert_eq!(world.facilitator.verifications()[0].1["paymentRequirements"]["amount"], "50000");
    let sale = world.reaches(State::Settled).await;
    assert_eq!((sale.amount.as_str(), sale.max_amount.as_deref(), sale.value.micros), ("1200", Some("50000"), 1200));
    world.mark_refunded(sale.id).await.unwrap();
    for since in [Timestamp::MIN, sale.at] {
        let rows =
            revenue(&world.store, RevenueFilter { since: Some(since), ..RevenueFilter::default() }).await.unwrap();
        assert_eq!((rows[0].micros, rows[0].refunded_micros), (1200, 1200));
    }
}

#[tokio::test]
async fn a_charge_is_capped_and_may_come_from_a_whole_number_with_a_decimal_point() {
    let world = world().await;
    let paywall = start(&world).await;
    for (tokens, expected) in [(json!(12.0), 120), (json!(5000), MAX), (json!(1_000_000_000), MAX)] {
        uses(&world, tokens);
        assert_eq!(charged(&world.buy(&paywall, &llm()).await), expected);
    }
    assert_eq!(world.runs_and_takings(), (3, 120 + 2 * MAX));
}

#[tokio::test]
async fn a_charge_can_read_the_arguments_and_the_time_that_the_tool_took() {
    let mut world = world().await;
    world.config["prices"]["llm"]["charge"] = json!("arguments.pages * 100 + (elapsedMs >= 20 ? 7 : 0)");
    world.mcp.tool("llm", Script::text(SECRET).delay(Duration::from_millis(20)));
    let paywall = start(&world).await;
    assert_eq!(charged(&world.buy(&paywall, &llm()).await), 307);
    let miscased = paywall.send(&call("llm", json!({ "pages": 0, "Pages": 9 }))).await;
    assert_eq!((miscased.refusal(), world.runs_and_takings()), ((400, "UNPRICEABLE"), (1, 307)));
}

#[tokio::test]
async fn a_charge_of_nothing_is_delivered_with_no_settlement_and_uses_up_the_payment() {
    let world = world().await;
    uses(&world, json!(0));
    let paywall = start(&world).await;
    let payment = world.payment(&paywall, &llm()).await;

    assert_eq!(charged(&paywall.send(&llm().paying(&payment)).await), 0);
    assert_eq!(charged(&paywall.send(&llm().paying(&payment)).await), 0);

    assert_eq!(paywall.send(&call("llm", json!({})).paying(&payment)).await.refusal(), (409, "REPLAY"));
    assert_eq!((world.runs_and_takings(), world.facilitator.settlements().len()), ((1, 0), 0));
    assert_eq!(world.claims_where("state = 'settled' AND confirm_due_ms IS NULL").await, 1);
}

#[tokio::test]
async fn a_charge_that_cannot_be_worked_out_withholds_the_result_and_that_payment_runs_nothing_more() {
    let world = world().await;
    let paywall = start(&world).await;
    for (runs, tokens) in (1..).zip([Value::Null, json!(-1), json!(1.5), json!("12"), json!(i64::MAX)]) {
        uses(&world, tokens);
        let paid = llm().paying(&world.payment(&paywall, &llm()).await);
        for reply in [paywall.send(&paid).await, paywall.send(&paid).await] {
            assert_eq!(reply.refusal(), (402, "INTERRUPTED"));
            assert!(reply.text.contains("cannot work out this call's charge") && !reply.text.contains(SECRET));
        }
        let sale = world.reaches(State::Interrupted).await;
        assert!(sale.amount == "0" && sale.reason.unwrap().contains("its result is withheld: "));
        assert_eq!(world.runs_and_takings(), (runs, 0));
    }
    assert!(world.facilitator.settlements().is_empty());
}

#[tokio::test]
async fn a_settlement_in_doubt_is_sent_again_for_the_stored_charge_whatever_the_price_has_become() {
    let mut world = world().await;
    world.facilitator.settles(Settle::Refuse);
    let first = start(&world).await;
    let paid = llm().paying(&identified(world.payment(&first, &llm()).await, "a"));
    world.leave_in_doubt(&first, &paid).await;
    world.config["prices"]["llm"]["charge"] = json!("40000");
    let second = start(&world).await;
    world.facilitator.settles(Settle::Honestly);

    assert_eq!(charged(&second.send(&paid).await), 1200);

    let settlements = world.facilitator.settlements();
    assert!(settlements.len() > 1 && settlements.iter().all(|it| it["paymentRequirements"]["amount"] == "1200"));
    assert_eq!(world.runs_and_takings(), (1, 1200));
}

#[tokio::test]
async fn a_collected_result_says_what_the_first_payment_was_charged() {
    let world = world().await;
    let paywall = start(&world).await;
    world.pay_and_hang_up(&paywall, &llm().paying(&world.payment(&paywall, &llm()).await)).await;
    assert_eq!(charged(&world.buy(&paywall, &llm()).await), 1200);
    assert_eq!((world.runs_and_takings(), world.revenue().await), ((1, 1200), (1, 1200)));
}

#[tokio::test]
async fn ten_calls_at_once_all_pay_and_open_maximums_never_exceed_the_allowance_or_the_balance() {
    for (allowance, calls) in [(10 * MAX, 10), (2 * MAX + 1, 2), (u128::MAX, 20)] {
        let world = world().await;
        world.devnet.allow(world.payer.address(), allowance);
        let paywall = start(&world).await;
        world.mcp.hold();
        let mut running = Vec::new();
        for _ in 0..calls {
            running.push(paywall.begin(&llm().paying(&world.payment(&paywall, &llm()).await)));
        }
        world.mcp.wait_for_runs(calls).await;

        world.buy(&paywall, &llm()).await.assert_waits("PAYMENT_IN_PROGRESS");

        world.mcp.release();
        for call in running {
            assert_eq!(charged(&call.await.unwrap()), 1200);
        }
        assert_eq!(world.runs_and_takings(), (calls, calls as u128 * 1200));
    }
}

#[tokio::test]
async fn an_allowance_below_the_maximum_runs_nothing_with_or_without_another_call_open() {
    let world = world().await;
    world.devnet.allow(world.payer.address(), MAX - 1);
    let paywall = start(&world).await;
    assert_eq!(world.buy(&paywall, &llm()).await.refusal(), (412, "ALLOWANCE_NEEDED"));
    world.mcp.hold();
    let open = paywall.begin(&report().paying(&world.payment(&paywall, &report()).await));
    world.mcp.wait_for_runs(1).await;
    assert_eq!(world.buy(&paywall, &llm()).await.refusal(), (412, "ALLOWANCE_NEEDED"));
    world.mcp.release();
    open.await.unwrap().bought();
    assert_eq!(world.runs_and_takings(), (1, PRICE));
}

#[tokio::test]
async fn a_facilitator_that_takes_another_amount_than_it_reports_is_booked_as_the_chain_shows_and_distrusted() {
    for taken in [1, 9000] {
        let world = world().await;
        world.facilitator.settles(Settle::Taking(taken));
        let paywall = start(&world).await;
        let paid = llm().paying(&world.payment(&paywall, &llm()).await);
        assert_eq!(charged(&paywall.send(&paid).await), 1200);

        until_confirmed(&world).await;
        assert_eq!((world.sales().await[0].amount.clone(), world.revenue().await), (taken.to_string(), (1, taken)));
        assert_eq!(charged(&paywall.send(&paid).await), taken);

        // Its word no longer delivers a result, so the next sale is right from the start.
        let next = world.buy(&paywall, &llm()).await;
        if taken < 1200 {
            assert_eq!((next.refusal(), next.text.contains(SECRET)), ((502, "PAID_UNSERVED"), false));
        } else {
            assert_eq!(charged(&next), taken);
        }
        assert_eq!((world.runs_and_takings(), world.revenue().await), ((2, 2 * taken), (2, 2 * taken)));
    }
}

#[tokio::test]
async fn a_waiting_result_is_withheld_once_the_chain_shows_that_too_little_was_taken() {
    let world = world().await;
    world.facilitator.settles(Settle::Taking(1));
    let paywall = start(&world).await;
    let paid = llm().paying(&world.payment(&paywall, &llm()).await);
    world.mcp.hold();
    let running = paywall.begin(&paid);
    world.mcp.wait_for_runs(1).await;
    hang_up(running).await;
    world.mcp.release();

    assert_eq!(world.reaches(State::Unserved).await.amount, "1");
    assert_eq!(paywall.send(&paid).await.refusal(), (502, "PAID_UNSERVED"));
    assert_eq!((world.runs_and_takings(), world.revenue().await), ((1, 1), (1, 1)));
}

#[tokio::test]
async fn a_payment_that_is_settled_for_one_unit_while_its_tool_runs_gets_no_result() {
    let world = world().await;
    let paywall = start(&world).await;
    let terms = paywall.terms(&llm()).await;
    let permit = world.permit(&terms);
    let paid = llm().paying(&identified(permit.payment(&terms), "a"));
    world.mcp.hold();
    let running = paywall.begin(&paid);
    world.mcp.wait_for_runs(1).await;

    let (proxy, calldata) = permit.settlement(1);
    world.devnet.call(RELAYER, proxy, calldata).unwrap();
    world.mcp.release();

    for reply in [running.await.unwrap(), paywall.send(&paid).await] {
        assert_eq!((reply.refusal(), reply.text.contains(SECRET)), ((502, "PAID_UNSERVED"), false));
    }
    assert_eq!((world.runs_and_takings(), world.revenue().await), ((1, 1), (1, 1)));
}

#[tokio::test]
async fn a_payment_for_another_scheme_facilitator_or_maximum_runs_nothing() {
    let world = world().await;
    let paywall = start(&world).await;
    let (metered, exact) = (paywall.terms(&llm()).await, paywall.terms(&report()).await);
    let changed = |field: &str, value: Value| {
        let mut terms = metered.clone();
        *terms.pointer_mut(field).unwrap() = value;
        terms
    };
    let elsewhere = changed("/extra/facilitatorAddress", json!(OTHER_ADDRESS));
    let lower = changed("/amount", json!("20000"));
    for (ask, payment, code) in [
        (llm(), world.payer.pay(&exact), "UNSUPPORTED_SCHEME"),
        (report(), world.permit(&lower).payment(&lower), "UNSUPPORTED_SCHEME"),
        (llm(), world.permit(&elsewhere).payment(&metered), "UNSUPPORTED_SCHEME"),
        (llm(), world.permit(&elsewhere).payment(&elsewhere), "WRONG_FACILITATOR"),
        (llm(), world.permit(&lower).payment(&metered), "AMOUNT_MISMATCH"),
    ] {
        assert_eq!(paywall.send(&ask.paying(&payment)).await.refusal(), (402, code));
    }
    assert_eq!((world.runs_and_takings(), world.facilitator.verifications().len()), ((0, 0), 0));
}

#[tokio::test]
async fn terms_that_named_the_facilitators_former_address_are_honoured_and_not_for_long() {
    let world = world().await;
    let first = start(&world).await;
    let old_terms = first.challenge(&llm()).await;
    world.facilitator.lists(Some(OTHER_ADDRESS), &[OTHER_ADDRESS]);
    first.paywall.reload(world.settings().unwrap());
    eventually(async || (named_address(&first).await == OTHER_ADDRESS).then_some(())).await;

    for paywall in [&first, &start(&world).await] {
        assert_eq!(charged(&paywall.send(&llm().paying(&world.answer(&old_terms))).await), 1200);
    }
    world.skip(76);
    assert_eq!(first.send(&llm().paying(&world.answer(&old_terms))).await.refusal(), (402, "WRONG_FACILITATOR"));
    assert_eq!(charged(&world.buy(&first, &llm()).await), 1200);
    assert_eq!(world.runs_and_takings(), (3, 3600));
}

#[tokio::test]
async fn the_address_in_the_terms_stays_while_it_is_among_the_facilitators_signers() {
    let mut world = world().await;
    world.config["prices"]["stream"] = json!("free");
    // A reload adds this payee. Its offer is withdrawn once the facilitator has been asked again, which the test waits for.
    let (token, its_payee) = (Address::repeat_byte(0x33), Address::repeat_byte(0x44));
    let declared = json!({ "address": token, "name": "Other", "version": "1", "decimals": 6, "currency": "USD" });
    world.assets.declare(&"eip155:84532/OTHER".parse().unwrap(), &serde_json::from_value(declared).unwrap()).unwrap();
    let paywall = start(&world).await;
    world.facilitator.lists(Some(OTHER_ADDRESS), &[OTHER_ADDRESS, RELAYER]);
    world.facilitator.serves_only(PAYEE);
    let offer = json!({ "network": "eip155:84532", "asset": "OTHER", "payTo": its_payee });
    world.config["accepts"].as_array_mut().unwrap().push(offer);

    paywall.paywall.reload(world.settings().unwrap());

    eventually(async || paywall.challenge(&llm()).await["accepts"][1].is_null().then_some(())).await;
    assert_eq!(named_address(&paywall).await, RELAYER);
}

#[tokio::test]
async fn a_facilitator_without_upto_makes_only_the_metered_prices_unavailable() {
    let world = world().await;
    world.facilitator.lists(None, &[RELAYER]);
    let paywall = start(&world).await;
    paywall.send(&llm()).await.assert_waits("UNAVAILABLE");
    world.buy(&paywall, &report()).await.bought();
    let problems = world.settings().unwrap().check_online(&paywall.host).await.to_string();
    assert!(problems.contains("does not settle x402 v2 `upto` payments on eip155:84532"), "{problems}");
    assert_eq!(world.runs_and_takings(), (1, PRICE));
}

#[tokio::test]
async fn the_list_of_tools_and_the_bazaar_show_the_maximum_once_for_each_token() {
    let mut world = world().await;
    let offer = json!({ "network": "eip155:84532", "asset": "USDC", "payTo": PAYEE, "assetTransferMethod": "permit2" });
    world.config["accepts"].as_array_mut().unwrap().push(offer);
    world.config["bazaar"] = json!({});
    let paywall = start(&world).await;

    let list = paywall.send(&ask("tools/list", json!({}))).await;
    let tool = list.result()["tools"].as_array().unwrap().iter().find(|tool| tool["name"] == "llm").unwrap();
    let (price, challenge) = (&tool["_meta"]["bursar/price"], paywall.challenge(&llm()).await);

    assert_eq!(price["text"], "up to $0.05");
    assert_eq!(challenge["extensions"]["bazaar"]["info"]["input"]["toolName"], "llm");
    for accepts in [&price["accepts"], &challenge["accepts"]] {
        let [accept] = &accepts.as_array().unwrap()[..] else { panic!("one offer in {accepts}") };
        assert_eq!([&accept["scheme"], &accept["amount"]], ["upto", "50000"]);
        assert_eq!(accept["extra"]["facilitatorAddress"], RELAYER.to_string());
    }
}

#[tokio::test]
async fn a_metered_price_that_could_not_work_is_refused_when_the_configuration_loads() {
    let mut world = world().await;
    let keys = |world: &World| {
        let problems = world.settings().err().unwrap();
        problems.iter().map(|problem| problem.path.clone()).collect::<Vec<_>>().join(" ")
    };
    world.config["prices"] = json!({
        "a": { "upTo": "$1" },
        "b": { "charge": "1" },
        "c": { "upTo": "$1", "charge": "1", "amount": "$1" },
        "d": { "upTo": "$1", "charge": "payment.amount" },
        "e": { "upTo": "$1", "charge": "1", "settle": "first" },
        "f": { "units": "result.tokens" },
        "g": { "upTo": "$0.0000001", "charge": "1" },
    });
    assert_eq!(keys(&world), "prices.a prices.b prices.c prices.d.charge prices.e.settle prices.f.units prices.g.upTo");

    let declared =
        json!({ "address": OTHER_ADDRESS, "name": "Fine", "version": "1", "decimals": 18, "currency": "USD" });
    world.assets.declare(&"eip155:84532/FINE".parse().unwrap(), &serde_json::from_value(declared).unwrap()).unwrap();
    let offer = json!({ "network": "eip155:84532", "asset": "FINE", "payTo": PAYEE });
    world.config["accepts"].as_array_mut().unwrap().push(offer);
    world.config["prices"] = json!({ "llm": { "upTo": "$1", "charge": "100" } });
    assert_eq!(keys(&world), "prices.llm.charge");
}
