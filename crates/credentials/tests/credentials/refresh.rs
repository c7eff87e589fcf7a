//! Keeping a sign-in alive, at an issuer that ends it if a refresh token is presented twice.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use bursar_credentials::Vault;
use bursar_store::Fault;
use futures_util::future::join_all;

use crate::world::{TIMEOUT, World, assert_says};

#[tokio::test]
async fn gateways_that_all_find_the_token_expired_refresh_it_once() {
    let world = World::signed_in().await;
    let gateways: Vec<_> = (0..4).map(|_| world.gateway()).collect();
    for round in 1..=3 {
        world.skip(3600);
        let answers = join_all(gateways.iter().cycle().take(20).map(|gateway| gateway.ping())).await;
        assert_eq!(answers, vec![Ok(200); 20]);
        assert_eq!(world.issuer.grants().len(), 1 + round);
    }
}

#[tokio::test]
async fn a_token_is_renewed_before_it_runs_out_and_no_call_waits_for_that() {
    let world = World::signed_in().await;
    let gateway = world.gateway();
    gateway.ping().await.unwrap();
    let first = world.last_token();
    world.issuer.change(|books| books.is_held = true);
    world.skip(3541);

    assert_eq!((gateway.ping().await, world.last_token()), (Ok(200), first.clone()));
    world.issuer.wait_for_requests(2).await;
    assert_eq!((world.gateway().ping().await, world.last_token()), (Ok(200), first.clone()));

    world.issuer.change(|books| books.is_held = false);
    gateway.ping_until(|_| world.last_token() != first).await;
    assert_eq!(world.issuer.grants().len(), 2);
}

#[tokio::test]
async fn a_token_that_the_vendor_refuses_is_replaced_once_for_all_gateways() {
    let world = World::signed_in().await;
    let gateways = [world.gateway(), world.gateway()];
    join_all(gateways.iter().map(|gateway| gateway.ping())).await;
    world.issuer.change(|books| books.access_tokens.clear());
    assert_eq!(join_all(gateways.iter().map(|gateway| gateway.ping())).await, [Ok(200), Ok(200)]);
    assert_eq!(world.issuer.grants(), ["authorization_code", "refresh_token"]);
}

#[tokio::test]
async fn a_caller_that_hangs_up_does_not_lose_the_next_refresh_token() {
    let world = World::signed_in().await;
    let gateway = world.gateway();
    world.issuer.change(|books| books.is_held = true);
    world.skip(3600);
    tokio::select! {
        answer = gateway.ping() => panic!("{answer:?}"),
        () = world.issuer.wait_for_requests(2) => {}
    }
    world.issuer.change(|books| books.is_held = false);
    assert_eq!(gateway.host.tasks.shutdown(TIMEOUT).await, 0);

    world.skip(3600);
    assert_eq!((world.gateway().ping().await, world.issuer.grants().len()), (Ok(200), 3));
}

#[tokio::test]
async fn the_refresh_of_a_gateway_that_died_is_taken_over() {
    let world = World::signed_in().await;
    let doomed = world.gateway();
    // Its request never counts, whether or not the issuer gets round to it.
    world.issuer.change(|books| (books.is_held, books.is_down) = (true, true));
    world.skip(3600);
    let dying = async {
        world.issuer.wait_for_requests(2).await;
        doomed.host.tasks.kill();
    };
    tokio::join!(doomed.ping(), dying).0.unwrap_err();
    world.issuer.change(|books| books.is_held = false);

    world.skip(61);
    let heir = world.gateway();
    assert_says(heir.ping().await.unwrap_err(), "503");
    world.issuer.change(|books| books.is_down = false);
    world.skip(3);
    assert_eq!(heir.ping().await, Ok(200));
}

#[tokio::test]
async fn a_refreshed_token_is_stored_once_the_database_is_back() {
    let world = World::signed_in().await;
    let is_down = Arc::new(AtomicBool::new(false));
    let switch = is_down.clone();
    let store = world.store.with_faults(move |_| is_down.load(SeqCst).then_some(Fault::BeforeCommit));
    let gateway = world.gateway_with(Vault::on(store, world.key()));
    world.issuer.change(|books| books.is_held = true);
    world.skip(3600);
    let failing = async {
        world.issuer.wait_for_requests(2).await;
        switch.store(true, SeqCst);
        world.issuer.change(|books| books.is_held = false);
    };
    assert_eq!(tokio::join!(gateway.ping(), failing).0, Ok(200));
    world.skip(31);
    assert_eq!([gateway.ping().await, gateway.ping().await], [Ok(200), Ok(200)]);

    switch.store(false, SeqCst);
    assert_eq!(gateway.host.tasks.shutdown(TIMEOUT).await, 0);
    world.skip(3600);
    assert_eq!((world.gateway().ping().await, world.issuer.grants().len()), (Ok(200), 3));
}

#[tokio::test]
async fn a_sign_in_that_its_issuer_has_ended_is_tried_once_and_a_new_one_takes_its_place() {
    let world = World::signed_in().await;
    let gateway = world.gateway();
    world.issuer.change(|books| books.refresh_tokens.clear());
    world.skip(3600);
    for gateway in [&gateway, &gateway, &world.gateway()] {
        assert_says(gateway.ping().await.unwrap_err(), "invalid_grant; run `bursar login acme`");
    }
    assert_eq!((world.issuer.grants().len(), world.vendor.mcp.received().len()), (2, 0));

    world.sign_in(|_| {}).await.unwrap();
    assert_eq!(gateway.ping().await, Ok(200));
}

#[tokio::test]
async fn a_refresh_that_ends_after_a_new_sign_in_does_not_replace_it() {
    let mut world = World::signed_in().await;
    let (old, slow) = (world.issuer.clone(), world.gateway());
    old.change(|books| books.is_held = true);
    world.skip(3600);
    let refreshing = tokio::spawn(async move { slow.ping().await });
    old.wait_for_requests(2).await;

    world.issuer = bursar_testkit::oauth::MockIssuer::start().await;
    world.auth["login"]["issuer"] = world.issuer.url.as_str().into();
    world.vendor.change(|notice| notice.metadata["authorization_servers"][0] = world.issuer.url.as_str().into());
    world.sign_in(|_| {}).await.unwrap();
    old.change(|books| books.is_held = false);
    refreshing.await.unwrap().unwrap();

    // The vendor still honours only the old issuer, so the 401 shows whose token was kept.
    assert_eq!(world.gateway().ping().await, Ok(401));
}
