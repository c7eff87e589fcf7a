//! Counts an authority's RPC calls at default settings, in virtual time, on a chain like Base. docs/guides/base.md has
//! the figures that the whole day prints.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use bursar_authority::report::{self, PaymentFilter, State};
use bursar_authority::{Authority, SCHEMA};
use bursar_chain::{Chain, Tuning};
use bursar_devnet::{Devnet, Limits, NETWORK};
use bursar_store::Store;

use crate::base::{ROOMY, no_logs, watched};
use crate::world::*;

/// The final block is at least this far behind, and moves once in each of Ethereum's epochs.
const FINALITY_SECONDS: u64 = 900;
const EPOCH_SECONDS: u64 = 384;

/// The calls of each second. The purchases are evenly spread, and the last half hour has none.
async fn calls(limits: Limits, seconds: u64, purchases: u64) -> Vec<Vec<String>> {
    let world = watched(ROOMY, limits, 2 * FUNDS, FINALITY_SECONDS).await;
    let chain = Chain::new(NETWORK, Arc::new(Devnet::clone(&world.devnet)), Tuning::default());
    let store = Store::in_memory(&SCHEMA).unwrap();
    let authority =
        Authority::new(world.files.settings(), store.clone(), [chain].into_iter().collect(), world.host.clone());
    authority.watch(world.payer.address()).await.unwrap();
    authority.reconcile().await.unwrap();
    tokio::time::pause();
    authority.start();
    world.devnet.take_calls();

    let (mut calls, mut bought) = (Vec::new(), 0);
    for second in 0..seconds {
        world.devnet.set_finality_lag((FINALITY_SECONDS + second % EPOCH_SECONDS) * 5);
        world.pass(1);
        while bought < purchases.min(purchases * second / (seconds - 1800)) {
            world.purchase(&authority, Some).await;
            bought += 1;
        }
        tokio::time::sleep(Duration::from_secs(1)).await;
        calls.push(world.devnet.take_calls());
    }
    let payments = report::payments(&store, PaymentFilter { limit: Some(10_000), ..Default::default() }).await.unwrap();
    assert_eq!(payments.iter().filter(|it| it.state == State::Settled).count() as u64, purchases);
    world.host.tasks.kill();
    tokio::time::resume();
    calls
}

fn providers() -> [(&'static str, Limits); 3] {
    [("logs", Limits::default()), ("10 blocks", Limits { log_range: 10, ..Limits::default() }), ("no logs", no_logs())]
}

#[tokio::test]
async fn no_idle_minute_has_more_than_four_calls() {
    for (name, limits) in providers() {
        let calls = calls(limits, 1801, 0).await;
        let busiest = calls.windows(60).map(|minute| minute.concat()).max_by_key(Vec::len).unwrap();
        assert!((1..=4).contains(&busiest.len()), "{name}: {busiest:?}");
    }
}

#[tokio::test]
async fn a_purchase_every_second_costs_at_most_two_calls() {
    let calls = calls(no_logs(), 2100, 300).await.concat().len();
    assert!(calls <= 600, "{calls}");
}

#[tokio::test]
#[ignore = "takes minutes; scripts/full runs it"]
async fn a_whole_day_fits_a_free_plan() {
    for (name, limits) in providers() {
        for purchases in [0, 1000] {
            let (calls, mut by_method) = (calls(limits, 86_400, purchases).await.concat(), BTreeMap::<_, u32>::new());
            calls.iter().for_each(|method| *by_method.entry(method).or_default() += 1);
            println!("{name}, {purchases} purchases: {} calls, {by_method:?}", calls.len());
            assert!(calls.len() < 12_000);
        }
    }
}
