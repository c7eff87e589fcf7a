//! Agents, who buy through the gateway, hang up, and try again.

use std::{sync::Arc, time::Duration};

use http::{Request, header::AUTHORIZATION};
use serde_json::json;
use tokio::time::{sleep, timeout};

use super::{Shop, Tool, tool_call};
use crate::{
    checks::{Client, Promise},
    cluster::Role,
    fault::Fault,
    letter::{Heard, Item, Site},
    network,
    tally::Outcome,
    world::World,
};

const TRIES: usize = 4;
/// Far beyond every deadline that the roles have.
pub const PATIENCE: Duration = Duration::from_secs(900);
/// That of `openai-agents`.
const SHORT_PATIENCE: Duration = Duration::from_secs(5);
/// Long enough for news of a hang-up to reach the authority, when nothing is broken.
const DECENT_PAUSE: Duration = Duration::from_millis(500);

pub async fn work(world: Arc<World>, agent: usize, jobs: u64) {
    let dice = &world.dice;
    for _ in 0..jobs {
        sleep(dice.millis(0..400)).await;
        let shop = if dice.one_in(3) { [Shop::Naive, Shop::Modern] } else { [Shop::Paywall, Shop::Paywall402] };
        let client = Client::Agent { agent, has_key: dice.one_in(2) };
        let job = world.facts.lock().open(client, dice.pick(&shop), dice.pick(&Tool::ALL));
        if world.strikes(Fault::AgentGivesUp) {
            pursue_impatiently(&world, job).await;
        } else {
            pursue(&world, job).await;
        }
    }
}

/// Tries again as soon as it has waited too long, and leaves the earlier call running.
async fn pursue_impatiently(world: &Arc<World>, job: usize) {
    world.facts.lock().jobs[job].is_slow = true;
    for earlier_tries in 0..TRIES {
        let serial = world.facts.lock().tick();
        let mut answer = Box::pin(send(world, job, serial));
        if let Ok(heard) = timeout(SHORT_PATIENCE, hear(world, job, &mut answer)).await {
            if heard.goods.is_some() && earlier_tries > 0 {
                world.reached(Outcome::JoinedAfterGivingUp);
            }
            return;
        }
        world.facts.lock().unheeded_calls.insert(serial);
        tokio::spawn(answer);
    }
}

/// Calls until it has an answer that it can use, or loses heart.
pub async fn pursue(world: &Arc<World>, job: usize) {
    for _ in 0..TRIES {
        let heard = match world.first_of(&[Fault::HangUp, Fault::AgentDoubles]) {
            Some(Fault::HangUp) => timeout(world.dice.any_span(12), call(world, job)).await.unwrap_or_default(),
            Some(_) => {
                world.facts.lock().jobs[job].may_be_bought_again = true;
                tokio::join!(biased; call(world, job), call(world, job)).0
            }
            None => call(world, job).await,
        };
        if heard.goods.is_some() || heard.is_tool_error {
            return;
        }
        if heard.is("BUDGET_EXCEEDED") || heard.is("WALLET_EMPTY") {
            sleep(world.dice.millis(1000..6000)).await;
            continue;
        }
        let pause = world.dice.any_span(13);
        if pause < DECENT_PAUSE {
            world.facts.lock().jobs[job].may_be_bought_again = true;
        }
        sleep(pause).await;
    }
}

pub async fn call(world: &Arc<World>, job: usize) -> Heard {
    let serial = world.facts.lock().tick();
    hear(world, job, send(world, job, serial)).await
}

fn send(world: &Arc<World>, job: usize, serial: u64) -> impl Future<Output = network::Answer> + use<> {
    let (client, shop, tool) = world.facts.lock().jobs[job].order();
    let Client::Agent { agent, has_key } = client else { unreachable!("job {job} is a buyer's") };
    let request = Request::post(Site::Role(Role::Gateway).url(&format!("/mcp/{}", shop.name())));
    let mut request = request.header(AUTHORIZATION, format!("Bearer {}", world.cluster.deployment.tokens[agent]));
    if has_key {
        request = request.header("idempotency-key", format!("job-{job}"));
    }
    network::post(world, tool_call(request, tool, Item { job, variant: 0 }, json!({"progressToken": serial})))
}

/// What a client makes of an answer, or of getting none.
pub(super) async fn hear(world: &World, job: usize, answer: impl Future<Output = network::Answer>) -> Heard {
    let Ok(answer) = timeout(PATIENCE, answer).await else {
        world.judge(Err(Promise::Service.broken(format!("a call for job {job} was never answered"))));
        return Heard::default();
    };
    let heard = answer.map(|answer| Heard::read(&answer)).unwrap_or_default();
    world.facts.lock().jobs[job].has_result |= heard.goods.is_some();
    heard
}
