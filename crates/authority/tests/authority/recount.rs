//! A budget counts every payment in its window that it covers, whenever the budget was written.

use bursar_receipt::{Authorize, Code, Outcome, Proposal};
use serde_json::json;

use crate::world::*;

fn of_department(world: &World, agent: &str, dept: &str) -> Proposal {
    Proposal { token: world.issuer.token_with(agent, json!({ "dept": "eng", "team": dept })), ..world.proposal(agent) }
}

#[tokio::test]
async fn no_edit_of_a_used_up_budget_gives_its_limit_again() {
    let world = World::new(FIVE_EACH).await;
    let permits = world.exhaust("alice").await;
    permits[..3].iter().for_each(|permit| _ = world.settle(permit));
    world.reconcile().await;
    let edits = [
        "[{name: renamed, per: agent, limit: $0.05, window: total}]",
        "[{name: each, per: jwt.sub, limit: $0.05, window: total}]",
        "[{name: each, per: jwt.dept, limit: $0.05, rolling: 1h}]",
        "[{name: each, limit: $0.05, window: total}]",
        "[{name: each, per: mcp.tool.target, when: 'payment.amount > 1', limit: $0.05, window: total}]",
        "[{name: roomy, per: agent, limit: $5, window: total}, {name: new, per: mcp.tool.name, limit: $0.05, window: total}]",
        FIVE_EACH,
    ];
    for budgets in edits {
        world.change_budgets(budgets);
        let shown = world.budgets().await.pop().unwrap();
        assert_eq!([shown.settled, shown.held, shown.left], ["0.03", "0.02", "0.00"], "before any call: {budgets}");
        assert_eq!(world.refusal(world.proposal("alice")).await, Code::BudgetExceeded, "{budgets}");
        assert_eq!(world.budgets().await.pop().unwrap().held, "0.02", "each payment counts once: {budgets}");
    }
    assert_eq!(world.devnet.balance(PAYEE), 3 * PRICE);
}

#[tokio::test]
async fn a_new_budget_counts_only_what_it_covers_and_follows_the_chain() {
    let world = World::new(FIVE_EACH).await;
    let early = world.permit(of_department(&world, "alice", "red")).await;
    world.settle(&early);
    world.wait(7200);
    for (agent, team) in [("bob", "red"), ("carol", "red"), ("dave", "blue")] {
        world.permit(of_department(&world, agent, team)).await;
    }
    world.change_budgets("[{name: teams, per: jwt.team, limit: $0.02, rolling: 1h}]");
    assert_eq!(world.refusal(of_department(&world, "erin", "red")).await, Code::BudgetExceeded);
    world.permit(of_department(&world, "erin", "blue")).await;

    world.advance_chain(7200 + TIMEOUT + 1);
    world.reconcile().await;
    let left: Vec<_> = world.budgets().await.into_iter().map(|row| (row.key.unwrap(), row.left)).collect();
    assert_eq!(left, [("blue".into(), "0.02".into()), ("red".into(), "0.02".into())]);
}

#[tokio::test]
async fn a_budget_on_a_claim_that_earlier_tokens_lacked_counts_their_payments_against_every_key() {
    for budget in ["per: jwt.team", "when: \"jwt.team == 'red'\""] {
        let world = World::new(FIVE_EACH).await;
        world.exhaust("alice").await;
        world.change_budgets(&format!("[{{name: teams, {budget}, limit: $0.06, window: total}}]"));
        world.permit(of_department(&world, "alice", "red")).await;
        assert_eq!(world.refusal(of_department(&world, "alice", "red")).await, Code::BudgetExceeded, "{budget}");
        assert_eq!(world.wallet().await.held, (6 * PRICE).to_string());
    }
}

#[tokio::test]
async fn instances_with_different_budgets_count_each_others_payments() {
    let world = World::new(FIVE_EACH).await;
    let old = world.instance().await;
    world.change_budgets("[{name: shared, limit: $0.05, window: total}]");
    let mut permitted = 0;
    for authority in [&old, &world.authority].repeat(5) {
        permitted += usize::from(authority.authorize(world.proposal("alice")).await.is_ok());
    }
    assert_eq!((permitted, world.wallet().await.held), (5, (5 * PRICE).to_string()));
}

#[tokio::test]
async fn two_budgets_that_count_the_same_thing_count_a_payment_once() {
    let same =
        "[{name: a, per: agent, limit: $0.05, window: total}, {name: b, per: agent, limit: $0.03, window: total}]";
    let world = World::new(same).await;
    assert_eq!(world.exhaust("alice").await.len(), 3);
    assert_eq!(world.budget().await, ["0.00", "0.03", "0.02"]);
}

#[tokio::test]
async fn a_budget_that_reads_arguments_keeps_its_totals_unless_what_it_reads_changes() {
    let with = |name: &str, per: &str, window: &str| {
        format!("[{{name: {name}, per: '{per}', limit: $0.02, {window}}}, {{name: all, limit: $1, window: total}}]")
    };
    let world = World::new(&with("days", "mcp.tool.arguments.day", "window: total")).await;
    assert_eq!(world.exhaust("alice").await.len(), 2);
    world.change_budgets(&with("renamed", "mcp.tool.arguments.day", "rolling: 1h"));
    assert_eq!(world.exhaust("alice").await.len(), 0);
    world.change_budgets(&with("renamed", "mcp.tool.arguments.day + agent", "rolling: 1h"));
    assert_eq!(world.exhaust("alice").await.len(), 2);
}

#[tokio::test]
async fn more_payments_than_one_commit_counts_are_all_counted_before_the_next_is_permitted() {
    let world = World::with_funds("[{name: all, limit: $1000, window: total}]", 1000 * FUNDS).await;
    let proposal = world.proposal("alice");
    for batch in 0..9 {
        let numbered =
            |n| Proposal { body: call("report.daily", json!({ "n": [batch, n] })).into(), ..proposal.clone() };
        futures_util::future::join_all((0..250).map(|n| world.permit(numbered(n)))).await;
    }
    world.change_budgets("[{name: each, per: agent, limit: $22.51, window: total}]");
    world.report_outcome(&world.permit(proposal.clone()).await, Outcome::Delivered).await;
    assert_eq!(world.refusal(proposal).await, Code::BudgetExceeded);
    assert_eq!(world.budget().await, ["0.00", "22.51", "0.00"]);
}
