//! How slots and rates are shared out.

use std::time::Duration;

use bursar_config::Rate;
use bursar_host::{Holder, InFlight, NoSlot, RateLimiter, RetryAfter, Slot};

fn caller(name: impl ToString) -> Holder {
    Holder::Caller(name.to_string())
}

fn vendor(name: &str) -> Holder {
    Holder::Vendor(name.into())
}

fn take_all(in_flight: &InFlight, holders: &[Holder]) -> Vec<Slot> {
    std::iter::from_fn(|| in_flight.admit(holders).ok()).collect()
}

#[test]
fn load_past_the_limit_is_shed_until_a_slot_is_given_back() {
    let in_flight = InFlight::new(1);
    let slot = in_flight.admit([caller("a")]).unwrap();
    assert_eq!(in_flight.admit([caller("b")]).err(), Some(NoSlot::Full));
    drop(slot);
    assert!(in_flight.admit([caller("b")]).is_ok());
}

#[test]
fn a_lone_caller_gets_most_slots_and_leaves_some_at_its_own_vendor_and_at_others() {
    let in_flight = InFlight::new(1024);
    let holders = [[caller("a"), vendor("v")], [caller("b"), vendor("v")], [caller("c"), vendor("w")]];
    let taken = holders.each_ref().map(|holders| take_all(&in_flight, holders));
    assert_eq!(taken.each_ref().map(Vec::len), [768, 128, 64]);
    assert_eq!(in_flight.admit(holders[0].clone()).err(), Some(NoSlot::ShareUsed(caller("a"))));
    assert_eq!(in_flight.admit([caller("d"), vendor("v")]).err(), Some(NoSlot::ShareUsed(vendor("v"))));

    drop(taken);
    assert_eq!(take_all(&in_flight, &holders[0]).len(), 768);
}

#[test]
fn thirty_callers_that_take_all_they_can_leave_a_slot_for_the_next() {
    let in_flight = InFlight::new(1024);
    let _taken: Vec<_> = (0..30).map(|name| take_all(&in_flight, &[caller(name)])).collect();
    assert!(in_flight.admit([caller("next")]).is_ok());
}

#[tokio::test(start_paused = true)]
async fn a_rate_allows_its_count_at_once_and_then_one_in_each_interval() {
    let (limiter, rate) = (RateLimiter::default(), Rate::new(3, 60));
    let allowed = |key: &str| (0..10).filter(|_| limiter.take(&key, rate).is_ok()).count();
    assert_eq!(limiter.check(&"a", rate), Ok(()));
    assert_eq!([allowed("a"), allowed("b")], [3, 3]);
    assert_eq!(limiter.check(&"a", rate), Err(RetryAfter(Duration::from_secs(20))));

    tokio::time::advance(Duration::from_secs(20)).await;
    limiter.give_back(&"b", rate);
    assert_eq!([allowed("a"), allowed("b")], [1, 2]);
    tokio::time::advance(Duration::from_secs(3600)).await;
    assert_eq!(allowed("a"), 3);
}

#[tokio::test(start_paused = true)]
async fn a_flood_of_new_keys_does_not_make_the_limiter_forget_a_heavy_one() {
    let (limiter, rate) = (RateLimiter::default(), Rate::new(3, 60));
    while limiter.take(&"heavy", rate).is_ok() {}
    assert!((0..70_000).all(|key| limiter.take(&key, rate).is_ok()));
    assert!(limiter.check(&"heavy", rate).is_err());
}
