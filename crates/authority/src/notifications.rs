//! The `authority.notifications:` section.

use bursar_config::{HttpUrl, Problems};
use bursar_money::{Address, Amount, AmountError, Asset, Network};
use bursar_notify::{Webhook, WebhookConfig};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::ROLE;

/// Whom to tell when something needs a person.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct NotificationsConfig {
    /// Where to send them.
    #[serde(default)]
    pub webhooks: Vec<WebhookConfig>,
    /// The balance below which a wallet is low. Default: only once a call is refused for it.
    pub low_wallet: Option<Amount>,
    /// The admin listener as people reach it, for a link to the console.
    pub console_url: Option<HttpUrl>,
}

pub(crate) struct Notifications {
    pub webhooks: Vec<Webhook>,
    low_marks: Vec<(Asset, u128)>,
}

impl NotificationsConfig {
    /// `assets` are the policy's.
    pub(crate) fn resolve(&self, assets: &[Asset], problems: &mut Problems) -> Notifications {
        let (webhooks, console_url) = (self.webhooks.clone(), self.console_url.clone());
        let webhooks = bursar_notify::NotificationsConfig { webhooks, console_url }.resolve(ROLE, problems);
        Notifications { webhooks, low_marks: self.low_marks(assets, problems) }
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

impl Notifications {
    /// A token, and the units of it below which a wallet is low.
    pub fn low_wallet(&self, network: Network, token: Address) -> Option<(Asset, u128)> {
        self.low_marks.iter().find(|(asset, _)| (asset.network, asset.address) == (network, token)).cloned()
    }
}
