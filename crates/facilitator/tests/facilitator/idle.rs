//! What an idle facilitator asks, writes and notices. The tests move its clock.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::time::Duration;

use bursar_devnet::Limits;
use bursar_host::{Clock, Host, TroubleKind};
use bursar_store::Access;
use bursar_testkit::wallet::Transfer;

use crate::world::{Instance, NO_WAIT, PATIENT, Waiting, World, request, until};

const STEP_SECONDS: u64 = 30;
/// About what one settlement costs on the devnet.
const SALE_FEE_WEI: u128 = 950_000_000_000;

struct Watched {
    facilitator: Instance,
    lead_seconds: Arc<AtomicU64>,
    reads: Arc<AtomicUsize>,
    writes: Arc<AtomicUsize>,
}

#[tokio::test]
async fn idle_it_makes_one_call_in_five_minutes_and_writes_nothing_also_after_a_sale() {
    let world = World::new().await;
    let watched = Watched::start(&world, "").await;
    assert_eq!(watched.facilitator.get("/readyz").await.0, 200);
    world.devnet.take_calls();

    watched.pass(30).await;
    let calls = world.devnet.take_calls();
    assert!((1..=6).contains(&calls.len()) && calls.iter().all(|it| it == "eth_getBalance"), "{calls:?}");
    assert_eq!(watched.writes.load(Relaxed), 0);

    watched.lead_seconds.store(0, Relaxed);
    assert_eq!(watched.facilitator.settle(&world.sign(5)).await["success"], true);
    watched.pass(2).await;
    let writes = watched.writes.load(Relaxed);
    world.devnet.take_calls();
    watched.pass(30).await;
    let calls = world.devnet.take_calls();
    assert!(calls.len() <= 6 && calls.iter().any(|it| it == "eth_getTransactionCount"), "{calls:?}");
    assert_eq!(watched.writes.load(Relaxed), writes);
}

#[tokio::test]
async fn a_reorganisation_twenty_minutes_after_a_sale_is_noticed() {
    let world = World::new().await;
    let watched = Watched::start(&world, "").await;
    let fork = world.devnet.chain().head().await.unwrap().number;
    assert_eq!(watched.facilitator.settle(&world.sign(5)).await["success"], true);
    watched.pass(20).await;

    world.devnet.reorg(world.devnet.chain().head().await.unwrap().number - fork);
    watched.pass(11).await;

    until(async || world.earned() == 5).await;
    assert_eq!(world.finished().await[0].state, "settled");
}

#[tokio::test]
async fn an_empty_relayer_is_trouble_from_the_start_and_while_idle_until_it_is_topped_up() {
    let world = World::new().await;
    world.devnet.set_ether(world.relayer.address(), 1);
    let watched = Watched::start(&world, "").await;
    until(async || watched.is_empty()).await;
    let trouble = watched.facilitator.host.troubles.all().remove(0);
    assert_eq!(trouble.subject, "eip155:84532");
    assert!(trouble.message.contains(&format!("{} has 0.000000000000000001 ETH", world.relayer.address())));
    let (status, cause) = watched.facilitator.get("/readyz").await;
    assert!(status == 503 && cause.contains("needs ether"), "{cause}");
    world.devnet.take_calls();
    watched.pass(5).await;
    assert!(world.devnet.take_calls().len() <= 5);

    world.devnet.fund(world.relayer.address(), 0);
    watched.pass(1).await;
    until(async || !watched.is_empty()).await;
    assert_eq!(watched.facilitator.get("/readyz").await.0, 200);

    world.devnet.set_ether(world.relayer.address(), 0);
    watched.pass(5).await;
    until(async || watched.is_empty()).await;
    assert_eq!(watched.facilitator.get("/readyz").await.0, 503);
}

#[tokio::test]
async fn a_relayer_is_low_while_it_can_still_settle_and_until_it_has_twice_the_gas() {
    let world = World::new().await;
    let set_gas = |settlements: u128| world.devnet.set_ether(world.relayer.address(), settlements * SALE_FEE_WEI);
    set_gas(300);
    let watched = Watched::start(&world, "").await;
    until(async || watched.is_low()).await;
    assert_eq!((watched.facilitator.get("/readyz").await.0, watched.is_empty()), (200, false));

    set_gas(700);
    world.devnet.take_calls();
    watched.pass(20).await;
    assert!(watched.is_low() && world.devnet.take_calls().len() <= 4);

    set_gas(1500);
    watched.pass(11).await;
    until(async || !watched.is_low()).await;

    watched.facilitator.role.reload(world.settings("lowRelayerSettlements: 5000"));
    until(async || watched.is_low()).await;
    watched.facilitator.role.reload(world.settings("lowRelayerSettlements: 0"));
    until(async || !watched.is_low()).await;
}

#[tokio::test]
async fn a_relayer_that_was_low_only_in_a_fee_spike_recovers_with_no_request() {
    let world = World::new().await;
    let set_base_fee = |wei| (world.devnet.set_base_fee(wei), world.devnet.mine());
    world.devnet.set_ether(world.relayer.address(), 5000 * SALE_FEE_WEI);
    set_base_fee(2_000_000_000);
    let watched = Watched::start(&world, "").await;
    until(async || watched.is_low()).await;

    set_base_fee(10_000_000);
    watched.pass(11).await;

    until(async || !watched.is_low()).await;
}

#[tokio::test]
async fn the_sale_that_empties_the_relayer_raises_the_trouble_and_the_first_after_a_top_up_clears_it() {
    let world = World::new().await;
    world.devnet.set_ether(world.relayer.address(), 3_300_000_000_000);
    let watched = Watched::start(&world, "").await;
    assert_eq!(watched.facilitator.get("/readyz").await.0, 200);

    assert_eq!(watched.facilitator.settle(&world.sign(5)).await["success"], true);
    until(async || watched.is_empty()).await;

    world.devnet.fund(world.relayer.address(), 0);
    let signed = world.sign(2);
    until(async || watched.facilitator.settle(&signed).await["success"] == true).await;
    until(async || !watched.is_empty()).await;
    assert_eq!(world.earned(), 7);
}

#[tokio::test]
async fn a_journalled_batch_that_the_relayer_cannot_cover_is_trouble_and_is_paid_after_a_top_up() {
    let world = World::new().await;
    let watched = Watched::start(&world, PATIENT).await;
    let batch = world.batch(&watched.facilitator, &world.sign_by_strangers(6)).await;
    // Enough for one ordinary settlement, and not for this transaction.
    world.devnet.set_ether(world.relayer.address(), 5_000_000_000_000);
    world.devnet.drop_waiting();
    watched.facilitator.role.reload(world.settings("replaceAfter: 100ms"));
    until(async || watched.is_empty()).await;

    world.devnet.fund(world.relayer.address(), 0);
    batch.mine(&world).await;

    until(async || !watched.is_empty()).await;
    assert_eq!(world.earned(), 31);
}

#[tokio::test]
async fn a_facilitator_that_a_fee_spike_has_stopped_becomes_ready_again_with_no_request() {
    let world = World::new().await;
    let set_base_fee = |wei| (world.devnet.set_base_fee(wei), world.devnet.mine());
    set_base_fee(2_000_000_000);
    let watched = Watched::start(&world, "maxFeeGwei: 1").await;
    assert!(watched.facilitator.get("/readyz").await.1.contains("maxFeeGwei"));

    set_base_fee(10_000_000);
    watched.pass(2).await;

    assert_eq!((watched.facilitator.get("/readyz").await.0, watched.is_empty()), (200, false));
}

#[tokio::test]
async fn the_relayer_is_still_watched_while_a_settlement_has_been_in_doubt_for_hours() {
    let world = World::new().await;
    let (watched, signed) = (Watched::start(&world, NO_WAIT).await, world.sign(5));
    let was_called = |method| world.devnet.take_calls().iter().any(|it| it == method);
    world.devnet.pause();
    watched.facilitator.submit(&signed).await;
    world.devnet.call_token(world.payer.address(), signed.calldata()).unwrap();
    world.devnet.pass(Duration::from_secs(20));
    world.devnet.set_limits(Limits { refuses_logs: true, state_blocks: 10, ..Limits::default() });
    world.devnet.resume();
    until(async || was_called("eth_getLogs")).await;
    watched.lead_seconds.fetch_add(2 * 3600, Relaxed);
    until(async || was_called("eth_getBalance")).await;

    world.devnet.set_ether(world.relayer.address(), 0);
    watched.lead_seconds.fetch_add(600, Relaxed);

    until(async || watched.is_empty()).await;
    assert_eq!(world.journal().await[0].state, "pending");
}

#[tokio::test]
async fn the_first_payment_after_the_journal_was_pruned_empty_waits_for_nothing() {
    let world = World::new().await;
    // Each payment would wait for years if it waited at all.
    let watched = Watched::start(&world, "settleTimeout: 36500d").await;
    let [first, second] = [1, 2].map(|it| world.payer.sign(Transfer { valid_before: u64::MAX, ..world.transfer(it) }));
    world.assert_paid(&first, &watched.facilitator.settle_with_retries(&first).await).await;
    let clock = Clock::new(|| jiff::Timestamp::now() + Duration::from_secs(300));
    let pruner = world.start_on("retain: 1m", world.store.clone(), Host { clock, ..Host::system() }).await;
    until(async || world.journal().await.is_empty()).await;
    drop(pruner);
    watched.pass(1).await;

    let answers = Waiting(vec![watched.facilitator.settle_later(request(&second))]).mine(&world).await;

    world.assert_paid(&second, &answers[0]).await;
}

impl Watched {
    async fn start(world: &World, more: &str) -> Self {
        let (lead_seconds, reads, writes) = <(Arc<AtomicU64>, Arc<AtomicUsize>, Arc<AtomicUsize>)>::default();
        let (lead, counts) = (lead_seconds.clone(), [reads.clone(), writes.clone()]);
        let clock = Clock::new(move || jiff::Timestamp::now() + Duration::from_secs(lead.load(Relaxed)));
        let store = world.store.with_faults(move |access| {
            counts[usize::from(access == Access::Write)].fetch_add(1, Relaxed);
            None
        });
        let facilitator = world.start_on(more, store, Host { clock, ..Host::system() }).await;
        Self { facilitator, lead_seconds, reads, writes }
    }

    /// Moves the clock in steps. At each it polls `/readyz`, and lets the broadcaster finish a round.
    async fn pass(&self, minutes: u64) {
        for _ in 0..minutes * 60 / STEP_SECONDS {
            self.lead_seconds.fetch_add(STEP_SECONDS, Relaxed);
            self.facilitator.get("/readyz").await;
            let reads = self.reads.load(Relaxed);
            until(async || self.reads.load(Relaxed) >= reads + 2).await;
        }
    }

    fn is_low(&self) -> bool {
        self.facilitator.host.troubles.all().iter().any(|it| it.kind == TroubleKind::RelayerLow)
    }

    fn is_empty(&self) -> bool {
        self.facilitator.host.troubles.all().iter().any(|it| it.kind == TroubleKind::RelayerEmpty)
    }
}
