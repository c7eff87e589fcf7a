//! The monthly statement, against the devnet's own balances.

use bursar_authority::{
    control,
    report::{self, Month, Statement},
};
use bursar_money::Assets;
use jiff::Timestamp;
use serde_json::json;

use crate::{people::*, providers::through, world::*};

async fn statement(world: &World, month: Month, by: &str) -> Statement {
    report::statement(&world.store, &Assets::built_in(), month, &by.parse().unwrap()).await.unwrap().remove(0)
}

/// Opening, in, settled, other out, unaccounted, closing and held.
fn sums(it: &Statement) -> [&str; 7] {
    [&it.opening, &it.money_in, &it.settled, &it.other_out, &it.unaccounted, &it.closing, &it.held].map(String::as_str)
}

fn lines(it: &Statement) -> Vec<(&str, u64, &str, &str)> {
    it.lines.iter().map(|line| (&*line.key, line.count, &*line.settled, &*line.held)).collect()
}

/// Moves both clocks to `time`.
pub fn travel(world: &World, time: Timestamp) {
    world.advance_chain(time.as_second() - world.devnet.time().cast_signed());
    world.set_time(&time.to_string());
}

/// A world at the start of a month, whose wallet was funded before.
pub async fn new_month(budgets: &str) -> (World, Month) {
    let world = World::new(budgets).await;
    let month = Month::of(world.host.clock.now()).next().next();
    travel(&world, month.start() + jiff::SignedDuration::from_secs(60));
    (world, month)
}

#[tokio::test]
async fn each_month_leads_from_one_balance_on_chain_to_the_next() {
    let (world, month) = new_month("[{name: dept, per: jwt.dept, limit: $1, window: total}]").await;
    for agent in ["alice", "alice", "bob"] {
        world.settle(&world.buy(agent).await);
    }
    world.devnet.fund(world.payer.address(), 5_000_000);
    let withdrawal = world.pay_outside_bursar(1_000_001);
    world.reconcile().await;

    // The authority reads nothing more until the next month has begun.
    travel(&world, month.next().start() - jiff::SignedDuration::from_secs(100));
    world.settle(&world.buy("bob").await);
    let (straddling, _unused) = (world.buy("carol").await, world.buy("carol").await);
    assert_eq!(world.devnet.balance(world.payer.address()), 13_959_999);
    travel(&world, month.next().start() + jiff::SignedDuration::from_secs(10));
    world.settle(&straddling);
    world.devnet.fund(world.payer.address(), 1);
    world.reconcile().await;

    let first = statement(&world, month, "agent").await;
    assert_eq!(sums(&first), ["10.00", "5.00", "0.04", "1.000001", "0.00", "13.959999", "0.02"]);
    assert_eq!(lines(&first), [("alice", 2, "0.02", "0.00"), ("bob", 2, "0.02", "0.00"), ("carol", 0, "0.00", "0.02")]);
    assert_eq!((first.adds_up, first.is_complete, &*first.unexplained_out), (true, true, "1.000001"));
    assert_eq!(lines(&statement(&world, month, "vendor").await), [("acme", 4, "0.04", "0.02")]);
    assert_eq!(lines(&statement(&world, month, "dept").await), [("eng", 4, "0.04", "0.02"), ("", 0, "0.00", "0.00")]);

    let second = statement(&world, month.next(), "agent").await;
    assert_eq!(sums(&second), ["13.959999", "0.000001", "0.01", "0.00", "0.00", "13.95", "0.01"]);
    assert_eq!((world.devnet.balance(world.payer.address()), second.is_complete), (13_950_000, false));

    // A closed month stays as it was, and an explanation is in the month when it is given.
    world.advance_chain(TIMEOUT);
    world.reconcile().await;
    control::explain(&world.store, withdrawal, &person("carol"), "Surplus", world.host.clock.now()).await.unwrap();
    let again = statement(&world, month, "agent").await;
    assert_eq!((sums(&again), lines(&again), &again.transfers), (sums(&first), lines(&first), &first.transfers));
    let explained = statement(&world, month.next(), "agent").await.reclassifications.remove(0).transfer;
    assert_eq!(
        (explained.explanation.as_deref(), again.transfers[1].direction),
        (Some("Surplus"), report::Direction::In)
    );
    assert_eq!(statement(&world, month.next(), "agent").await.held, "0.00");
    assert_eq!(
        report::statement(&world.store, &Assets::built_in(), month.previous(), &Default::default()).await.unwrap(),
        []
    );
}

#[tokio::test]
async fn money_that_the_logs_leave_out_is_found_from_the_balance() {
    let (world, month) = new_month(ROOMY).await;
    let permit = world.buy("alice").await;
    let forgetful = through(&world, |call, answer| {
        if call["method"] == "eth_getLogs" {
            answer["result"] = json!([]);
        }
        Ok(())
    });
    let forgetful = forgetful.await;
    world.settle(&permit);
    world.pay_outside_bursar(500_000);
    forgetful.reconcile().await.unwrap();
    let found = statement(&world, month, "agent").await;
    assert_eq!((sums(&found), found.adds_up), (["10.00", "0.00", "0.01", "0.50", "0.00", "9.49", "0.00"], true));
}

#[tokio::test]
async fn a_reorganisation_takes_what_it_undid_out_of_the_statement_and_the_charts() {
    let (world, month) = new_month(ROOMY).await;
    let permits = [world.buy("alice").await, world.buy("bob").await];
    world.devnet.fund(world.payer.address(), 2_000_000);
    world.settle(&permits[0]);
    world.settle(&permits[1]);
    world.pay_outside_bursar(500_000);
    world.reconcile().await;
    world.devnet.reorg(2);
    world.reconcile().await;

    let after = statement(&world, month, "agent").await;
    assert_eq!((sums(&after), after.adds_up), (["10.00", "2.00", "0.01", "0.00", "0.00", "11.99", "0.01"], true));
    assert_eq!(world.devnet.balance(world.payer.address()), 11_990_000);
    let spending = report::spending(&world.store, Default::default()).await.unwrap();
    let spending: Vec<_> = spending.iter().map(|row| (&*row.key, row.count, &*row.settled, &*row.held)).collect();
    assert_eq!(spending, [("alice", 1, "0.01", "0.00"), ("bob", 1, "0.00", "0.01")]);
}

#[test]
fn a_month_is_read_strictly() {
    let december: Month = "2026-12".parse().unwrap();
    assert_eq!(december.next().start().to_string(), "2027-01-01T00:00:00Z");
    for text in ["2026-13", "2026-1", "202612", "2026-12-01", "december", ""] {
        assert!(text.parse::<Month>().is_err(), "{text}");
    }
}

#[tokio::test]
async fn a_statement_lists_every_transfer_and_its_alerts_can_be_read_page_by_page() {
    let (world, month) = new_month(ROOMY).await;
    world.buy("alice").await;
    world.reconcile().await;
    let transactions: Vec<_> = (0..1001).map(|_| world.pay_outside_bursar(1)).collect();
    world.reconcile().await;

    let statement = statement(&world, month, "agent").await;
    assert_eq!((statement.transfers.len(), &*statement.other_out), (1001, "0.001001"));

    let page = async |before| {
        let filter = report::AlertFilter { is_explained: Some(false), before, limit: Some(1000), ..Default::default() };
        report::alerts(&world.store, filter).await.unwrap()
    };
    let newest = page(None).await;
    let rest = page(Some(newest[999].id)).await;
    assert_eq!(rest.iter().map(|alert| alert.transaction).collect::<Vec<_>>(), transactions[..1]);
}
