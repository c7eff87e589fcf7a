//! What has left the refund wallet, against what the chain was paid and what the paywall delivered.

use std::collections::BTreeMap;

use alloy_primitives::Address;
use bursar_paywall::report::{self as sales, RefundState, Sale, State};

use super::agreement::sales_in;
use crate::chain::Fate;
use crate::chain::token::{ASSET, REFUNDER};
use crate::plan::PLENTY;
use crate::role::Role;
use crate::tally::Outcome;
use crate::violation::{Checked, require};
use crate::world::World;

pub const DAY_SECONDS: u64 = 86_400;
/// What the refund wallet is given.
pub const FUNDS_UNITS: u128 = 1_000_000_000;

/// At any time, from the chain and the network alone.
pub fn within_bounds(world: &World) -> Checked {
    let (facts, chain) = (world.facts.lock(), world.chain.lock());
    let (mut returned, mut by_day) = (BTreeMap::<Address, u128>::new(), BTreeMap::<u64, u128>::new());
    for refund in chain.refunds() {
        *returned.entry(refund.to).or_default() += refund.units;
        *by_day.entry(refund.timestamp / DAY_SECONDS).or_default() += refund.units;
    }
    for (payer, units) in returned {
        let unserved = facts.payments.values().filter(|it| {
            it.authorization().from == payer && it.deliveries == 0 && facts.jobs[it.job].tool.settles_first()
        });
        let paid = unserved.map(|it| match chain.fate(it.authorization()) {
            Fate::Paid { units, is_final: true, .. } if it.submitted_at.is_some() => units,
            _ => 0,
        });
        let owed_units: u128 = paid.sum();
        require!(Refunds, units <= owed_units, "{payer} got {units} units back, and paid {owed_units} for nothing");
    }
    let cap = world.setup.daily_refund_units;
    require!(Refunds, by_day.values().all(|units| *units <= cap), "the cap is {cap}, and the days had {by_day:?}");
    Ok(())
}

/// Whether every refund that is owed is confirmed. With `may_wait`, one that is held up by the cap counts too.
pub async fn are_done(world: &World, may_wait: bool) -> bool {
    // Where the cap is scarce, any refund today may have left too little for the next to be ordered.
    let today = world.now_ms() / 1000 / DAY_SECONDS;
    let is_day_used = world.setup.daily_refund_units < PLENTY
        && world.chain.lock().refunds().iter().any(|refund| refund.timestamp / DAY_SECONDS >= today);
    let is_done = |sale: &Sale| match &sale.refund {
        Some(refund) => refund.state == RefundState::Confirmed || may_wait && is_capped(refund),
        None => !is_owed(sale) || may_wait && is_day_used,
    };
    sales_in(world, Some(State::Unserved)).await.iter().all(is_done)
}

/// At the end: the chain's refunds are those of the unserved sales, one for one.
pub async fn match_chain(world: &World) -> Checked {
    within_bounds(world)?;
    let rows = sales_in(world, None).await;
    let revenue = sales::revenue(world.cluster.store(Role::Paywall), sales::RevenueFilter::default());
    let booked_micros: i64 = revenue.await.expect("it can be read").iter().map(|row| row.refunded_micros).sum();

    let (facts, chain) = (world.facts.lock(), world.chain.lock());
    let mut transfers: BTreeMap<_, _> = chain.refunds().into_iter().map(|it| (Some(it.transaction), it)).collect();
    let mut returned_units = 0;
    for sale in rows.iter().filter(|sale| is_owed(sale) || sale.refund.is_some()) {
        let record = &facts.payments[&sale.nonce];
        let (job, authorization) = (record.job, record.authorization());
        let transfer = sale.refund.as_ref().and_then(|refund| transfers.remove(&refund.transaction));
        let is_right = transfer
            .as_ref()
            .is_some_and(|it| (it.to, it.units, it.is_final) == (authorization.from, authorization.max_units, true));
        require!(Refunds, is_right, "job {job} was refunded by {transfer:?}, and its sale is {sale:?}");
        require!(Refunds, record.deliveries == 0, "job {job} got both its result and a refund");
        returned_units += authorization.max_units;
        world.reached(Outcome::Refunded);
    }
    require!(Refunds, transfers.is_empty(), "no sale has these refunds: {transfers:?}");
    let (balance, micros) = (chain.balance(REFUNDER.address), ASSET.value_of(returned_units).micros);
    let agrees = balance == FUNDS_UNITS - returned_units && u64::try_from(booked_micros) == Ok(micros);
    require!(
        Refunds,
        agrees,
        "{returned_units} units went back; the wallet has {balance}, and revenue {booked_micros}"
    );
    Ok(())
}

/// A result that may have left without being stored is for a person to judge. So is a call that its buyer had stopped.
fn is_owed(sale: &Sale) -> bool {
    let doubts = ["may have arrived", "could not be stored", "the buyer had cancelled"];
    sale.state == State::Unserved
        && !sale.reason.as_ref().is_some_and(|it| doubts.iter().any(|doubt| it.contains(doubt)))
}

fn is_capped(refund: &sales::Refund) -> bool {
    refund.reason.as_ref().is_some_and(|reason| reason.contains("maxPerDay"))
}
