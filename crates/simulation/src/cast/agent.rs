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
    world::World,
};

const TRIES: usize = 4;
/// Far beyond every deadline that the roles have.
pub const PATIENCE: Duration = Duration::from_secs(900);
/// Long enough for news of a hang-up to reach the authority, when nothing is broken.
const DECENT_PAUSE: Duration = Duration::from_millis(500);

pub async fn work(world: Arc<World>, agent: usize, jobs: u64) {
    let dice = &world.dice;
    for _ in 0..jobs {
        sleep(dice.millis(0..400)).await;
        let shop = if dice.one_in(3) { [Shop::Naive, Shop::Modern] } else { [Shop::Paywall, Shop::Paywall402] };
        let client = Client::Agent { agent, has_key: dice.one_in(2) };
        let job = world.facts.lock().open(client, dice.pick(&shop), dice.pick(&Tool::ALL));
        pursue(&world, job).await;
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
    let (serial, (client, shop, tool)) = {
        let mut facts = world.facts.lock();
        (facts.tick(), facts.jobs[job].order())
    };
    let Client::Agent { agent, has_key } = client else { unreachable!("job {job} is a buyer's") };
    let request = Request::post(Site::Role(Role::Gateway).url(&format!("/mcp/{}", shop.name())));
    let mut request = request.header(AUTHORIZATION, format!("Bearer {}", world.cluster.deployment.tokens[agent]));
    if has_key {
        request = request.header("idempotency-key", format!("job-{job}"));
    }
    let request = tool_call(request, tool, Item { job, variant: 0 }, json!({"progressToken": serial}));
    hear(world, job, network::post(world, request)).await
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
