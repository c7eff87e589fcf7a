//! What goes on record, and when.

use std::sync::Arc;

use alloy_primitives::B256;
use axum::Router;
use axum::body::Body;
use axum::routing::post;
use bursar_audit::Fault;
use bursar_authority::control::{self, Refund, Scope};
use bursar_authority::report::{self, Event, PaymentFilter, Record};
use bursar_devnet::{NETWORK, TOKEN};
use bursar_host::trace;
use bursar_receipt::{Authorize, Code, Outcome, Permit, Report};
use bursar_store::params;
use futures_util::future::join_all;
use parking_lot::Mutex;
use serde_json::json;

use crate::people::*;
use crate::world::*;

fn kinds(records: &[Record]) -> Vec<&'static str> {
    records.iter().map(|record| record.event.kind()).collect()
}

/// Alice's usual call, made inside a request of this trace.
async fn traced(world: &World, trace_id: &str) -> Permit {
    let (authority, proposal, permit) = (world.authority.clone(), world.proposal("alice"), Arc::new(Mutex::new(None)));
    let found = permit.clone();
    let handler = async move || *found.lock() = authority.authorize(proposal).await.ok();
    let router = trace::routes(Router::new().route("/", post(handler)), "gateway", &world.host);
    let request = http::Request::post("/").header("traceparent", format!("00-{trace_id}-00f067aa0ba902b7-01"));
    tower::ServiceExt::oneshot(router, request.body(Body::empty()).unwrap()).await.unwrap();
    permit.lock().take().unwrap()
}

#[tokio::test]
async fn any_of_its_ids_leads_to_the_whole_story_of_a_purchase_in_the_ledger_and_in_an_export() {
    let world = World::new(ROOMY).await;
    let traces = ["4bf92f3577b34da6a3ce929d0e0e4736", "5bf92f3577b34da6a3ce929d0e0e4737"];
    let first = traced(&world, traces[0]).await;
    let signature_digest = Some(B256::repeat_byte(5));
    let lost = Report { signature_digest, code: Some(Code::OutcomeUnknown), ..Report::of(&first, Outcome::Unknown) };
    // A doubled report is recorded once.
    for _ in 0..2 {
        world.authority.report(lost.clone()).await.unwrap();
    }
    let retry = traced(&world, traces[1]).await;
    world.authority.report(Report { signature_digest, ..Report::of(&retry, Outcome::Delivered) }).await.unwrap();
    let transaction = world.settle(&first);
    // Another agent's words name this purchase, and must not get into its story.
    world.permit(bursar_receipt::Proposal { task: Some(transaction.to_string()), ..world.proposal("bob") }).await;
    world.reconcile().await;

    let story = report::story(&world.store, first.receipt_id).await.unwrap();
    assert_eq!(kinds(&story), ["decision", "signature", "outcome", "retry", "outcome", "settlement"]);
    let Event::Decision(decided) = &story[0].event else { panic!("no decision") };
    assert_eq!((&decided.receipt, &decided.action), (&first.receipt, &first.action));
    assert_eq!((decided.trace_id.as_deref(), decided.nonce), (Some(traces[0]), Some(world.transfer(&first).nonce)));

    let export = world.export().await;
    let ids = [first.receipt_id.to_string(), transaction.to_string(), decided.nonce.unwrap().to_string()];
    for id in ids.iter().map(String::as_str).chain(traces) {
        assert_eq!(report::stories(&world.store, id).await.unwrap(), story, "{id}");
        assert_eq!(bursar_audit::story(std::io::Cursor::new(&export), id).unwrap(), story, "{id}");
        let found =
            report::payments(&world.store, PaymentFilter { search: Some(id.into()), ..Default::default() }).await;
        assert_eq!(found.unwrap().iter().map(|row| row.receipt_id).collect::<Vec<_>>(), [first.receipt_id]);
    }
    assert_eq!(report::stories(&world.store, &B256::ZERO.to_string()).await.unwrap(), []);
}

#[tokio::test]
async fn arguments_stay_out_unless_the_operator_asks_and_tokens_always_do() {
    let world = World::new(ROOMY).await;
    let proposal = world.proposal("alice");
    let permit = world.permit(proposal.clone()).await;
    world.refusal(world.changed(|it| it.body = call("export.all", json!({ "day": "monday" })).into())).await;
    assert!(!world.export().await.contains("monday"));
    world.configure("evidence: {arguments: true}");
    world.buy("bob").await;
    let export = world.export().await;
    assert_eq!(export.matches(r#""arguments":"{\"day\":\"monday\"}""#).count(), 1);
    assert!(!export.contains(&proposal.token) && !export.contains(&permit.grant));
}

#[tokio::test]
async fn long_arguments_are_kept_in_part_and_marked_as_cut() {
    let world = World::new(ROOMY).await;
    world.configure("evidence: {arguments: true}");
    let sending =
        |tool, letter: &str| world.changed(|it| it.body = call(tool, json!({ "text": letter.repeat(500_000) })).into());
    world.permit(sending("report.daily", "é")).await;
    world.refusal(sending("export.all", "ü")).await;
    let (export, opening) = (world.export().await, r#"{"text":""#.len());
    assert_eq!(export.matches('é').count(), (65_536 - opening) / 2);
    assert_eq!(export.matches('ü').count(), (4096 - opening) / 2);
    assert_eq!(export.matches(r#""argumentsCut":true"#).count(), 2);
}

#[tokio::test]
async fn a_policy_is_recorded_before_its_first_decision_and_only_when_it_changes() {
    let world = World::new(ROOMY).await;
    world.permit(world.proposal("alice")).await;
    world.instance().await.authorize(world.proposal("alice")).await.unwrap();
    world.change_budgets(FIVE_EACH);
    world.permit(world.proposal("alice")).await;
    world.change_budgets(ROOMY);
    world.authority.seal().await.unwrap();
    world.authority.seal().await.unwrap();
    assert_eq!(world.kinds().await, ["policy", "decision", "decision", "policy", "decision", "policy", "checkpoint"]);
    let Event::Policy { policy_version, text } = world.records().await.remove(3).event else { panic!("no policy") };
    assert!(text.contains(FIVE_EACH) && world.payments().await.iter().any(|it| it.policy_version == policy_version));
}

#[tokio::test]
async fn nothing_changes_unless_its_record_can_be_written() {
    let world = World::new(ROOMY).await;
    let (held, id) = (world.permit(world.proposal("alice")).await, world.ask_approval(world.costly("bob")).await);
    world.settle(&held);
    let before = (world.payments().await, world.approval(&id).await);

    world.store.write(|tx| tx.script("ALTER TABLE authority_evidence RENAME TO authority_gone")).await.unwrap();
    assert_eq!(world.refusal(world.proposal("carol")).await, Code::Unavailable);
    world.authority.report(Report::of(&held, Outcome::Delivered)).await.unwrap_err();
    world.authority.reconcile().await.unwrap_err();
    world.approve(&id, "carol").await.unwrap_err();
    control::freeze(&world.store, Scope::All, &person("carol"), None, world.host.clock.now()).await.unwrap_err();
    assert_eq!((world.payments().await, world.approval(&id).await), before);
    assert_eq!(report::freezes(&world.store).await.unwrap(), []);
}

#[tokio::test]
async fn instances_that_decide_and_seal_at_once_keep_one_chain() {
    let world = World::new("[{name: shared, limit: $1, window: total}]").await;
    let instances = [world.authority.clone(), world.instance().await, world.instance().await];
    let work = (0..12).map(async |at| {
        let proposal = world.proposal(&format!("agent-{at}"));
        for _ in 0..10 {
            let _ = instances[at % 3].authorize(proposal.clone()).await;
        }
        instances[at % 3].seal().await.unwrap();
    });
    join_all(work).await;
    let audit = world.check(&world.export().await, true).await;
    assert_eq!((audit.findings, audit.tally.receipts, audit.tally.checkpoints > 0), (vec![], 120, true));
}

#[tokio::test]
async fn sealed_records_that_vanish_from_the_database_are_not_sealed_over_in_silence() {
    let world = World::new(ROOMY).await;
    world.buy("alice").await;
    world.authority.seal().await.unwrap();
    world.store.write(|tx| tx.execute("DELETE FROM authority_evidence WHERE seq > 1", params![])).await.unwrap();
    world.authority.seal().await.unwrap();
    world.authority.seal().await.unwrap();
    let faults: Vec<_> =
        world.check(&world.export().await, false).await.findings.into_iter().map(|it| it.fault).collect();
    assert_eq!((faults, world.counted("evidence_lost")), (vec![Fault::Loss { seq: 2, lost: 4 }], 1));
}

#[tokio::test]
async fn a_refund_is_recorded_once_however_often_it_is_marked() {
    let world = World::new(ROOMY).await;
    let (nonce, tool) = (B256::repeat_byte(9), "report.daily".to_owned());
    let sale = Refund {
        network: NETWORK,
        asset: TOKEN,
        payer: STRANGER,
        nonce,
        amount: PRICE,
        tool,
        transaction: None,
        refund_id: Some(1),
        step: Some(control::RefundStep::Marked),
    };
    for sale in [sale.clone(), sale.clone(), Refund { payer: PAYEE, ..sale }] {
        control::record_refund(&world.store, sale, &person("carol"), Some("It failed"), world.host.clock.now())
            .await
            .unwrap();
    }
    assert_eq!(kinds(&report::stories(&world.store, &nonce.to_string()).await.unwrap()), ["refund", "refund"]);
    assert_eq!(world.check(&world.export().await, false).await.findings, []);
}
