//! Notifications, at a receiver on loopback.

use std::sync::Arc;

use aws_lc_rs::hmac;
use axum::{Router, http::HeaderMap, routing::post};
use base64::prelude::{BASE64_STANDARD, Engine};
use bursar_authority::SCHEMA;
use bursar_authority::key_change::{self, KeyChange, KeyChangeStep};
use bursar_notify::{Outbox, Sender, webhooks_for};
use bursar_receipt::{Code, Outcome, Proposal};
use futures_util::future::join_all;
use http::StatusCode;
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::{people::*, versions, world::*};

const KEY: [u8; 24] = [3; 24];

/// Answers with the statuses that it is given, and then with 200. It keeps only requests that are well signed.
pub struct Receiver {
    section: String,
    statuses: Arc<Mutex<Vec<StatusCode>>>,
    heard: Arc<Mutex<Vec<(String, Value)>>>,
}

impl Receiver {
    /// `more` is further members of the webhook.
    pub async fn of(world: &World, more: &str) -> Self {
        let (statuses, heard) = (Arc::<Mutex<Vec<_>>>::default(), Arc::<Mutex<Vec<_>>>::default());
        let (answers, log) = (statuses.clone(), heard.clone());
        let hear = async move |headers: HeaderMap, body: String| {
            let [id, time, signature] =
                ["id", "timestamp", "signature"].map(|name| headers[format!("webhook-{name}")].to_str().unwrap());
            let signature = BASE64_STANDARD.decode(signature.strip_prefix("v1,").unwrap()).unwrap();
            hmac::verify(
                &hmac::Key::new(hmac::HMAC_SHA256, &KEY),
                format!("{id}.{time}.{body}").as_bytes(),
                &signature,
            )
            .unwrap();
            log.lock().push((id.to_owned(), serde_json::from_str(&body).unwrap()));
            answers.lock().pop().unwrap_or(StatusCode::OK)
        };
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (address, secret) = (listener.local_addr().unwrap(), BASE64_STANDARD.encode(KEY));
        tokio::spawn(axum::serve(listener, Router::new().route("/hook", post(hear))).into_future());
        let section = format!(
            "notifications: {{lowWallet: $5, consoleUrl: 'https://console.example',
               webhooks: [{{name: team, url: 'http://{address}/hook', secret: 'whsec_{secret}', {more}}}]}}"
        );
        world.configure(&section);
        Self { section, statuses, heard }
    }

    /// The sender of another instance.
    async fn sender(&self, world: &World) -> Sender {
        let webhooks = webhooks_for("authority", world.files.resolve(&self.section).unwrap().webhooks());
        Sender::new(Outbox::of("authority"), webhooks, world.database.store(&SCHEMA).await, world.host.clone())
            .finding_teams(Some(world.authority.team_finder()))
    }

    async fn send(&self, world: &World) {
        self.sender(world).await.send().await.unwrap();
    }

    /// The types of what one pass sends.
    pub async fn next(&self, world: &World) -> Vec<String> {
        self.send(world).await;
        self.heard.lock().drain(..).map(|(_, body)| body["type"].as_str().unwrap().to_owned()).collect()
    }
}

#[tokio::test]
async fn a_budget_is_announced_at_eighty_and_a_hundred_percent_once_in_each_window() {
    let world = World::new("[{name: each, per: agent, limit: $0.05, window: day}]").await;
    let receiver = Receiver::of(&world, "").await;
    for day in ["2030-01-01", "2030-01-02"] {
        world.set_time(&format!("{day}T09:00:00Z"));
        for expected in [&[][..], &[], &[], &["budget_warning"], &["budget_exhausted"]] {
            world.buy("alice").await;
            assert_eq!(receiver.next(&world).await, expected);
        }
        assert_eq!(world.refusal(world.proposal("alice")).await, Code::BudgetExceeded);
        assert!(receiver.next(&world).await.is_empty());
    }
    // What is left of this one never comes to nothing.
    let large = || Proposal { token: world.proposal("bob").token, ..world.changed(|it| it.terms.amount = 30_000) };
    world.permit(large()).await;
    world.refusal(large()).await;
    assert_eq!(receiver.next(&world).await, ["budget_exhausted"]);
}

#[tokio::test]
async fn unknown_outcomes_strange_transfers_and_a_low_wallet_are_announced() {
    let world = World::new(ROOMY).await;
    let receiver = Receiver::of(&world, "").await;
    for agent in ["alice", "bob"] {
        world.report_outcome(&world.permit(world.proposal(agent)).await, Outcome::Unknown).await;
    }
    assert_eq!(receiver.next(&world).await, ["outcome_unknown"]);

    let mut expected = &["unexplained_transfer", "wallet_low"][..];
    for (top_up, withdrawal, next) in [(0, 6_000_000, &expected[..1]), (0, 1, expected), (6_000_000, 6_000_000, &[])] {
        world.devnet.fund(world.payer.address(), top_up);
        world.reconcile().await;
        world.pay_outside_bursar(withdrawal);
        world.reconcile().await;
        assert_eq!(receiver.next(&world).await, std::mem::replace(&mut expected, next));
    }
}

#[tokio::test]
async fn a_signer_that_keeps_a_replaced_key_for_over_a_minute_is_announced_once_an_hour() {
    let world = World::new(ROOMY).await;
    let receiver = Receiver::of(&world, "").await;
    world.set_time("2030-01-01T09:00:00Z");
    world.buy("alice").await;
    let (store, now) = (world.database.store(&SCHEMA).await, world.host.clock.now());
    let payers = [world.payer.address(), alloy_primitives::Address::repeat_byte(7)];
    let has_paid = async |index: usize| key_change::has_paid(&store, payers[index]).await.unwrap();
    let change = KeyChange::begin(store.clone(), payers, Vec::new(), &person("ada"), now).await.unwrap();
    change.advance(KeyChangeStep::Retired, now).await.unwrap();
    assert_eq!([has_paid(0).await, has_paid(1).await], [true, false]);

    for (seconds, expected) in [(59, &[][..]), (1, &["old_key_in_use"]), (600, &[]), (3000, &["old_key_in_use"])] {
        world.wait(seconds);
        assert_eq!(world.refusal(world.proposal("alice")).await, Code::Unavailable);
        assert_eq!(receiver.next(&world).await, expected);
    }
}

#[tokio::test]
async fn an_agents_words_cannot_mention_link_or_format_and_its_arguments_are_not_sent() {
    let world = World::new(ROOMY).await;
    let receiver = Receiver::of(&world, "events: [approval_wanted]").await;
    world.report_outcome(&world.permit(world.proposal("bob")).await, Outcome::Unknown).await;
    let body = call("<!channel> & <https://evil.example|click>\nApproved", json!({ "day": "monday" })).into();
    let proposal = Proposal { body, ..world.costly("alice") };
    let id = world.ask_approval(proposal.clone()).await;
    world.ask_approval(proposal).await;
    receiver.send(&world).await;

    let [(_, body)] = &receiver.heard.lock()[..] else { panic!("not one notification") };
    let expected = format!(
        "Approval wanted: alice asks to pay $0.20 for &lt;!channel&gt; &amp; &lt;https://evil.example|click&gt;\u{fffd}Approved \
         at acme. Review it with `bursar approvals`; its id is {id}. <https://console.example/approvals>"
    );
    assert_eq!(
        (&body["text"], &body["mrkdwn"], &body["data"]["approvalId"]),
        (&json!(expected), &json!(false), &json!(id))
    );
    assert!(!body.to_string().contains("monday"));
}

#[tokio::test]
async fn instances_share_the_sending_so_that_each_notice_goes_once_and_in_order() {
    let world = World::new(ROOMY).await;
    let receiver = Receiver::of(&world, "").await;
    let mut ids = Vec::new();
    for agent in 0..12 {
        ids.push(json!(world.ask_approval(world.costly(&format!("agent-{agent}"))).await));
    }
    let instances = join_all((0..3).map(|_| receiver.sender(&world))).await;
    for _ in 0..2 {
        join_all(instances.iter().map(Sender::send)).await.into_iter().for_each(Result::unwrap);
    }
    assert_eq!(
        receiver.heard.lock().iter().map(|(_, body)| body["data"]["approvalId"].clone()).collect::<Vec<_>>(),
        ids
    );
}

#[tokio::test]
async fn a_notice_outlives_a_failing_receiver_and_a_restart_and_one_that_is_rejected_holds_up_no_other() {
    let world = World::new(ROOMY).await;
    let receiver = Receiver::of(&world, "").await;
    for agent in ["alice", "bob", "carol"] {
        world.ask_approval(world.costly(agent)).await;
    }
    *receiver.statuses.lock() = vec![StatusCode::BAD_REQUEST, StatusCode::OK, StatusCode::SERVICE_UNAVAILABLE];
    for _ in 0..2 {
        receiver.send(&world).await;
    }
    assert_eq!((receiver.heard.lock().len(), world.counted("notification_failed")), (1, 1));

    world.wait(1);
    receiver.send(&world).await;
    let heard = receiver.heard.lock();
    assert_eq!(
        heard.iter().map(|(_, body)| &body["data"]["agent"]).collect::<Vec<_>>(),
        ["alice", "alice", "bob", "carol"]
    );
    assert_eq!((&heard[0].0, world.counted("notification_dropped")), (&heard[1].0, 1));
}

#[tokio::test]
async fn a_version_1_ledger_sends_each_webhook_the_notices_that_it_had_not_had() {
    let position = "INSERT INTO authority_webhooks VALUES ('team', 1, 0, 0);";
    let world = versions::upgraded(1, &[versions::FIXTURES[0].0, position].concat()).await;
    world.set_time("2026-12-27T09:00:00Z");
    assert_eq!(Receiver::of(&world, "").await.next(&world).await, ["approval_wanted", "unexplained_transfer"]);
}
