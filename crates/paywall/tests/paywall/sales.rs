//! The report of sales.

use bursar_paywall::report::{Filter, State, sales};
use bursar_testkit::wallet::Wallet;
use serde_json::json;

use crate::reply::call;
use crate::world::{PAYEE, World, report};

#[tokio::test]
async fn sales_are_listed_newest_first_and_each_filter_narrows_them() {
    let world = World::new().await;
    let (paywall, poor) = (world.start().await, Wallet::random());
    world.buy(&paywall, &report()).await.bought();
    paywall.send(&report().paying(&poor.pay(&paywall.terms(&report()).await))).await;
    world.skip(100);
    world.buy(&paywall, &call("text.wordfreq", json!({ "text": "hello" }))).await.bought();

    let [newest, refused, oldest] = &world.sales().await[..] else { panic!("three sales") };
    assert_eq!((newest.amount.as_str(), newest.value.to_string()), ("1100", "$0.0011".into()));
    assert_eq!((newest.payer, newest.pay_to), (world.payer.address(), PAYEE));
    assert!(refused.reason.as_ref().unwrap().contains("exceeds balance"));

    let any = Filter::default;
    for (filter, expected) in [
        (Filter { state: Some(State::Settled), ..any() }, vec![newest.id, oldest.id]),
        (Filter { payer: Some(poor.address()), ..any() }, vec![refused.id]),
        (Filter { tool: Some("report".into()), ..any() }, vec![refused.id, oldest.id]),
        (Filter { transaction: oldest.transaction, ..any() }, vec![oldest.id]),
        (Filter { since: Some(newest.at), ..any() }, vec![newest.id]),
        (Filter { until: Some(newest.at), ..any() }, vec![refused.id, oldest.id]),
        (Filter { before: Some(newest.id), limit: Some(1), ..any() }, vec![refused.id]),
    ] {
        let listed: Vec<_> = sales(&world.store, &filter).await.unwrap().iter().map(|sale| sale.id).collect();
        assert_eq!(listed, expected, "{filter:?}");
    }
}
