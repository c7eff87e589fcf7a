//! What a gateway can ask without buying, and what it can buy besides a tool call.

use bursar_authority::{control::Scope, report::Event};
use bursar_receipt::{Authorize, BudgetQuery, Code, Outcome, Proposal, PurchaseLookup, Quote, Request, Selection};

use crate::{people::*, world::*};

#[tokio::test]
async fn a_preview_says_what_a_purchase_would_meet_and_leaves_no_trace() {
    let world = World::with_funds(ROOMY, 300_000).await;
    world.buy("alice").await;
    world.freeze(Scope::Agent("bob".into())).await;
    let before = world.records().await;

    let preview = world.authority.preview(world.costly("alice")).await.unwrap();
    assert_eq!((preview.needs_approval, &*preview.budgets[0].left), (true, "0.99"));
    assert!(!world.authority.preview(world.proposal("alice")).await.unwrap().needs_approval);
    let refused = [
        (world.proposal("bob"), Code::Frozen),
        (world.changed(|it| it.terms.pay_to = STRANGER), Code::PayeeNotAllowed),
        (world.changed(|it| it.terms.amount = 300_000), Code::WalletEmpty),
        (world.changed(|it| it.token = "forged".into()), Code::PolicyDenied),
    ];
    for (proposal, code) in refused {
        assert_eq!(world.authority.preview(proposal).await.unwrap_err().code, code);
    }
    assert_eq!((world.records().await, world.payments().await.len()), (before, 1));
}

#[tokio::test]
async fn an_agent_sees_its_own_totals_and_no_others() {
    let world = World::new(
        "[{name: each, per: agent, limit: $1, window: day}, {name: task, when: 'task == \"t\"', per: task, limit: $2, window: total},
          {name: tool, per: mcp.tool.name, limit: $3, window: total}, {name: sales, when: 'jwt.dept == \"sales\"', limit: $4, window: day}]",
    )
    .await;
    world.permit(world.changed(|it| it.task = Some("t".into()))).await;
    for (agent, task, expected) in [("alice", Some("t"), vec!["0.99", "1.99"]), ("bob", None, vec!["1.00"])] {
        let query = BudgetQuery { token: world.proposal(agent).token, task: task.map(Into::into) };
        let totals = world.authority.budgets(query).await.unwrap();
        assert_eq!(totals.iter().map(|total| &*total.left).collect::<Vec<_>>(), expected);
        assert!(totals[0].key.as_ref().unwrap().ends_with(agent));
    }
}

#[tokio::test]
async fn recall_names_the_call_that_a_retry_would_join() {
    let world = World::new(ROOMY).await;
    let permit = world.permit(world.proposal("alice")).await;
    let elsewhere = Request { url: "http://127.0.0.1:4022/mcp".into(), ..permit.action.request.clone() };
    let recall = async |agent, key: Option<&str>| {
        let (token, requests) = (world.proposal(agent).token, vec![elsewhere.clone(), permit.action.request.clone()]);
        let recall = PurchaseLookup {
            token,
            idempotency_key: key.map(Into::into),
            requests,
            only_if_paid: false,
            sender: Default::default(),
        };
        world.authority.recall(recall).await.unwrap()
    };
    assert_eq!(recall("alice", None).await, None);
    world.report_outcome(&permit, Outcome::Unknown).await;
    assert_eq!((recall("alice", None).await, recall("bob", None).await), (Some(1), None));
    world.report_outcome(&permit, Outcome::Delivered).await;
    assert_eq!((recall("alice", None).await, recall("alice", Some("k")).await), (None, None));
    world
        .permit(Proposal { idempotency_key: Some("k".into()), url: elsewhere.url.clone(), ..world.proposal("alice") })
        .await;
    assert_eq!(recall("alice", Some("k")).await, Some(0));
}

#[tokio::test]
async fn a_plain_http_purchase_and_a_routes_quotes_reach_the_evidence() {
    let world = World::new(ROOMY).await;
    let terms = Some(world.proposal("alice").terms);
    let quote = Quote { target: "acme".into(), tool: "today".into(), terms, witnessed_at: 1, passed_over: None };
    let selection = Some(Selection { route: "weather".into(), quotes: vec![quote] });
    let (url, http_method) = ("http://127.0.0.1:4021/api/today?city=Oslo".into(), Some("GET".into()));
    let body = Default::default();
    world.permit(Proposal { url, http_method, body, selection: selection.clone(), ..world.proposal("alice") }).await;

    let Event::Decision(decided) = world.records().await.remove(1).event else { panic!("no decision") };
    assert_eq!((&*decided.action.request.method, &*decided.action.request.name), ("GET", "/api/today"));
    assert_eq!(decided.selection, selection);
    assert!(!world.export().await.contains("Oslo"));
    assert_eq!(world.budget().await, ["0.00", "0.01", "0.99"]);
}
