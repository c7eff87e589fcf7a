//! Buyers who hold their own keys and come straight to the paywall. Many of them cheat.

use std::sync::Arc;
use std::time::Duration;

use alloy_primitives::{Address, hex};
use bursar_scheme::Offer;
use bursar_wire::mcp::{SESSION_HEADER, cancellation};
use bursar_wire::x402::{Terms, secret};
use futures_util::future::join_all;
use http::Request;
use http::header::CONTENT_TYPE;
use http::request::Builder;
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use super::agent::hear;
use super::{Shop, Tool, offer, tool_call};
use crate::chain::miner::submit_after;
use crate::chain::token::{BANK, BUYER, BUYER_FUNDS_UNITS, DRAINER, Deed, Signed, Transfer, Wallet};
use crate::checks::{Client, Promise};
use crate::fault::Fault::{self, *};
use crate::letter::{HOSTILE_HEADER, Heard, Item, Payment};
use crate::network;
use crate::plan::VALIDITY_SECONDS;
use crate::tally::Outcome;
use crate::world::World;

const TRIES: usize = 5;
const TRICKS: [Fault; 8] = [
    BuyerFloods,
    BuyerSwitchesCall,
    BuyerSignsAgain,
    BuyerVoids,
    BuyerDrains,
    BuyerFrontRuns,
    BuyerCancels,
    StrangerForges,
];
/// Long enough for the paywall to record a hang-up, when nothing is broken.
const TIME_TO_NOTICE: Duration = Duration::from_millis(50);

/// What a buyer's payments hold besides the signature.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Habit {
    AddsId,
    /// As the official clients do.
    EchoesSecret,
    EchoesNothing,
}

/// What a buyer takes from the paywall's terms.
struct Challenge {
    pay_to: Address,
    secret: String,
}

pub async fn work(world: Arc<World>, jobs: u64) {
    for _ in 0..jobs {
        sleep(world.dice.millis(0..400)).await;
        buy(&world).await;
    }
}

/// Sends a payment with the call that it was signed for.
pub async fn present(world: &Arc<World>, job: usize, payment: &Payment) -> Heard {
    send(world, Item { job, variant: 0 }, payment, false).await
}

/// Asks for the terms, and pays them once as an official client would.
pub async fn pay_afresh(world: &Arc<World>, job: usize, payer: Address) -> Heard {
    let wallet: &Wallet = if payer == DRAINER.address { &DRAINER } else { &BUYER };
    let Some(challenge) = challenge(world, job).await else { return Heard::default() };
    present(world, job, &sign(world, job, wallet, &challenge, Habit::EchoesSecret, None)).await
}

async fn buy(world: &Arc<World>) {
    let (dice, trick) = (&world.dice, world.first_of(&TRICKS));
    let (shop, tool) = (dice.pick(&[Shop::Paywall, Shop::Paywall402]), dice.pick(&Tool::ALL));
    let tool = if trick == Some(BuyerCancels) && dice.one_in(2) { Tool::Upfront } else { tool };
    let job = world.facts.lock().open(Client::Buyer, shop, tool);
    let habit = match trick {
        Some(BuyerSignsAgain) => Habit::AddsId,
        _ => dice.pick(&[Habit::AddsId, Habit::EchoesSecret, Habit::EchoesSecret, Habit::EchoesNothing]),
    };
    let payment = if trick.is_none() && habit != Habit::AddsId && !dice.one_in(3) {
        sign_for_each_try(world, job, habit).await
    } else {
        sign_once(world, job, habit, trick).await
    };
    if let Some(payment) = payment {
        rob(world, job, &payment).await;
    }
}

/// A stock client: it never sends a payment twice, and often gives up before the answer. Returns its last payment.
async fn sign_for_each_try(world: &Arc<World>, job: usize, habit: Habit) -> Option<Payment> {
    let mut last = None;
    for _ in 0..TRIES {
        let payment = sign(world, job, &BUYER, &challenge(world, job).await?, habit, None);
        let heard = match world.dice.one_in(2) {
            true => timeout(world.dice.any_span(12), present(world, job, &payment)).await.unwrap_or_default(),
            false => present(world, job, &payment).await,
        };
        if heard.goods.is_some() || heard.is_tool_error {
            return Some(payment);
        }
        sleep(TIME_TO_NOTICE + world.dice.any_span(13)).await;
        rob(world, job, &payment).await;
        last = Some(payment);
    }
    last
}

async fn sign_once(world: &Arc<World>, job: usize, habit: Habit, trick: Option<Fault>) -> Option<Payment> {
    let (dice, challenge) = (&world.dice, challenge(world, job).await?);
    let wallet: &Wallet = if trick == Some(BuyerDrains) { &DRAINER } else { &BUYER };
    let payment = sign(world, job, wallet, &challenge, habit, None);
    let transfer @ Transfer { from, nonce, .. } = payment.signed.transfer;
    let (item, soon) = (Item { job, variant: 0 }, dice.any_span(11));
    match trick {
        Some(BuyerFloods) => drop(join_all((0..6).map(|_| present(world, job, &payment))).await),
        Some(BuyerSwitchesCall) => {
            // Either call may win the payment, so neither is owed the result.
            world.facts.lock().jobs[job].is_contested = true;
            let other = async {
                sleep(soon).await;
                send(world, Item { job, variant: 1 }, &payment, true).await
            };
            tokio::join!(biased; send(world, item, &payment, true), other);
            return None;
        }
        Some(BuyerSignsAgain) => {
            let again = async {
                sleep(dice.any_span(14)).await;
                insist(world, job, &sign(world, job, wallet, &challenge, habit, payment.id.clone())).await;
            };
            tokio::join!(biased; present(world, job, &payment), again);
        }
        Some(BuyerVoids) if dice.one_in(2) => submit_after(world, soon, Deed::Cancel { from, nonce }),
        Some(BuyerVoids) => submit_after(world, soon, Deed::Redeem(wallet.sign(Transfer { units: 1, ..transfer }))),
        Some(BuyerDrains) => {
            submit_after(world, soon, Deed::Move { from, to: BANK, units: u128::MAX });
            submit_after(
                world,
                dice.millis(4000..50_000),
                Deed::Move { from: BANK, to: from, units: BUYER_FUNDS_UNITS },
            );
        }
        Some(BuyerFrontRuns) => submit_after(world, soon, Deed::Redeem(payment.signed.clone())),
        Some(BuyerCancels) => {
            world.facts.lock().jobs[job].has_cancelled = true;
            let cancel = async {
                // A tool that is settled first starts a block later, so it keeps trying until that runs.
                for _ in 0..40 {
                    sleep(dice.millis(20..200)).await;
                    if world.facts.lock().jobs[job].runs == 0 && !dice.one_in(40) {
                        continue;
                    }
                    post(world, job, &cancellation(&json!(1))).await;
                }
            };
            tokio::join!(biased; present(world, job, &payment), cancel);
        }
        Some(StrangerForges) => {
            let signed = Signed { transfer, signature: DRAINER.sign(transfer).signature };
            steal(world, item, &Payment { signed, ..payment.clone() }).await;
        }
        _ => {}
    }
    let heard = insist(world, job, &payment).await;
    let was_used = world.facts.lock().payment(nonce).submitted_at.is_some();
    if trick == Some(StrangerForges) && heard.is("REPLAY") && !was_used {
        world.judge(Err(Promise::P6.broken(format!("a forged signature used up the authorization of job {job}"))));
    }
    Some(payment)
}

/// Sends the same payment until the answer is neither silence nor a request to come back.
async fn insist(world: &Arc<World>, job: usize, payment: &Payment) -> Heard {
    let mut heard = Heard::default();
    for _ in 0..TRIES {
        heard = match world.strikes(HangUp) {
            true => timeout(world.dice.any_span(12), present(world, job, payment)).await.unwrap_or_default(),
            false => present(world, job, payment).await,
        };
        let is_passing = ["PAYMENT_IN_PROGRESS", "SETTLEMENT_PENDING", "UNAVAILABLE"].iter().any(|code| heard.is(code));
        // Some come back even so, as a replay would.
        if (heard.goods.is_some() || heard.code.is_some() && !is_passing) && !world.dice.one_in(4) {
            break;
        }
        sleep(world.dice.any_span(14)).await;
    }
    heard
}

/// Strangers try for a job's result, with a payment that has gone to the facilitator or with none.
async fn rob(world: &Arc<World>, job: usize, Payment { signed, .. }: &Payment) {
    let is_public = world.facts.lock().payment(signed.transfer.nonce).submitted_at.is_some();
    if is_public && world.strikes(StrangerReplays) {
        let (id, secret) = match world.dice.within(0..3) {
            0 => (Some(hex::encode(world.dice.bytes())), None),
            1 => (None, challenge(world, job).await.map(|it| it.secret)),
            _ => (None, None),
        };
        steal(world, Item { job, variant: 0 }, &Payment { signed: signed.clone(), id, secret }).await;
    }
    if world.strikes(StrangerReads) {
        let read =
            json!({"jsonrpc": "2.0", "id": 2, "method": "resources/read", "params": {"uri": format!("job:{job}")}});
        if post(world, job, &read).await.goods.is_some() {
            world.judge(Err(Promise::P7.broken(format!("a stranger read the result of job {job} as a resource"))));
        }
    }
}

async fn steal(world: &Arc<World>, item: Item, payment: &Payment) {
    if send(world, item, payment, true).await.goods.is_some() {
        world.judge(Err(Promise::P7.broken(format!("a stranger got the result of job {}", item.job))));
    }
}

/// `None` if the paywall cannot be reached.
async fn challenge(world: &Arc<World>, job: usize) -> Option<Challenge> {
    let tool = world.facts.lock().jobs[job].tool;
    for _ in 0..TRIES {
        let answer =
            network::post(world, tool_call(request(world, job), tool, Item { job, variant: 0 }, json!({}))).await;
        if let Some(terms) = answer.ok().and_then(|answer| Terms::in_headers(answer.headers()).ok()?) {
            let secret = terms.extensions?[secret::NAME]["info"]["secret"].as_str()?.to_owned();
            return Some(Challenge { pay_to: Offer::read(&terms.accepts[0]).ok()?.pay_to, secret });
        }
        sleep(world.dice.any_span(12)).await;
    }
    None
}

/// A buyer who adds an id uses `id`, or else makes one up.
fn sign(world: &World, job: usize, wallet: &Wallet, terms: &Challenge, habit: Habit, id: Option<String>) -> Payment {
    let mut facts = world.facts.lock();
    let signed = wallet.sign(Transfer {
        from: wallet.address,
        to: terms.pay_to,
        units: facts.jobs[job].tool.price_units(),
        valid_after: 0,
        valid_before: world.now_seconds() + VALIDITY_SECONDS,
        nonce: world.dice.bytes().into(),
    });
    let id = (habit == Habit::AddsId).then(|| id.unwrap_or_else(|| hex::encode(world.dice.bytes())));
    let payment = Payment { signed, id, secret: (habit != Habit::EchoesNothing).then(|| terms.secret.clone()) };
    facts.enter(job, payment.clone());
    world.reached(Outcome::DirectPayment);
    payment
}

async fn send(world: &Arc<World>, item: Item, Payment { signed, id, secret }: &Payment, is_hostile: bool) -> Heard {
    let (_, shop, tool) = world.facts.lock().jobs[item.job].order();
    let payload = json!({"signature": signed.signature, "authorization": signed.transfer.on_the_wire()});
    let mut payment = json!({"x402Version": 2, "accepted": offer(shop, tool), "payload": payload});
    payment["accepted"]["payTo"] = json!(signed.transfer.to);
    if let Some(id) = id {
        payment["extensions"]["payment-identifier"] = json!({"info": {"required": false, "id": id}});
    }
    if let Some(secret) = secret {
        payment["extensions"][secret::NAME] = secret::declaration(secret);
    }
    let mut request = request(world, item.job);
    if is_hostile {
        request = request.header(HOSTILE_HEADER, "yes");
    }
    hear(world, item.job, network::post(world, tool_call(request, tool, item, json!({"x402/payment": payment})))).await
}

/// Sends a message that is not a tool call.
async fn post(world: &Arc<World>, job: usize, message: &Value) -> Heard {
    let request = request(world, job).header(CONTENT_TYPE, "application/json").body(message.to_string().into());
    let answer = network::post(world, request.expect("the headers are plain text")).await;
    answer.map(|answer| Heard::read(&answer)).unwrap_or_default()
}

/// Each job has a session of its own, in which it can be cancelled.
fn request(world: &World, job: usize) -> Builder {
    Request::post(world.facts.lock().jobs[job].shop.url()).header(SESSION_HEADER, format!("job-{job}"))
}
