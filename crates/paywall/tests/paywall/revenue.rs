//! Revenue by the calendars of awkward time zones, against a plain count of the same sales.

use std::collections::BTreeMap;

use bursar_chain::B256;
use bursar_config::{Step, Zone};
use bursar_money::Address;
use bursar_paywall::report::{RevenueError, RevenueFilter, State, revenue};
use bursar_store::params;
use jiff::{SignedDuration, Timestamp};

use crate::world::{PAYEE, PRICE, World, eventually, report};

struct Sale {
    at: Timestamp,
    tool: &'static str,
    payer: Address,
    currency: &'static str,
    micros: u64,
}

/// The step's name on the zone's calendar, the tool, the payer and the currency.
type Key = (String, Option<String>, Option<Address>, String);
/// The count, the millionths, and the first and last sale.
type Sums = (u64, u64, Option<Timestamp>, Option<Timestamp>);

/// One every 13 minutes for three days around each of the year's changes of the clocks, which end a month as well.
fn sales() -> Vec<Sale> {
    let starts = ["2024-03-09T00:00:00Z", "2024-03-30T00:00:00Z", "2024-04-05T12:00:00Z", "2024-10-31T12:00:00Z"];
    let times = starts.into_iter().flat_map(|start| {
        (0..340).map(move |number| start.parse::<Timestamp>().unwrap() + SignedDuration::from_mins(13 * number))
    });
    let sale = |(number, at): (u64, _)| Sale {
        at,
        tool: ["report", "stream"][number as usize % 2],
        payer: Address::with_last_byte((number % 3) as u8),
        currency: if number % 7 == 0 { "EUR" } else { "USD" },
        micros: 1000 + number,
    };
    (0..).zip(times).map(sale).collect()
}

async fn insert(world: &World, sales: &[Sale]) {
    let sql = "INSERT INTO paywall_open_claims (id, network, asset, payer, nonce, call_digest, seal, tool, pay_to, amount_units,
                   max_units, currency, value_micros, max_micros, valid_before, settle_first, claimed_at_ms, state, delivery,
                   may_try_again, owner, fence)
               VALUES ($1, 'eip155:84532', $2, $3, $4, $4, $4, $5, $2, $6, $6, $7, $8, $8, 0, 0, $9, 'settled', 'done', 0, 0, 1)";
    let row = |(id, Sale { at, tool, payer, currency, micros }): (i64, &Sale)| {
        let nonce = B256::left_padding_from(&id.to_be_bytes());
        params![id, PAYEE, *payer, nonce, *tool, u128::from(*micros), *currency, *micros, at.as_millisecond()]
    };
    let rows: Vec<_> = (1..).zip(sales).map(row).collect();
    world.store.write(move |tx| tx.execute_many(sql, &rows)).await.unwrap();
}

fn step_name(filter: &RevenueFilter, time: Timestamp) -> String {
    let Some((step, zone)) = &filter.steps else { return String::new() };
    let format = match step {
        Step::Hour => "%F %H %z",
        Step::Day => "%F",
        Step::Month => "%Y-%m",
    };
    zone.local(time).strftime(format).to_string()
}

fn counted(sales: &[Sale], filter: &RevenueFilter) -> BTreeMap<Key, Sums> {
    let mut sums = BTreeMap::<Key, Sums>::new();
    for sale in sales.iter().filter(|it| Some(it.at) >= filter.since && filter.until.is_none_or(|until| it.at < until))
    {
        let (tool, payer) = (filter.by_tool.then(|| sale.tool.into()), filter.by_payer.then_some(sale.payer));
        let sum = sums.entry((step_name(filter, sale.at), tool, payer, sale.currency.into())).or_default();
        *sum = (sum.0 + 1, sum.1 + sale.micros, sum.2.or(payer.and(Some(sale.at))), payer.and(Some(sale.at)));
    }
    sums
}

async fn reported(world: &World, filter: &RevenueFilter) -> BTreeMap<Key, Sums> {
    let rows = revenue(&world.store, filter.clone()).await.unwrap();
    let (count, mut sums) = (rows.len(), BTreeMap::new());
    for row in rows {
        let key = (step_name(filter, row.start.unwrap_or_default()), row.tool, row.payer, row.currency.to_string());
        sums.insert(key, (row.count, row.micros, row.first_sale, row.last_sale));
    }
    assert_eq!(sums.len(), count, "two rows are of one step");
    sums
}

#[tokio::test]
async fn every_zone_step_and_grouping_gives_what_a_count_of_the_sales_does() {
    let (world, sales) = (World::new().await, sales());
    insert(&world, &sales).await;
    let all = RevenueFilter { by_payer: true, ..RevenueFilter::default() };
    assert_eq!(reported(&world, &all).await, counted(&sales, &all));
    let _paywall = world.start().await;
    world.until_archived().await;
    assert_eq!(reported(&world, &all).await, counted(&sales, &all));

    // Havana's clocks skip midnight and repeat it, and Lord Howe's change by half an hour.
    let zones = ["UTC", "Asia/Kathmandu", "America/New_York", "Europe/Berlin", "America/Havana", "Australia/Lord_Howe"];
    let time = |text: &str| Some(text.parse::<Timestamp>().unwrap());
    let spring = (time("2024-03-09T07:07:07.007Z"), time("2024-04-07T20:20:20Z"));
    let autumn = (time("2024-11-01T00:00:00Z"), None);
    for zone in zones.map(|name| name.parse::<Zone>().unwrap()) {
        for (step, (since, until), by_tool, by_payer) in [
            (Step::Hour, spring, true, false),
            (Step::Hour, autumn, false, true),
            (Step::Day, (None, None), false, false),
            (Step::Day, spring, true, true),
            (Step::Month, (None, None), false, true),
            (Step::Month, spring, true, false),
        ] {
            let filter =
                RevenueFilter { since, until, steps: Some((step, zone.clone())), by_tool, by_payer, payer: None };
            assert_eq!(reported(&world, &filter).await, counted(&sales, &filter), "{filter:?}");
        }
    }
}

#[tokio::test]
async fn past_retention_the_sums_are_exact_or_refused() {
    let (mut world, sales) = (World::new().await, sales());
    insert(&world, &sales).await;
    let refund =
        "INSERT INTO paywall_refunds (sale, method, state, network, asset, payer, tool, currency, amount_units,
                      value_micros, ordered_at_ms, changed_at_ms, note, needs_evidence)
                  SELECT id, 'off_chain', 'unchecked', network, asset, payer, tool, currency, '400', 400, claimed_at_ms,
                      claimed_at_ms, '', 0 FROM paywall_open_claims WHERE id = 2";
    world.store.write(move |tx| tx.script(refund)).await.unwrap();
    let _archiver = world.start().await;
    world.until_archived().await;
    world.config["retention"] = "35d".into();
    let _pruner = world.start().await;
    eventually(async || (world.claims_where("TRUE").await == 0).then_some(())).await;

    let months =
        |zone: &str| RevenueFilter { steps: Some((Step::Month, zone.parse().unwrap())), ..RevenueFilter::default() };
    for filter in
        [RevenueFilter { by_tool: true, ..months("Asia/Kathmandu") }, RevenueFilter { by_payer: true, ..months("UTC") }]
    {
        assert_eq!(reported(&world, &filter).await, counted(&sales, &filter));
        let rows = revenue(&world.store, filter).await.unwrap();
        assert_eq!(rows.iter().map(|row| row.refunded_micros).sum::<i64>(), 400);
    }
    let cut = revenue(&world.store, RevenueFilter { by_payer: true, ..months("Asia/Kathmandu") }).await;
    assert!(matches!(cut, Err(RevenueError::PastRetention { .. })), "{cut:?}");
}

#[tokio::test]
async fn a_sale_that_never_arrived_is_not_its_payers_last() {
    let world = World::new().await;
    let paywall = world.start().await;
    world.buy(&paywall, &report()).await.bought();
    let honest = world.reaches(State::Settled).await;
    world.skip(1);
    world.facilitator.settles(crate::confirming::LIE);
    world.buy(&paywall, &report()).await.bought();
    world.skip(70);
    world.reaches(State::Unpaid).await;

    let sums = reported(&world, &RevenueFilter { by_payer: true, ..RevenueFilter::default() }).await;

    assert_eq!(Vec::from_iter(sums.into_values()), [(1, PRICE as u64, Some(honest.at), Some(honest.at))]);
    assert_eq!(world.runs_and_takings().1, PRICE);
}
