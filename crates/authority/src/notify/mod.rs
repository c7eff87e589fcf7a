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
        outbox::{self, PendingNotice},
    },
};

const POLL: Duration = Duration::from_secs(1);
const TIMEOUT: Duration = Duration::from_secs(10);
const MAX_DELAY_SECONDS: u64 = 300;
/// Older notices are dropped, so that a receiver that comes back is not flooded.
const OLDEST_SECONDS: u64 = 3 * 86_400;

/// Why a notice did not arrive.
enum Failure {
    /// Another try may work, after the delay that the receiver asked for.
    Temporary(String, Option<u64>),
    Permanent(String),
}

impl Authority {
    /// Sends each webhook its pending notices, until none is left or a try fails.
    pub async fn notify(&self) -> Result<(), StoreError> {
        let settings = self.settings.load_full();
        let Notifications { webhooks, console_url, .. } = &settings.notifications;
        join_all(webhooks.iter().map(|it| self.send_pending(it, console_url.as_ref()))).await.into_iter().collect()
    }

    pub(crate) async fn keep_notifying(self) {
        loop {
            if let Err(error) = self.notify().await {
                tracing::debug!(role = ROLE, %error, "cannot read the notices; they wait");
            }
            tokio::time::sleep(POLL).await;
        }
    }

    async fn send_pending(&self, webhook: &Webhook, console: Option<&HttpUrl>) -> Result<(), StoreError> {
        while let Some(notice) = self.lease_notice(webhook).await? {
            let sent = self.post(webhook, &notice, console).await;
            let (name, id, kind) = (webhook.name.clone(), notice.id, notice.kind);
            match sent {
                Ok(()) => {}
                Err(Failure::Temporary(error, retry_after)) => {
                    tracing::warn!(role = ROLE, webhook = name, notice = %kind, error, "a notification will be tried again");
                    self.host.metrics.event(ROLE, "notification_failed");
                    let delay =
                        retry_after.unwrap_or(0).max(2u64.saturating_pow(notice.failures)).min(MAX_DELAY_SECONDS);
                    let until = self.host.clock.seconds() + delay;
                    return self.store.write(move |tx| outbox::defer(tx, &name, id, until)).await;
                }
                Err(Failure::Permanent(error)) => {
                    tracing::error!(role = ROLE, webhook = name, notice = %kind, error, "a notification is given up");
                    self.host.metrics.event(ROLE, "notification_dropped");
                }
            }
            self.store.write(move |tx| outbox::advance(tx, &name, id)).await?;
        }
        Ok(())
    }

    async fn lease_notice(&self, webhook: &Webhook) -> Result<Option<PendingNotice>, StoreError> {
        let (name, kinds, now) = (webhook.name.clone(), webhook.kinds.clone(), self.host.clock.seconds());
        if self.host.tasks.is_draining() || !self.store.read(move |tx| outbox::is_due(tx, &name, &kinds, now)).await? {
            return Ok(None);
        }
        // The lease starts when the write runs, however long it was queued.
        let (name, kinds, clock) = (webhook.name.clone(), webhook.kinds.clone(), self.host.clock.clone());
        self.store.write(move |tx| outbox::lease_next(tx, &name, &kinds, clock.seconds())).await
    }

    async fn post(&self, webhook: &Webhook, notice: &PendingNotice, console: Option<&HttpUrl>) -> Result<(), Failure> {
        let now = self.host.clock.seconds();
        if now.saturating_sub(notice.raised_at) > OLDEST_SECONDS {
            return Err(Failure::Permanent("it is over three days old".into()));
        }
        let (id, body) = (format!("msg_{}", hex::encode(&notice.occasion[..16])), body(notice, console));
        let signature = hmac::sign(&webhook.key, format!("{id}.{now}.{body}").as_bytes());
        let request = Request::post(webhook.url.as_str())
            .header(CONTENT_TYPE, "application/json")
            .header("webhook-id", id)
            .header("webhook-timestamp", now)
            .header("webhook-signature", format!("v1,{}", BASE64_STANDARD.encode(signature)))
            .body(body.into())
            .map_err(|error| Failure::Temporary(error.to_string(), None))?;
        let answer = self.host.client.with_tls(webhook.tls.clone()).send(request, TIMEOUT).await;
        let answer = answer.map_err(|error| Failure::Temporary(error.to_string(), None))?;
        let retry_after = answer.headers().get(RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse().ok());
        match answer.status() {
            status if status.is_success() => Ok(()),
            // These are about this one notice, which must not hold up the rest.
            status @ (StatusCode::BAD_REQUEST | StatusCode::PAYLOAD_TOO_LARGE | StatusCode::UNPROCESSABLE_ENTITY) => {
                Err(Failure::Permanent(format!("answered {status}")))
            }
            status => Err(Failure::Temporary(format!("answered {status}"), retry_after)),
        }
    }
}

/// Slack reads the first four members and ignores the rest. They stop a name from mentioning anyone, linking or
/// formatting.
fn body(notice: &PendingNotice, console: Option<&HttpUrl>) -> String {
    let mut text = notice.sentence.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
    if let Some(console) = console.filter(|_| notice.kind == NoticeKind::ApprovalWanted) {
        text = format!("{text} <{}>", console.with_path("/approvals").as_str());
    }
    json!({
        "text": text, "mrkdwn": false, "unfurl_links": false, "unfurl_media": false,
        "type": notice.kind, "timestamp": instant(notice.raised_at), "data": notice.details,
    })
    .to_string()
}
