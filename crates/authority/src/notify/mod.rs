//! Sends the ledger's notices to webhooks: JSON that Slack accepts, signed as Standard Webhooks specifies.

mod config;

use std::time::Duration;

use alloy_primitives::hex;
use aws_lc_rs::hmac;
use base64::prelude::{BASE64_STANDARD, Engine};
use bursar_config::HttpUrl;
use bursar_store::StoreError;
use futures_util::future::join_all;
use http::{
    Request, StatusCode,
    header::{CONTENT_TYPE, RETRY_AFTER},
};
use serde_json::json;

pub(crate) use self::config::Notifications;
use self::config::Webhook;
pub use self::config::{NotificationsConfig, WebhookConfig};
use crate::{
    Authority, ROLE,
    ledger::{
        instant,
        notices::NoticeKind,
        outbox::{self, Letter},
    },
};

const POLL: Duration = Duration::from_secs(1);
const TIMEOUT: Duration = Duration::from_secs(10);
const LONGEST_REST_SECONDS: u64 = 300;
/// Older news is given up, so that a receiver that comes back is not buried in it.
const OLDEST_SECONDS: u64 = 3 * 86_400;

/// Why a notice did not arrive.
enum Failure {
    /// Another try may work, after the rest that the receiver asked for.
    ForNow(String, Option<u64>),
    ForGood(String),
}

impl Authority {
    /// Sends each webhook what it is owed, until it has nothing more or a try fails.
    pub async fn notify(&self) -> Result<(), StoreError> {
        let settings = self.settings.load_full();
        let Notifications { webhooks, console_url, .. } = &settings.notifications;
        join_all(webhooks.iter().map(|it| self.serve_webhook(it, console_url.as_ref()))).await.into_iter().collect()
    }

    pub(crate) async fn keep_notifying(self) {
        loop {
            if let Err(error) = self.notify().await {
                tracing::debug!(role = ROLE, %error, "cannot read the notices; they wait");
            }
            tokio::time::sleep(POLL).await;
        }
    }

    async fn serve_webhook(&self, webhook: &Webhook, console: Option<&HttpUrl>) -> Result<(), StoreError> {
        while let Some(letter) = self.take_turn(webhook).await? {
            let sent = self.post(webhook, &letter, console).await;
            let (name, id, notice) = (webhook.name.clone(), letter.id, letter.kind);
            match sent {
                Ok(()) => {}
                Err(Failure::ForNow(error, asked)) => {
                    tracing::warn!(role = ROLE, webhook = name, %notice, error, "a notification will be tried again");
                    self.host.metrics.event(ROLE, "notification_failed");
                    let rest = asked.unwrap_or(0).max(2u64.saturating_pow(letter.failures)).min(LONGEST_REST_SECONDS);
                    let until = self.host.clock.seconds() + rest;
                    return self.store.write(move |tx| outbox::defer(tx, &name, id, until)).await;
                }
                Err(Failure::ForGood(error)) => {
                    tracing::error!(role = ROLE, webhook = name, %notice, error, "a notification is given up");
                    self.host.metrics.event(ROLE, "notification_dropped");
                }
            }
            self.store.write(move |tx| outbox::pass(tx, &name, id)).await?;
        }
        Ok(())
    }

    async fn take_turn(&self, webhook: &Webhook) -> Result<Option<Letter>, StoreError> {
        let (name, kinds, now) = (webhook.name.clone(), webhook.kinds.clone(), self.host.clock.seconds());
        if self.host.tasks.is_draining() || !self.store.read(move |tx| outbox::is_due(tx, &name, &kinds, now)).await? {
            return Ok(None);
        }
        // The turn is timed from when the writer gets to it, however long the queue was.
        let (name, kinds, clock) = (webhook.name.clone(), webhook.kinds.clone(), self.host.clock.clone());
        self.store.write(move |tx| outbox::take(tx, &name, &kinds, clock.seconds())).await
    }

    async fn post(&self, webhook: &Webhook, letter: &Letter, console: Option<&HttpUrl>) -> Result<(), Failure> {
        let now = self.host.clock.seconds();
        if now.saturating_sub(letter.raised_at) > OLDEST_SECONDS {
            return Err(Failure::ForGood("it is over three days old".into()));
        }
        let (id, body) = (format!("msg_{}", hex::encode(&letter.occasion[..16])), body(letter, console));
        let signature = hmac::sign(&webhook.key, format!("{id}.{now}.{body}").as_bytes());
        let request = Request::post(webhook.url.as_str())
            .header(CONTENT_TYPE, "application/json")
            .header("webhook-id", id)
            .header("webhook-timestamp", now)
            .header("webhook-signature", format!("v1,{}", BASE64_STANDARD.encode(signature)))
            .body(body.into())
            .map_err(|error| Failure::ForNow(error.to_string(), None))?;
        let answer = self.host.client.with_tls(webhook.tls.clone()).send(request, TIMEOUT).await;
        let answer = answer.map_err(|error| Failure::ForNow(error.to_string(), None))?;
        let asked = answer.headers().get(RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse().ok());
        match answer.status() {
            status if status.is_success() => Ok(()),
            // These are about this one notice, which must not hold up the rest.
            status @ (StatusCode::BAD_REQUEST | StatusCode::PAYLOAD_TOO_LARGE | StatusCode::UNPROCESSABLE_ENTITY) => {
                Err(Failure::ForGood(format!("answered {status}")))
            }
            status => Err(Failure::ForNow(format!("answered {status}"), asked)),
        }
    }
}

/// Slack reads the first four members and ignores the rest. With them, no name can mention, link or format.
fn body(letter: &Letter, console: Option<&HttpUrl>) -> String {
    let mut text = letter.sentence.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
    if let Some(console) = console.filter(|_| letter.kind == NoticeKind::ApprovalWanted) {
        text = format!("{text} <{}>", console.with_path("/approvals").as_str());
    }
    json!({
        "text": text, "mrkdwn": false, "unfurl_links": false, "unfurl_media": false,
        "type": letter.kind, "timestamp": instant(letter.raised_at), "data": letter.details,
    })
    .to_string()
}
