//! The evidence of a pruned ledger: what is kept holds, and nothing else can go missing unnoticed.

use bursar_audit::{Cut, Event, Fault, Link, Manifest, Record};
use bursar_authority::report::Month;
use bursar_authority::{ExportError, Period, control};
use bursar_chain::ChainError;
use bursar_receipt::{Permit, ReceiptKey};
use bursar_store::params;
use jiff::SignedDuration;
use serde_json::{Value, json};

use crate::providers::through;
use crate::statements::{new_month, travel};
use crate::{people::*, world::*};

/// A month that is past retention and not yet pruned, and a purchase that was approved in it and settled in the next.
async fn aged() -> (World, Month, Permit) {
    let (world, month) = new_month(ROOMY).await;
    for agent in ["alice", "bob"] {
        world.settle(&world.buy(agent).await);
    }
    let withdrawal = world.pay_outside_bursar(7);
    world.reconcile().await;
    control::explain(&world.store, withdrawal, &person("carol"), "fees", world.host.clock.now()).await.unwrap();

    travel(&world, month.next().start() - SignedDuration::from_secs(50));
    let approval = world.ask_approval(world.costly("alice")).await;
    world.approve(&approval, "carol").await.unwrap();
    let straddling = world.permit(world.costly("alice")).await;
    world.reconcile().await;
    world.authority.seal().await.unwrap();

    travel(&world, month.next().start() + SignedDuration::from_secs(10));
    world.settle(&straddling);
    for _ in 0..2 {
        world.settle(&world.buy("bob").await);
        world.reconcile().await;
        world.authority.seal().await.unwrap();
    }
    travel(&world, month.next().next().start() + SignedDuration::from_hours(9 * 24));
    world.reconcile().await;
    (world, month, straddling)
}

fn whole(month: Month) -> Period {
    Period { since: Some(month.start()), until: Some(month.next().start()) }
}

impl World {
    async fn faults(&self, export: &str) -> Vec<&'static str> {
        self.check(export, true).await.findings.iter().map(|finding| (&finding.fault).into()).collect()
    }

    async fn run_sql(&self, sql: String) {
        self.store.write(move |tx| tx.script(&sql)).await.unwrap();
    }
}

#[tokio::test]
async fn what_is_kept_holds_against_the_chain_with_the_purchase_that_straddles_the_horizon() {
    let (world, month, straddling) = aged().await;
    world.freeze(control::Scope::Agent("mallory".into())).await;
    let (earlier, kept_month) = (world.export().await, world.export_of(whole(month.next())).await);
    let mut overtaken = world.authority.export(Period::default()).await.unwrap();
    overtaken.next().await.unwrap();
    world.prune().await;

    assert!(matches!(overtaken.next().await, Err(ExportError::Overtaken)));
    assert_eq!(world.check(&earlier, true).await.findings, []);
    assert_eq!(world.export_of(whole(month.next())).await, kept_month);
    assert!(matches!(world.authority.export(whole(month)).await, Err(ExportError::Pruned(_))));
    for since in [None, Some(month.start())] {
        let audit = world.check(&world.export_of(Period { since, until: None }).await, true).await;
        assert_eq!((audit.findings, audit.tally.settlements, audit.tally.transfers), (vec![], 3, 3));
        assert_eq!(audit.manifest.unwrap().cut.unwrap().cut.horizon, month.next().start());
    }
    // The denial that asked for its approval stays with it.
    assert_eq!(
        (world.payment(&straddling).await.state.to_string(), world.payments().await.len()),
        ("settled".into(), 4)
    );

    // The next cut takes the purchase that had to stay, and its approval.
    world.age().await;
    world.prune().await;
    assert_eq!((world.payments().await, world.rows("approvals").await), (vec![], 0));
    assert_eq!(world.check(&world.export().await, true).await.findings, []);
}

#[tokio::test]
async fn a_transfer_that_nobody_has_explained_fails_the_audit_however_old_it_is() {
    let (world, _) = new_month(ROOMY).await;
    world.settle(&world.buy("alice").await);
    let theft = world.pay_outside_bursar(5);
    world.reconcile().await;
    world.age().await;
    world.prune().await;

    assert_eq!((world.payments().await, world.faults(&world.export().await).await), (vec![], vec!["unexplained"]));
    control::explain(&world.store, theft, &person("carol"), "fees", world.host.clock.now()).await.unwrap();
    assert_eq!(world.faults(&world.export().await).await, [""; 0]);
}

#[tokio::test]
async fn a_payment_that_was_captured_ahead_of_the_cursor_at_the_cut_is_not_taken_for_an_outside_one() {
    let (world, _) = new_month(ROOMY).await;
    let permit = world.buy("alice").await;
    let transaction = Some(world.settle(&permit));
    let report = bursar_receipt::Report {
        transaction,
        ..bursar_receipt::Report::of(&permit, bursar_receipt::Outcome::Delivered)
    };
    bursar_receipt::Authorize::report(&world.authority, report).await.unwrap();
    world.advance_chain(TIMEOUT + 1);
    let cursor = world.wallet().await.scanned_block;
    // Booking stops at the check of the cursor's block, and the read of the nonce's state goes ahead.
    let height = json!(format!("{:#x}", cursor.unwrap()));
    let without_cursor = move |call: &Value, _: &mut Value| {
        let is_refused = call["method"] == "eth_getBlockByNumber" && call["params"][0] == height;
        if is_refused { Err(ChainError::Unreachable("down".into())) } else { Ok(()) }
    };
    through(&world, without_cursor).await.reconcile().await.unwrap_err();
    assert_eq!((world.budget().await[0].as_str(), world.wallet().await.scanned_block), ("0.01", cursor));
    world.age().await;
    world.prune().await;

    let audit = world.check(&world.export().await, true).await;
    assert!(audit.manifest.unwrap().cut.is_some());
    assert_eq!((audit.findings, audit.tally.transfers, world.alerts().await), (vec![], 1, vec![]));
}

#[tokio::test]
async fn deleting_the_start_of_a_ledger_by_hand_or_more_than_was_declared_fails_the_audit() {
    let (world, ..) = aged().await;
    let records = world.records().await;
    let checkpoints: Vec<_> = records.iter().filter(|it| it.event.kind() == "checkpoint").map(|it| it.seq).collect();
    let delete_before = |seq| format!("DELETE FROM authority_evidence WHERE seq < {seq} AND kind <> 'policy'");
    world.run_sql(delete_before(checkpoints[0])).await;
    assert!(world.faults(&world.export().await).await.contains(&"missing"));

    let (world, ..) = aged().await;
    world.prune().await;
    let further = format!("SELECT hash FROM authority_evidence WHERE seq = {}", checkpoints[1]);
    let hash = world.store.read(move |tx| tx.query_one(&further, [])?.get(0)).await.unwrap();
    let declared = world.check(&world.export().await, false).await.manifest.unwrap().after;
    world.run_sql(delete_before(checkpoints[1])).await;
    assert!(world.faults(&world.export().await).await.contains(&"missing"));

    // Editing the cut to match does not help, and neither does deleting it.
    let (from, to) = (json!(declared), json!(Link { seq: checkpoints[1], hash }));
    world
        .run_sql(format!("UPDATE authority_evidence SET body = REPLACE(body, '{from}', '{to}') WHERE kind = 'cut'"))
        .await;
    assert!(world.faults(&world.export().await).await.contains(&"misstated"));
    world.run_sql("DELETE FROM authority_evidence WHERE kind = 'cut'".into()).await;
    assert!(world.faults(&world.export().await).await.contains(&"missing"));
}

#[tokio::test]
async fn an_export_that_begins_anywhere_but_at_its_signed_cut_fails() {
    let (world, ..) = aged().await;
    world.prune().await;
    let (export, key) = (world.export().await, ReceiptKey::from_seed(&SEED));
    let lines: Vec<_> = export.lines().collect();
    let first = lines.iter().position(|line| line.starts_with(r#"{"seq""#)).unwrap();
    assert!(world.faults(&[&lines[..first], &lines[first + 1..]].concat().join("\n")).await.contains(&"missing"));

    // Even the authority's own key cannot pass off newer records as old ones.
    let manifest = world.check(&export, false).await.manifest.unwrap();
    let (cut, line) =
        (manifest.cut.clone().unwrap().cut, lines.iter().find(|it| it.contains(r#""kind":"checkpoint""#)).unwrap());
    let Record { event: Event::Checkpoint { seal, .. }, .. } = serde_json::from_str(line).unwrap() else {
        panic!("{line}")
    };
    let later: Link = serde_json::from_str(line).unwrap();
    for (after, cut) in [
        (manifest.after, None),
        (later, Some(cut.clone())),
        (later, Some(Cut { through: later, ..cut.clone() })),
        (later, Some(Cut { through: later, checkpoint: seal, ..cut })),
    ] {
        let header = Manifest { after, cut: cut.map(|cut| cut.seal(&key)), ..manifest.clone() }.header(&key);
        let findings = world.check(&header, false).await.findings;
        assert_eq!(findings[0].fault, Fault::UndeclaredCut { last: after.seq });
    }
}

#[tokio::test]
async fn no_cut_is_signed_over_a_record_that_was_edited_or_deleted() {
    for edit in [
        r#"UPDATE authority_evidence SET body = REPLACE(body, '"through":', '"through":9') WHERE kind = 'checkpoint'"#,
        "UPDATE authority_evidence SET body = REPLACE(body, 'fees', 'rent')",
        "DELETE FROM authority_evidence WHERE kind = 'alert'",
    ] {
        let (world, ..) = aged().await;
        world.run_sql(edit.into()).await;
        let records = world.rows("evidence").await;
        world.configure("retention: 35d");

        let refusal = world.authority.prune().await.unwrap_err().to_string();

        assert!(refusal.contains("was edited or deleted"), "{refusal}");
        assert!(world.rows("evidence").await >= records && !world.kinds().await.contains(&"cut"));
    }
}

#[tokio::test]
async fn no_edit_after_a_cut_hides_an_older_alert() {
    let (world, _) = new_month(ROOMY).await;
    world.settle(&world.buy("alice").await);
    let theft = world.pay_outside_bursar(5);
    world.reconcile().await;
    world.age().await;
    world.prune().await;

    // The row is made as usual, and its record is taken off the end of the chain.
    control::explain(&world.store, theft, &person("mallory"), "fees", world.host.clock.now()).await.unwrap();
    let last = "(SELECT body FROM authority_evidence WHERE kind = 'explanation')";
    let forged: String = world.store.read(move |tx| tx.query_one(&format!("SELECT {last}"), [])?.get(0)).await.unwrap();
    world.run_sql("DELETE FROM authority_evidence WHERE kind = 'explanation'".into()).await;
    assert_eq!(world.faults(&world.export().await).await, ["unexplained"]);

    world.run_sql(format!("UPDATE authority_evidence SET body = '{forged}' WHERE kind = 'policy'")).await;
    assert!(world.faults(&world.export().await).await.contains(&"unexplained"));
    world.run_sql("DELETE FROM authority_evidence WHERE kind = 'alert'".into()).await;
    let findings = world.check(&world.export().await, true).await.findings;
    assert!(findings.iter().any(|finding| finding.fault == Fault::KeptDiffer), "{findings:?}");
}

#[tokio::test]
async fn a_loss_fails_the_audit_however_old_it_is() {
    let (world, _) = new_month(ROOMY).await;
    world.settle(&world.buy("alice").await);
    world.reconcile().await;
    let now = world.host.clock.now();
    let written = world.store.write(move |tx| {
        let head = tx.query_one("SELECT seq, hash FROM authority_evidence ORDER BY seq DESC LIMIT 1", [])?;
        let head = Link { seq: head.get(0)?, hash: head.get(1)? };
        let body = head.next_body(now, &serde_json::to_string(&Event::Loss { checkpoint: head }).unwrap());
        let Link { seq, hash } = head.next(&body);
        let sql = "INSERT INTO authority_evidence (seq, written_at, kind, hash, body) VALUES ($1, $2, 'loss', $3, $4)";
        tx.execute(sql, params![seq, now.as_second(), hash, body])
    });
    written.await.unwrap();

    // A second cut goes on from the first.
    for _ in 0..2 {
        world.settle(&world.buy("bob").await);
        world.reconcile().await;
        world.age().await;
        world.prune().await;
        assert_eq!((world.payments().await, world.faults(&world.export().await).await), (vec![], vec!["loss"]));
    }
}
