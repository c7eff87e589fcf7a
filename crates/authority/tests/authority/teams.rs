//! Agents' teams: who may answer their requests, and whose webhooks hear of them.

use bursar_audit::Event;
use bursar_authority::control::{self, ApprovalVerdict, ApproverLimit, ApproverLimits, ControlError};
use bursar_authority::pause_control;
use bursar_authority::report::{self, ApprovalFilter, ApprovalRow, ApprovalState};
use bursar_money::Assets;
use bursar_notify::{Notice, NoticeKind, Outbox};
use bursar_receipt::{Authorize, Code, Outcome, Proposal};
use serde_json::{Value, json};

use crate::{notifications::Receiver, people::*, world::*};

fn in_team(world: &World, agent: &str, team: Value) -> Proposal {
    Proposal { token: world.issuer.token_with(agent, json!({ "dept": "eng", "team": team })), ..world.proposal(agent) }
}

fn costly(world: &World, agent: &str, team: Value) -> Proposal {
    Proposal { terms: world.costly(agent).terms, ..in_team(world, agent, team) }
}

async fn answer(world: &World, id: &str, verdict: ApprovalVerdict, limits: Value) -> Result<ApprovalRow, ControlError> {
    let limits = ApproverLimits { any_of: serde_json::from_value(limits).unwrap(), assets: Assets::built_in() };
    control::answer(&world.store, id, verdict, &person("lena"), Some(limits), None, world.host.clock.now()).await
}

#[tokio::test]
async fn an_approver_answers_only_within_one_whole_limit_and_the_evidence_names_it() {
    let world = World::new(ROOMY).await;
    let id = world.ask_approval(costly(&world, "alice", json!(["search", "ads"]))).await;
    let teamless = world.ask_approval(world.costly("bob")).await;
    for (id, limits) in [
        (&id, json!([{ "teams": ["Search", "ops"] }])),
        (&id, json!([{ "upTo": "199999 units" }])),
        (&id, json!([{ "upTo": "5 EUR" }])),
        (&id, json!([{ "teams": ["search"], "upTo": "$0.10" }, { "teams": ["ops"], "upTo": "$5" }])),
        (&id, json!([])),
        (&teamless, json!([{ "teams": ["search", "eng", ""] }])),
    ] {
        for verdict in [ApprovalVerdict::Approved, ApprovalVerdict::Denied] {
            let answered = answer(&world, id, verdict, limits.clone()).await;
            assert!(matches!(answered, Err(ControlError::BeyondLimits(_))), "{limits}: {answered:?}");
        }
        assert_eq!(world.approval(id).await.state, ApprovalState::Pending);
    }
    assert!(!world.kinds().await.contains(&"approval"));

    let within = json!({ "teams": ["search"], "upTo": "$0.20" });
    answer(&world, &id, ApprovalVerdict::Approved, json!([{ "teams": ["ops"] }, within])).await.unwrap();
    world.permit(costly(&world, "alice", json!(["ads", "search"]))).await;
    assert_eq!(world.budget().await, ["0.00", "0.20", "0.80"]);
    let event = world.records().await.into_iter().map(|it| it.event).find(|it| it.kind() == "approval").unwrap();
    assert_eq!(event.to_string(), "lena, who may answer requests from search up to $0.20, approved the call.");
    let Event::Approval { teams, limit, .. } = event else { unreachable!() };
    assert_eq!(
        (teams, limit),
        (vec!["ads".into(), "search".into()], serde_json::from_value::<ApproverLimit>(within).ok())
    );
    assert_eq!(world.check(&world.export().await, false).await.findings, []);
}

#[tokio::test]
async fn one_teams_approval_pays_for_no_token_of_another_and_its_denial_holds_for_all() {
    let world = World::new(ROOMY).await;
    let id = world.ask_approval(costly(&world, "alice", json!("search"))).await;
    world.approve(&id, "lena").await.unwrap();
    assert_ne!(world.ask_approval(costly(&world, "alice", json!("ads"))).await, id);

    let id = world.ask_approval(costly(&world, "bob", json!("search"))).await;
    answer(&world, &id, ApprovalVerdict::Denied, json!([{ "teams": ["search"] }])).await.unwrap();
    assert_eq!(world.refusal(costly(&world, "bob", json!("ads"))).await, Code::PolicyDenied);
    assert_eq!(world.budget().await, ["0.00", "0.00", "1.00"]);
}

#[tokio::test]
async fn the_team_comes_from_the_configured_claim() {
    let world = World::new(ROOMY).await;
    world.configure("teamClaim: dept");
    let id = world.ask_approval(costly(&world, "alice", json!("search"))).await;
    assert_eq!(world.approval(&id).await.teams, ["eng"]);
    assert!(world.files.resolve("teamClaim: jwt.dept").err().unwrap().to_string().contains("no `jwt.`"));
}

#[tokio::test]
async fn answers_are_listed_latest_first_whenever_their_requests_were_made() {
    let (world, mut ids) = (World::new(ROOMY).await, Vec::new());
    for agent in ["a", "b", "c", "d"] {
        ids.push(world.ask_approval(world.costly(agent)).await);
        world.wait(1);
    }
    for at in [1, 2, 0] {
        world.approve(&ids[at], "carol").await.unwrap();
        world.wait(1);
    }
    for (before, expected) in [(None, &["a", "c", "b"][..]), (Some(ids[0].clone()), &["c", "b"])] {
        let filter = ApprovalFilter { is_answered: true, before, ..Default::default() };
        let rows = report::approvals(&world.store, filter, world.host.clock.now()).await.unwrap();
        assert_eq!(Vec::from_iter(rows.iter().map(|row| &*row.agent)), expected);
    }
}

#[tokio::test]
async fn a_teams_webhook_hears_of_its_own_agents_and_of_nothing_else() {
    let world = World::new(ROOMY).await;
    let receiver = Receiver::of(&world, "teams: [search]").await;
    // The other team's unknown outcome comes first, at the same vendor and in the same minute.
    for (agent, team, expected) in [
        ("bob", json!("ads"), &[][..]),
        ("carl", json!(null), &[]),
        ("alice", json!(["ads", "search"]), &["approval_wanted", "outcome_unknown"]),
    ] {
        world.ask_approval(costly(&world, agent, team.clone())).await;
        world.report_outcome(&world.permit(in_team(&world, agent, team)).await, Outcome::Unknown).await;
        world.reconcile().await;
        world.pay_outside_bursar(1);
        world.reconcile().await;
        assert_eq!(receiver.next(&world).await, expected, "{agent}");
    }
    let key = Some("another call".into());
    world.ask_approval(Proposal { idempotency_key: key, ..costly(&world, "alice", json!(null)) }).await;
    assert!(receiver.next(&world).await.is_empty(), "this token of Alice's is in no team");
}

#[tokio::test]
async fn no_notice_of_a_vendor_takes_the_place_of_another_teams_or_of_the_pause_after_a_resumption() {
    let world = World::new(ROOMY).await;
    world.set_time("2030-01-01T09:00:00Z");
    let receiver = Receiver::of(&world, "teams: [search], events: [vendor_paused, price_rise, payee_changed]").await;
    let by = |agent, team, change: &dyn Fn(&mut Proposal)| {
        let mut proposal = in_team(&world, agent, json!(team));
        change(&mut proposal);
        proposal
    };
    let fail = async |agent, team, numbers: std::ops::Range<u32>| {
        for number in numbers {
            world.fail(by(agent, team, &|it| it.body = call("fetch", json!({ "number": number })).into())).await;
        }
    };
    world.buy("carl").await;
    for (agent, team) in [("bob", "ads"), ("alice", "search"), ("anna", "search")] {
        world
            .report_outcome(&world.permit(by(agent, team, &|it| it.terms.amount *= 2)).await, Outcome::Delivered)
            .await;
        world.refusal(by(agent, team, &|it| (it.terms.amount, it.terms.pay_to) = (2 * PRICE, STRANGER))).await;
    }
    world.authority.watch_decisions().await.unwrap();
    assert_eq!(receiver.next(&world).await, ["price_rise", "payee_changed"]);

    fail("bob", "ads", 0..5).await;
    world.buy("carl").await;
    assert!(receiver.next(&world).await.is_empty());
    for numbers in [0..5, 5..10] {
        fail("alice", "search", numbers).await;
        assert_eq!(receiver.next(&world).await, ["vendor_paused"]);
        pause_control::resume(&world.store, "acme", &person("lena"), None, world.host.clock.now()).await.unwrap();
    }
    fail("bob", "ads", 10..13).await;
    fail("alice", "search", 10..12).await;
    assert_eq!(receiver.next(&world).await, ["vendor_paused"], "the pause for all");
}

#[tokio::test]
async fn a_pause_that_tokens_in_no_team_caused_is_not_told_to_the_team_of_their_agents_latest_purchase() {
    let world = World::new(ROOMY).await;
    let receiver = Receiver::of(&world, "teams: [search], events: [vendor_paused]").await;
    let mut permits = Vec::new();
    for (number, team) in (0..6).map(|number| (number, json!((number == 5).then_some("search")))) {
        let body = call("fetch", json!({ "number": number })).into();
        permits.push(world.permit(Proposal { body, ..in_team(&world, "alice", team) }).await);
        world.wait(1);
    }
    for permit in &permits[..5] {
        world.report_failure(permit).await;
    }
    assert_eq!(world.refusal(world.proposal("alice")).await, Code::VendorPaused);
    assert!(receiver.next(&world).await.is_empty());
}

#[tokio::test]
async fn each_team_that_a_budget_names_hears_of_it_whichever_fills_it() {
    for (when, heard) in [(r#"jwt.team in ["search", "ads"]"#, 1), (r#"!(jwt.team in ["search"])"#, 0)] {
        let world = World::new(&format!("[{{name: it, when: '{when}', limit: $0.01, window: total}}]")).await;
        let receiver = Receiver::of(&world, "teams: [search], events: [budget_exhausted]").await;
        world.authority.authorize(in_team(&world, "bob", json!("ads"))).await.unwrap();
        assert_eq!(receiver.next(&world).await.len(), heard, "{when}");
    }
}

#[tokio::test]
async fn a_teams_webhook_hears_of_its_own_budgets_and_not_of_those_that_it_shares() {
    for (budget, is_heard) in [
        ("per: jwt.team", true),
        ("per: agent", true),
        ("when: 'jwt.team.exists(it, it == \"search\")'", true),
        ("when: 'jwt.team.exists(it, it == \"ads\")'", false),
        ("per: jwt.dept", false),
        ("per: mcp.tool.target", false),
        ("when: 'true'", false),
    ] {
        let budgets =
            format!("[{{name: it, {budget}, limit: $0.01, window: total}}, {{name: all, limit: $1, window: total}}]");
        let world = World::new(&budgets).await;
        let receiver = Receiver::of(&world, "teams: [search], events: [budget_exhausted]").await;
        world.authority.authorize(in_team(&world, "alice", json!(["ads", "search"]))).await.unwrap();
        assert_eq!(receiver.next(&world).await.len(), usize::from(is_heard), "{budget}");
    }
}

#[tokio::test]
async fn any_notice_that_names_an_agent_reaches_its_team_whoever_raised_it() {
    let world = World::new(ROOMY).await;
    let receiver = Receiver::of(&world, "teams: [search]").await;
    let in_ads = world.permit(in_team(&world, "alice", json!("ads"))).await.receipt_id;
    world.wait(1);
    let in_search = world.permit(in_team(&world, "alice", json!("search"))).await.receipt_id;
    world.wait(1);
    let mut dear = in_team(&world, "alice", json!("search"));
    dear.terms.amount = 900_000;
    assert_eq!(world.refusal(dear).await, Code::CeilingExceeded);
    let denied = world.payments().await[0].receipt_id;
    for (details, is_heard) in [
        (json!({ "agent": "alice", "receiptId": in_search }), true),
        (json!({ "agent": "alice", "receiptId": in_ads }), false),
        (json!({ "agent": "alice", "receiptId": denied }), true),
        (json!({ "agent": "alice" }), true),
        (json!({ "agent": "bob" }), false),
        (json!({ "agent": null, "receiptId": in_search }), false),
    ] {
        let notice = Notice::new(NoticeKind::OutcomeUnknown, &details, world.now(), String::new(), details.clone());
        world.store.write(move |tx| Outbox::of("authority").add(tx, &[notice])).await.unwrap();
        assert_eq!(receiver.next(&world).await.len(), usize::from(is_heard), "{details}");
    }
}
