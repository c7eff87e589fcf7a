//! Buyers who hold their own keys and come straight to the paywall. Many of them cheat.

use std::sync::Arc;

use alloy_primitives::hex;
use futures_util::future::join_all;
use http::Request;
use serde_json::json;
use tokio::time::{sleep, timeout};

use super::{Shop, Tool, agent::hear, offer, tool_call};
use crate::{
    chain::{
        miner::submit_after,
        token::{BANK, BUYER, BUYER_FUNDS_UNITS, DRAINER, Deed, SELLER, Signed, Transfer, Wallet},
    },
    checks::{Client, Promise},
    fault::Fault::{self, *},
    letter::{HOSTILE_HEADER, Heard, Item, Payment},
    network,
    plan::VALIDITY_SECONDS,
    tally::Outcome,
    world::World,
};

const TRIES: usize = 5;
const TRICKS: [Fault; 7] =
    [BuyerFloods, BuyerSwitchesCall, BuyerSignsAgain, BuyerVoids, BuyerDrains, BuyerFrontRuns, StrangerForges];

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

async fn buy(world: &Arc<World>) {
    let (dice, trick) = (&world.dice, world.first_of(&TRICKS));
    let (shop, tool) = (dice.pick(&[Shop::Paywall, Shop::Paywall402]), dice.pick(&Tool::ALL));
    let job = world.facts.lock().open(Client::Buyer, shop, tool);
    let wallet: &Wallet = if trick == Some(BuyerDrains) { &DRAINER } else { &BUYER };
    let id = (trick == Some(BuyerSignsAgain) || dice.one_in(2)).then(|| hex::encode(dice.bytes()));
    let payment = sign(world, job, wallet, id);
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
            return;
        }
        Some(BuyerSignsAgain) => {
            let again = async {
                sleep(dice.any_span(14)).await;
                insist(world, job, &sign(world, job, wallet, payment.id.clone())).await;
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
        Some(StrangerForges) => {
            let signed = Signed { transfer, signature: DRAINER.sign(transfer).signature };
            steal(world, item, &Payment { signed, id: payment.id.clone() }).await;
        }
        _ => {}
    }
    let heard = insist(world, job, &payment).await;
    if trick == Some(StrangerForges) && heard.is("REPLAY") && world.facts.lock().jobs[job].runs == 0 {
        world.judge(Err(Promise::P6.broken(format!("a forged signature used up the authorization of job {job}"))));
    }
    if payment.id.is_some() && world.chain.lock().has_ever_made(&transfer) && world.strikes(StrangerReplays) {
        let id = dice.one_in(2).then(|| hex::encode(dice.bytes()));
        steal(world, item, &Payment { id, ..payment }).await;
    }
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

async fn steal(world: &Arc<World>, item: Item, payment: &Payment) {
    if send(world, item, payment, true).await.goods.is_some() {
        world.judge(Err(Promise::P7.broken(format!("a stranger got the result of job {}", item.job))));
    }
}

fn sign(world: &World, job: usize, wallet: &Wallet, id: Option<String>) -> Payment {
    let mut facts = world.facts.lock();
    let signed = wallet.sign(Transfer {
        from: wallet.address,
        to: SELLER,
        units: facts.jobs[job].tool.price_units(),
        valid_after: 0,
        valid_before: world.now_seconds() + VALIDITY_SECONDS,
        nonce: world.dice.bytes().into(),
    });
    let payment = Payment { signed, id };
    facts.enter(job, payment.clone());
    world.reached(Outcome::DirectPayment);
    payment
}

async fn send(world: &Arc<World>, item: Item, Payment { signed, id }: &Payment, is_hostile: bool) -> Heard {
    let (_, shop, tool) = world.facts.lock().jobs[item.job].order();
    let payload = json!({"signature": signed.signature, "authorization": signed.transfer.on_the_wire()});
    let mut payment = json!({"x402Version": 2, "accepted": offer(shop, tool), "payload": payload});
    if let Some(id) = id {
        payment["extensions"] = json!({"payment-identifier": {"info": {"required": false, "id": id}}});
    }
    let mut request = Request::post(shop.url());
    if is_hostile {
        request = request.header(HOSTILE_HEADER, "yes");
    }
    hear(world, item.job, network::post(world, tool_call(request, tool, item, json!({"x402/payment": payment})))).await
}
