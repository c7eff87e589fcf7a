//! The course of a run: the faults, the calm, and the reckoning.

use std::{sync::Arc, time::Duration};

use futures_util::future::join_all;
use strum::IntoEnumIterator;
use tokio::time::{sleep, timeout};

use crate::{
    cast::{Shop, Tool, agent, buyer},
    chain::{
        Fate, miner,
        token::{BANK, BUYER, Deed, PAYER},
    },
    checks::{Client, Promise, Violation, agreement},
    cluster::{self, Role, trouble},
    letter::Payment,
    plan::{AGENTS, LATECOMER, Scenario, VALIDITY_SECONDS},
    restore,
    tally::Outcome,
    world::World,
};

/// Longer than any delay, halt or outage that is injected.
const AFTERMATH: Duration = Duration::from_secs(55);
/// How long the roles get to bring their books into line, once every payment has expired.
const RECKONING: Duration = Duration::from_secs(150);
const AUDIT_EVERY: Duration = Duration::from_secs(6);

pub async fn play(world: &Arc<World>) {
    // 1. A quiet start.
    cluster::start_all(world);
    tokio::spawn(miner::mine(world.clone()));
    sleep(Duration::from_secs(3)).await;

    // 2. Work, under faults.
    world.set_stormy(true);
    tokio::spawn(audit(world.clone()));
    match world.plan.scenario {
        Scenario::Storm { jobs } => storm(world, jobs).await,
        Scenario::Sweep => sweep(world).await,
    }
    world.set_stormy(false);

    // 3. What was in flight lands or expires. Leases and expiries that a fast clock wrote last until their time comes.
    sleep(AFTERMATH).await;
    world.skip_to(world.cluster.correct_clocks() + VALIDITY_SECONDS * 1000);
    come_to_rest(world).await;

    // 4. Whoever paid and got nothing comes back, and a new agent buys.
    let owed = owed(world);
    for checked in join_all(owed.into_iter().map(|(job, payment)| recover(world, job, payment))).await {
        world.judge(checked);
    }
    world.judge(resume(world).await);

    // 5. The facilitator lies, is found out, and lies again.
    if world.plan.scenario != Scenario::Sweep {
        world.judge(lie_twice(world).await);
    }

    // 6. The ledger is restored from a backup.
    world.judge(restore::lose_and_recover(world).await);

    // 7. The books are compared.
    come_to_rest(world).await;
    world.judge(agreement::at_rest(world).await);
}

async fn storm(world: &Arc<World>, jobs: u64) {
    tokio::spawn(trouble::brew(world.clone()));
    let top_up = Deed::Move { from: BANK, to: PAYER.address, units: u128::from(u32::MAX) };
    miner::submit_after(world, world.dice.millis(15_000..40_000), top_up);
    let (concurrency, mut clients) = (world.setup.concurrency, Vec::new());
    let each = jobs.div_ceil(concurrency * AGENTS as u64);
    for _ in 0..concurrency {
        clients.extend((0..AGENTS).map(|agent| tokio::spawn(agent::work(world.clone(), agent, each))));
    }
    // A small run needs a larger share of buyers to meet all their tricks.
    clients.extend((0..concurrency.max(8)).map(|_| tokio::spawn(buyer::work(world.clone(), each + 2))));
    join_all(clients).await;
}

/// Crashes each role at its first step of each kind, then at its second, and so on until a purchase has no such step.
async fn sweep(world: &Arc<World>) {
    let seed = world.plan.seed;
    let tool = if seed.is_multiple_of(2) { Tool::Cheap } else { Tool::Upfront };
    let client = Client::Agent { agent: 0, has_key: seed % 4 < 2 };
    for (role, step) in Role::iter().flat_map(|role| role.steps().map(move |step| (role, step))) {
        for spared in 0.. {
            world.cluster.aim(role, step, spared);
            let job = world.facts.lock().open(client, Shop::Paywall, tool);
            agent::pursue(world, job).await;
            // The last steps come after the agent has its answer.
            sleep(Duration::from_millis(50)).await;
            if world.cluster.disarm() {
                break;
            }
            while world.cluster.server(role, 0).is_none() {
                sleep(Duration::from_millis(200)).await;
            }
        }
    }
}

async fn audit(world: Arc<World>) {
    loop {
        sleep(AUDIT_EVERY).await;
        world.judge(agreement::recent_releases(&world).await);
    }
}

/// Waits for the chain to decide every payment, and then for the roles to have nothing open.
async fn come_to_rest(world: &World) {
    let is_decided = || {
        let (facts, chain) = (world.facts.lock(), world.chain.lock());
        facts
            .payments
            .values()
            .all(|it| matches!(chain.fate(it.transfer()), Fate::Dead | Fate::Paid { is_final: true, .. }))
    };
    while !is_decided() {
        sleep(AUDIT_EVERY).await;
    }
    let quiet = async {
        sleep(AUDIT_EVERY).await;
        while !agreement::is_quiet(world).await {
            sleep(AUDIT_EVERY).await;
        }
    };
    // If they never fall quiet, the comparison says what is still open.
    let _ = timeout(RECKONING, quiet).await;
}

/// The jobs that the paywall charged, whose clients have no result and can prove that they paid.
fn owed(world: &World) -> Vec<(usize, Payment)> {
    let (facts, chain) = (world.facts.lock(), world.chain.lock());
    let charged =
        facts.payments.values().filter(|it| it.submitted_at.is_some() && chain.fate(it.transfer()) != Fate::Dead);
    let owed = charged.filter(|it| {
        let job = &facts.jobs[it.job];
        let can_ask = match job.client {
            Client::Agent { has_key, .. } => has_key,
            Client::Buyer => it.payment.has_proof() || world.is_sound() && job.handovers == 0,
        };
        can_ask && !job.has_result && !job.is_contested
    });
    owed.map(|it| (it.job, it.payment.clone())).collect()
}

async fn recover(world: &Arc<World>, job: usize, payment: Payment) -> Result<(), Violation> {
    let (client, _, tool) = world.facts.lock().jobs[job].order();
    let heard = match client {
        Client::Agent { .. } => agent::call(world, job).await,
        Client::Buyer if payment.has_proof() => buyer::present(world, job, &payment).await,
        Client::Buyer => buyer::pay_afresh(world, job, payment.signed.transfer.from).await,
    };
    if heard.goods.is_some() {
        world.reached(Outcome::Recovered);
    } else if !tool.settles_first() || !agreement::has_no_result(world, &payment.signed.transfer).await {
        return Err(Promise::P7.broken(format!("job {job} was paid for, and asking again gets {heard:?}")));
    }
    Ok(())
}

async fn lie_twice(world: &Arc<World>) -> Result<(), Violation> {
    let buy = async || {
        let job = world.facts.lock().open(Client::Buyer, Shop::Paywall, Tool::Cheap);
        world.facts.lock().jobs[job].is_lied_about = true;
        buyer::pay_afresh(world, job, BUYER.address).await
    };
    buy().await;
    come_to_rest(world).await;
    if buy().await.goods.is_some() {
        return Err(Promise::P7.broken("a facilitator that had been caught lying got a result delivered".into()));
    }
    world.reached(Outcome::Distrusted);
    Ok(())
}

async fn resume(world: &Arc<World>) -> Result<(), Violation> {
    let job = world.facts.lock().open(Client::Agent { agent: LATECOMER, has_key: true }, Shop::Paywall, Tool::Cheap);
    match agent::call(world, job).await {
        heard if heard.goods.is_some() => Ok(()),
        heard => Err(Promise::Service.broken(format!("with no faults left, a new purchase gets {heard:?}"))),
    }
}
