//! The `authority.notifications:` section.

use std::collections::BTreeSet;

use aws_lc_rs::hmac;
use base64::prelude::{BASE64_STANDARD, Engine};
use bursar_config::{ExposeSecret, HttpUrl, Problems, Secret};
use bursar_host::{ClientTls, ClientTlsConfig};
use bursar_money::{Address, Amount, AmountError, Asset, Network};
use schemars::JsonSchema;
use serde::Deserialize;
use strum::VariantArray;

use crate::ledger::notices::NoticeKind;

const LEAST_SECRET_BYTES: usize = 16;

/// Whom to tell when something needs a person.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct NotificationsConfig {
    /// Where to send them.
    #[serde(default)]
    pub webhooks: Vec<WebhookConfig>,
    /// The balance below which a wallet is low. Default: only once a call is refused for it.
    pub low_wallet: Option<Amount>,
    /// The admin listener as people reach it, for a link to the approvals page.
    pub console_url: Option<HttpUrl>,
}

/// One receiver, such as a Slack channel's incoming webhook.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct WebhookConfig {
    /// What has been sent is remembered under this name.
    pub name: String,
    /// Where to post. It is treated as a secret, since Slack's URLs are.
    pub url: Secret,
    /// The signing key: `whsec_` and base64, or any text of 16 bytes or more.
    pub secret: Secret,
    /// What to send. Default: everything.
    pub events: Option<Vec<NoticeKind>>,
    /// Whom to trust, and a client certificate.
    pub tls: Option<ClientTlsConfig>,
}

pub(crate) struct Notifications {
    pub webhooks: Vec<Webhook>,
    pub console_url: Option<HttpUrl>,
    low_marks: Vec<(Asset, u128)>,
}

pub(crate) struct Webhook {
    pub name: String,
    pub url: HttpUrl,
    pub key: hmac::Key,
    pub kinds: Vec<NoticeKind>,
    pub tls: Option<ClientTls>,
}

impl NotificationsConfig {
    /// `assets` are the policy's.
    pub(crate) fn resolve(&self, assets: &[Asset], problems: &mut Problems) -> Notifications {
        let (mut webhooks, mut names) = (Vec::new(), BTreeSet::new());
        for (index, webhook) in self.webhooks.iter().enumerate() {
            problems.within(format_args!("webhooks[{index}]"), |problems| {
                if !(1..=100).contains(&webhook.name.len()) || !names.insert(&webhook.name) {
                    problems.add("name", "give each webhook a name of its own, of at most 100 bytes");
                }
                webhooks.extend(webhook.resolve(problems));
            });
        }
        Notifications { webhooks, console_url: self.console_url.clone(), low_marks: self.low_marks(assets, problems) }
    }

    fn low_marks(&self, assets: &[Asset], problems: &mut Problems) -> Vec<(Asset, u128)> {
        let Some(amount) = &self.low_wallet else { return Vec::new() };
        let marks = assets.iter().map(|asset| Ok((asset.clone(), amount.units_of(asset)?)));
        let marks = marks.filter(|mark| !matches!(mark, Err(AmountError::OtherCurrency { .. })));
        let marks: Option<Vec<_>> = problems.check("lowWallet", marks.collect::<Result<_, _>>());
        if marks.as_ref().is_some_and(Vec::is_empty) && !assets.is_empty() {
            problems.add("lowWallet", format_args!("{amount} is not an amount of any of the policy's assets"));
        }
        marks.unwrap_or_default()
    }
}

impl WebhookConfig {
    fn resolve(&self, problems: &mut Problems) -> Option<Webhook> {
        let url = problems.check("url", self.url.read());
        let url = url.and_then(|url| problems.check("url", url.expose_secret().parse::<HttpUrl>()));
        let secret = problems.check("secret", self.secret.read());
        let key = secret.and_then(|secret| problems.check("secret", signing_key(secret.expose_secret())));
        let kinds = self.events.clone().unwrap_or_else(|| NoticeKind::VARIANTS.to_vec());
        if kinds.is_empty() {
            problems.add("events", "list at least one event, or leave `events` out to get them all");
        }
        let tls = problems.within("tls", |problems| self.tls.as_ref()?.resolve(problems));
        Some(Webhook { name: self.name.clone(), url: url?, key: key?, kinds, tls })
    }
}

impl Notifications {
    /// A token, and the units of it below which a wallet is low.
    pub fn low_wallet(&self, network: Network, token: Address) -> Option<(Asset, u128)> {
        self.low_marks.iter().find(|(asset, _)| (asset.network, asset.address) == (network, token)).cloned()
    }
}

fn signing_key(secret: &str) -> Result<hmac::Key, String> {
    let bytes = match secret.strip_prefix("whsec_") {
        Some(encoded) => BASE64_STANDARD.decode(encoded).map_err(|_| "what follows `whsec_` is not base64")?,
        None => secret.into(),
    };
    if bytes.len() < LEAST_SECRET_BYTES {
        return Err(format!("this is under {LEAST_SECRET_BYTES} bytes; make one with `openssl rand -hex 32`"));
    }
    Ok(hmac::Key::new(hmac::HMAC_SHA256, &bytes))
}
