//! Purchases through real processes that are killed at random. `scripts/chaos` runs it at full size.

mod agents;
mod balancer;
mod books;
mod buyers;
mod fleet;
mod outages;
mod refunds;
mod tool;

use std::sync::Arc;
use std::time::{Duration, Instant};

use bursar_testkit::database::Server as Postgres;
use futures_util::future::try_join_all;
use rand::seq::SliceRandom;
use tokio::task::block_in_place;
use tokio::time::{sleep, timeout};

use self::agents::{Agents, CALL_TIMEOUT, Workload, has_key};
use self::books::FinalRecords;
use self::buyers::Buyers;
use self::fleet::{Fleet, ROLES};
use self::refunds::{FAILING_TOOL, pay_for_nothing};
use self::tool::Tool;

const FEWEST_PURCHASES: usize = 100;
/// Each role is killed at least twice, however small the run.
const FEWEST_KILLS: usize = 2 * ROLES.len();
const PURCHASES_PER_KILL: usize = 20;
const BUYERS_PER_KILL: usize = 4;
/// A last burst of calls that fail, during whose refunds the paywall is killed again and again.
const LAST_REFUNDS: usize = 8;
const KILLS_DURING_REFUNDS: usize = 4;
const KILLS_PER_DATABASE_CRASH: usize = 50;

#[tokio::test(flavor = "multi_thread")]
async fn one_of_each_role_on_sqlite_loses_nothing_to_kill_9() {
    endure(1, None).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "starts a PostgreSQL server"]
async fn two_of_each_role_on_postgres_lose_nothing_to_kill_9_and_a_database_crash() {
    endure(2, Some(block_in_place(Postgres::start))).await;
}

async fn endure(instances: usize, postgres: Option<Postgres>) {
    let purchases = std::env::var("BURSAR_CHAOS_PURCHASES").map_or(0, |count| count.parse().expect("a number"));
    let purchases = FEWEST_PURCHASES.max(purchases);
    let (started, workload, tool) = (Instant::now(), Workload::of(purchases), Tool::start().await);
    let mut fleet = Fleet::start(instances, postgres.as_ref().map(Postgres::url), &tool, &workload).await;
    let (agents, buyers) = (Arc::new(Agents::new(&fleet)), Arc::new(Buyers::new(&fleet, &fleet.buyer, "work")));
    let (unlucky, mut failures) = (Arc::new(Buyers::new(&fleet, &fleet.unlucky_buyer, FAILING_TOOL)), Vec::new());

    // 1. Jobs are handed out a batch at a time, and each batch meets a kill, so that none falls on an idle system.
    let kills = FEWEST_KILLS.max(purchases / PURCHASES_PER_KILL);
    let (mut victims, mut errands, mut walk_ins, mut crashes) = (Vec::new(), Vec::new(), Vec::new(), 0);
    for round in 0..kills {
        let batch = round * workload.jobs / kills..(round + 1) * workload.jobs / kills;
        if victims.is_empty() {
            victims.extend(0..ROLES.len());
            victims.shuffle(&mut rand::rng());
        }
        let role = victims.pop().unwrap();
        // On a fast machine every kill could miss, so the gateway's first is made to fall on a paid call.
        let stall = if round < ROLES.len() && ROLES[role] == "gateway" { Some(tool.stall().await) } else { None };
        let (runs, nth) = (tool.runs().len(), rand::random_range(1..=batch.len() / 2));
        errands.extend(batch.clone().map(|job| tokio::spawn(agents.clone().pursue(job))));
        let own_jobs = (0..BUYERS_PER_KILL).map(|nth| workload.jobs + round * BUYERS_PER_KILL + nth);
        walk_ins.extend(own_jobs.map(|job| tokio::spawn(buyers.clone().pursue(job))));
        failures.push(tokio::spawn(pay_for_nothing(unlucky.clone(), round)));
        // The authority and the signer work early in a purchase, and the others have most at stake after the tool.
        if stall.is_none() && (matches!(ROLES[role], "authority" | "signer") || rand::random_ratio(1, 4)) {
            agents.have_begun(batch.start + nth).await;
        } else {
            timeout(CALL_TIMEOUT, tool.has_begun(runs + nth + BUYERS_PER_KILL * usize::from(stall.is_some())))
                .await
                .expect("purchases go on");
        }
        sleep(moment(120)).await;
        fleet.kill(role * instances + rand::random_range(0..instances)).await;
        drop(stall);
        if let Some(postgres) = postgres.as_ref().filter(|_| round % KILLS_PER_DATABASE_CRASH == FEWEST_KILLS / 2) {
            block_in_place(|| postgres.crash());
            sleep(moment(1000)).await;
            block_in_place(|| postgres.recover());
            crashes += 1;
        }
        sleep(moment(300)).await;
        fleet.revive().await;
    }
    let (stories, bought) = (try_join_all(errands).await.unwrap(), try_join_all(walk_ins).await.unwrap());
    failures.extend((kills..kills + LAST_REFUNDS).map(|job| tokio::spawn(pay_for_nothing(unlucky.clone(), job))));
    try_join_all(failures).await.unwrap();
    let paywall = ROLES.iter().position(|role| *role == "paywall").unwrap();
    for _ in 0..KILLS_DURING_REFUNDS {
        sleep(Duration::from_millis(800) + moment(800)).await;
        fleet.kill(paywall * instances + rand::random_range(0..instances)).await;
        fleet.revive().await;
    }

    // 2. Once no process remembers anything, each interrupted call that was paid for under a key is made again.
    for process in 0..ROLES.len() * instances {
        fleet.kill(process).await;
    }
    fleet.revive().await;
    let interrupted: Vec<_> = stories.iter().filter(|it| it.result.is_some() && !it.setbacks.is_empty()).collect();
    assert!(!interrupted.is_empty(), "no kill interrupted a call");
    let (keyed, keyless): (Vec<_>, Vec<_>) = interrupted.into_iter().partition(|story| has_key(story.job));
    for story in &keyed {
        assert_eq!(agents.clone().pursue(story.job).await.result, story.result, "job {} was repeated", story.job);
    }

    // 3. The books are compared.
    refunds::assert_all_returned(&fleet, kills + LAST_REFUNDS).await;
    let books = FinalRecords::at_rest(&fleet).await;
    books.assert_agreement(&stories, &tool);
    books.assert_buyers(&bought, &tool);
    books.assert_budgets(&stories, &workload);
    println!(
        "\n{instances} of each role: {kills} kills, {crashes} database crashes, {} s\n\
         {} interrupted calls with a key and {} with none, after {:?}\n\
         {} jobs of buyers with no payment id, after {:?}\n{books}",
        started.elapsed().as_secs(),
        keyed.len(),
        keyless.len(),
        books::census(stories.iter().flat_map(|story| &story.setbacks).map(String::as_str)),
        bought.len(),
        books::census(bought.iter().flat_map(|purchase| &purchase.setbacks).map(String::as_str)),
    );
}

fn moment(longest_ms: u64) -> Duration {
    Duration::from_millis(rand::random_range(0..longest_ms))
}
