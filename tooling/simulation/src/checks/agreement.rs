//! Compares the roles' own reports with the chain. No other check relies on those reports.

use std::collections::{BTreeMap, BTreeSet};

use bursar_authority::report::{self as ledger, AlertFilter, BudgetFilter, PaymentFilter, PaymentRow};
use bursar_facilitator::report as journal;
use bursar_money::Value;
use bursar_paywall::report::{self as sales, State as Sale};
use jiff::Timestamp;

use super::facts::Client;
use super::selling::counts_as_paid;
use crate::chain::Fate;
use crate::chain::token::{ASSET, Authorization, PAYER, SELLER_SECOND_ADDRESS};
use crate::role::Role;
use crate::tally::Outcome;
use crate::violation::{Checked, require};
use crate::world::World;

const ALL: u32 = u32::MAX;
const READABLE: &str = "a database with no faults can be read";

/// While the faults last: nothing is released that could still be paid, whether or not a budget is near its limit.
pub async fn recent_releases(world: &World) -> Checked {
    let released = payments(world, ledger::State::Released, 20).await;
    let (facts, chain) = (world.facts.lock(), world.chain.lock());
    for record in released.iter().filter_map(|row| facts.payments.get(&row.nonce?)) {
        let fate = chain.fate(record.authorization());
        require!(P1, fate == Fate::Void, "the reservation of job {} was released while {fate:?}", record.job);
    }
    Ok(())
}

/// Once the faults have stopped, and every payment has had time to be made or to expire.
pub async fn final_books(world: &World) -> Checked {
    reservations(world).await?;
    totals(world).await?;
    alerts(world).await?;
    sales(world).await?;
    let stuck = unfinished_settlements(world).await;
    require!(Agreement, stuck.is_empty(), "the facilitator never finished {stuck:?}");
    Ok(())
}

/// Whether no role has anything open.
pub async fn is_idle(world: &World) -> bool {
    for state in [Sale::Claimed, Sale::Settling, Sale::Unknown, Sale::Serving] {
        if !sales_in(world, Some(state)).await.is_empty() {
            return false;
        }
    }
    let booked = sales_in(world, None).await.into_iter().filter(|sale| sale.state.is_paid());
    let is_unpaid = |sale: sales::Sale| {
        let facts = world.facts.lock();
        facts.payments.get(&sale.nonce).is_some_and(|it| world.chain.lock().fate(it.authorization()) == Fate::Void)
    };
    if booked.into_iter().any(is_unpaid) {
        return false;
    }
    payments(world, ledger::State::Held, 1).await.is_empty() && unfinished_settlements(world).await.is_empty()
}

/// Whether the operator is shown this payment as one to refund, or as one whose buyer cancelled the call.
pub async fn has_no_result(world: &World, authorization: &Authorization) -> bool {
    let (unserved, cancelled) =
        (sales_in(world, Some(Sale::Unserved)).await, sales_in(world, Some(Sale::Cancelled)).await);
    unserved.iter().chain(&cancelled).any(|sale| sale.nonce == authorization.nonce)
}

async fn reservations(world: &World) -> Checked {
    let held = payments(world, ledger::State::Held, 1).await;
    require!(Agreement, held.is_empty(), "a reservation is held for ever: {held:?}");
    payments(world, ledger::State::Released, ALL).await.iter().for_each(|_| world.reached(Outcome::Released));

    let settled = payments(world, ledger::State::Settled, ALL).await;
    let mut settled: BTreeMap<_, _> = settled.iter().map(|row| (row.nonce, row)).collect();
    let (facts, chain) = (world.facts.lock(), world.chain.lock());
    for (nonce, record) in &facts.payments {
        let (job, authorization) = (record.job, record.authorization());
        let (Client::Agent { agent, .. }, Fate::Paid { transaction, .. }) =
            (facts.jobs[job].client, chain.fate(authorization))
        else {
            continue;
        };
        let made = (agent.to_string(), authorization.to, authorization.units.to_string(), Some(transaction));
        let shown = settled
            .remove(&Some(*nonce))
            .map(|row| (row.agent.clone(), row.pay_to, row.amount.clone(), row.transaction));
        require!(Agreement, shown.as_ref() == Some(&made), "job {job} paid {made:?}, and the ledger has {shown:?}");
        world.reached(Outcome::Settled);
    }
    require!(Agreement, settled.is_empty(), "the ledger has payments that the chain lacks: {:?}", settled.keys());
    Ok(())
}

async fn totals(world: &World) -> Checked {
    let (store, policy) = (world.cluster.store(Role::Authority), world.cluster.deployment.policy().0);
    let now = Timestamp::from_second(world.now_seconds().cast_signed()).expect("it is within hours of the start");
    let filter = BudgetFilter { budget: Some("total".into()), ..Default::default() };
    let rows = ledger::budgets(store, &policy, now, filter).await.expect(READABLE);

    let (facts, chain) = (world.facts.lock(), world.chain.lock());
    let mut spent = BTreeMap::<String, u128>::new();
    for record in facts.payments.values().filter(|it| matches!(chain.fate(it.authorization()), Fate::Paid { .. })) {
        if let Client::Agent { agent, .. } = facts.jobs[record.job].client {
            *spent.entry(agent.to_string()).or_default() += record.authorization().units;
        }
    }
    let decimal = |units| Value::decimal(ASSET.value_of(units));
    for row in rows {
        let units = row.key.as_ref().and_then(|agent| spent.remove(agent)).unwrap_or(0);
        let agrees = row.settled == decimal(units) && row.held == decimal(0);
        require!(Agreement, agrees, "the chain shows {units} units spent, and the budget is {row:?}");
    }
    require!(Agreement, spent.is_empty(), "no budget counts {spent:?}");
    Ok(())
}

async fn alerts(world: &World) -> Checked {
    let all = AlertFilter { limit: Some(ALL), ..AlertFilter::default() };
    let raised = ledger::alerts(world.cluster.store(Role::Authority), all).await.expect(READABLE);
    // A restored ledger raises alerts for the payments that it had lost, and recovery marks them as explained.
    let raised: BTreeSet<_> =
        raised.iter().filter(|alert| alert.explanation.is_none()).map(|alert| alert.transaction).collect();
    let stray = BTreeSet::from_iter(world.chain.lock().plain_transfers(PAYER.address));
    require!(Agreement, raised == stray, "the stray transfers are {stray:?}, and the alerts are for {raised:?}");
    stray.iter().for_each(|_| world.reached(Outcome::Alerted));
    Ok(())
}

async fn sales(world: &World) -> Checked {
    let rows = sales_in(world, None).await;
    let rows: BTreeMap<_, _> = rows.iter().map(|sale| (sale.nonce, sale)).collect();
    let revenue = sales::revenue(world.cluster.store(Role::Paywall), Timestamp::MIN, Timestamp::MAX, sales::Step::Day);
    let revenue_micros: u64 = revenue.await.expect(READABLE).iter().map(|row| row.micros).sum();

    let (facts, chain) = (world.facts.lock(), world.chain.lock());
    require!(Agreement, rows.keys().all(|nonce| facts.payments.contains_key(nonce)), "a sale has no payment");
    let (mut charged_ids, mut received_micros) = (BTreeSet::new(), 0);
    for (nonce, record) in &facts.payments {
        let (job, sale, fate) = (record.job, rows.get(nonce), chain.fate(record.authorization()));
        // A payment that only its buyer submitted was not charged by the paywall.
        let is_charged = record.submitted_at.is_some() && matches!(fate, Fate::Paid { .. });
        let is_first = !is_charged || record.payment.id.as_ref().is_none_or(|id| charged_ids.insert(id));
        require!(P6, is_first, "job {job} was charged twice under one payment id");
        match sale {
            Some(sale) if sale.state.is_paid() && sale.state != Sale::Serving => {
                let Authorization { to, units, .. } = *record.authorization();
                let is_right =
                    matches!(fate, Fate::Paid { .. }) && (sale.pay_to, &sale.amount) == (to, &units.to_string());
                require!(Agreement, is_right, "job {job} is {fate:?} on the chain, and its sale is {sale:?}");
                let is_undeserved =
                    world.has_no_breakdowns() && facts.jobs[job].was_stopped && sale.state == Sale::Unserved;
                require!(P7, !is_undeserved, "job {job} was cancelled by its buyer, and is listed for a refund");
                let is_cheated = sale.state == Sale::Cancelled && !facts.jobs[job].has_cancelled;
                require!(P7, !is_cheated, "job {job} is listed as cancelled, and its buyer never did that");
                received_micros += ASSET.value_of(units).micros;
                world.reached(if sale.state == Sale::Cancelled { Outcome::Cancelled } else { Outcome::Sold });
                if to == SELLER_SECOND_ADDRESS {
                    world.reached(Outcome::SoldToOtherPayee);
                }
            }
            Some(sale) if sale.state == Sale::Unpaid => {
                let is_right = fate == Fate::Void && counts_as_paid(world, &chain, record);
                require!(Agreement, is_right, "job {job} is {fate:?} on the chain, and its sale is {sale:?}");
                world.reached(Outcome::Corrected);
            }
            _ => {
                let is_over =
                    sale.is_none_or(|it| matches!(it.state, Sale::Failed | Sale::Interrupted | Sale::Collected));
                require!(
                    Agreement,
                    is_over && !is_charged,
                    "job {job} is {fate:?} on the chain, and its sale is {sale:?}"
                );
            }
        }
    }
    require!(
        Agreement,
        revenue_micros == received_micros,
        "revenue is {revenue_micros}, and {received_micros} came in"
    );
    Ok(())
}

async fn payments(world: &World, state: ledger::State, limit: u32) -> Vec<PaymentRow> {
    let filter = PaymentFilter { state: Some(state), limit: Some(limit), ..Default::default() };
    ledger::payments(world.cluster.store(Role::Authority), filter).await.expect(READABLE)
}

async fn sales_in(world: &World, state: Option<Sale>) -> Vec<sales::Sale> {
    let filter = sales::Filter { state, limit: Some(ALL), ..Default::default() };
    sales::sales(world.cluster.store(Role::Paywall), &filter).await.expect(READABLE)
}

async fn unfinished_settlements(world: &World) -> Vec<journal::Settlement> {
    let filter = journal::Filter { state: Some("pending".into()), ..Default::default() };
    journal::settlements(world.cluster.store(Role::Facilitator), filter, 1).await.expect(READABLE)
}
