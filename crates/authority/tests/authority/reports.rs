//! What operators read, over a read-only store.

use bursar_authority::{
    SCHEMA,
    report::{self, BudgetFilter, PaymentFilter, State},
};
use bursar_receipt::Code;
use bursar_store::Store;
use serde_json::json;

use crate::world::*;

#[tokio::test]
async fn payments_are_filtered_and_paged_newest_first() {
    let world = World::new(FIVE_EACH).await;
    let first = world.buy("alice").await;
    world.wait(1);
    let middle = world.host.clock.now();
    let second = world.buy("bob").await;
    world.wait(1);
    let tool = "export.\0<b>'; --";
    world.refusal(world.changed(|it| it.body = call(tool, json!({})).into())).await;
    let transaction = world.settle(&first);
    world.reconcile().await;

    let store = Store::open_read_only(&world.database.location(), &SCHEMA).await.unwrap();
    let (denied, held, settled, any) = (State::Denied, State::Held, State::Settled, PaymentFilter::default);
    let cases = [
        (any(), vec![denied, held, settled]),
        (PaymentFilter { limit: Some(2), ..any() }, vec![denied, held]),
        (PaymentFilter { before: Some(second.receipt_id), ..any() }, vec![settled]),
        (PaymentFilter { agent: Some("alice".into()), ..any() }, vec![denied, settled]),
        (PaymentFilter { agent: Some("alice".into()), state: Some(held), ..any() }, vec![]),
        (PaymentFilter { target: Some("other".into()), ..any() }, vec![]),
        (PaymentFilter { tool: Some(tool.into()), ..any() }, vec![denied]),
        (PaymentFilter { code: Some(Code::PolicyDenied), ..any() }, vec![denied]),
        (PaymentFilter { transaction: Some(transaction), ..any() }, vec![settled]),
        (PaymentFilter { since: Some(middle), ..any() }, vec![denied, held]),
        (PaymentFilter { until: Some(middle), ..any() }, vec![settled]),
    ];
    for (filter, expected) in cases {
        let rows = report::payments(&store, filter.clone()).await.unwrap();
        assert_eq!(rows.iter().map(|row| row.state).collect::<Vec<_>>(), expected, "{filter:?}");
    }
    assert_eq!(world.payments().await[0].tool, tool);
}

#[tokio::test]
async fn budgets_show_each_key_in_use_and_every_budget_that_is_not() {
    let world = World::new(
        "[{name: dept, per: jwt.dept, limit: $1, window: day}, {name: idle, when: 'has(jwt.x)', limit: $2, window: total}]",
    )
    .await;
    world.set_time("2040-03-14T12:00:00Z");
    world.buy("alice").await;
    let expected = json!([
        { "budget": "dept", "key": "eng", "window": "day (UTC)", "resetsAt": "2040-03-15T00:00:00Z", "currency": "USD",
          "limit": "1.00", "settled": "0.00", "held": "0.01", "left": "0.99" },
        { "budget": "idle", "key": null, "window": "total", "resetsAt": null, "currency": "USD",
          "limit": "2.00", "settled": "0.00", "held": "0.00", "left": "2.00" },
    ]);
    assert_eq!(json!(world.budgets().await), expected);

    let (policy, now) = (world.files.settings().policy, world.host.clock.now());
    for (budget, key, rows) in [(Some("idle"), None, 1), (None, Some("eng"), 1), (Some("dept"), Some("sales"), 0)] {
        let filter = BudgetFilter { budget: budget.map(Into::into), key: key.map(Into::into), limit: None };
        assert_eq!(report::budgets(&world.store, &policy, now, filter).await.unwrap().len(), rows);
    }
}
