//! The `paywall.refunds` section: the wallet that refunds are sent from, and its limits.

use std::collections::BTreeMap;
use std::num::NonZeroU32;
use std::time::Duration;

use bursar_chain::{Chains, Gwei, Key, Pricing, TokenAccount, default_cap_wei};
use bursar_config::{Problems, Secret, Span};
use bursar_money::{Address, Asset, Currency, Network, PerCurrency, Value};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::offer::Offer;

/// A wallet from which the paywall sends refunds.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct RefundsConfig {
    /// The wallet's key: 32 bytes in hex. The wallet holds the tokens to send back, and pays its own gas.
    pub key: Secret,
    /// The most that it sends in one UTC day, over all networks and instances. One payer's automatic refunds get a tenth.
    pub max_per_day: PerCurrency,
    /// Refunds `unserved` sales with no person's order. Default: false.
    #[serde(default)]
    pub automatic: bool,
    /// How long an automatic refund waits for a result that may still come. Default: 2m.
    pub grace: Option<Span>,
    /// How many automatic refunds it sends in one UTC day. One payer gets at most a tenth of them. Default: 1000.
    pub max_automatic_per_day: Option<NonZeroU32>,
    /// The most that it pays for one unit of gas, in gwei, counting any L1 data fee. Default: one that suits each network.
    #[schemars(with = "Option<serde_json::Number>")]
    pub max_fee_gwei: Option<Gwei>,
}

/// A checked [`RefundsConfig`].
pub struct RefundWallet {
    pub(super) key: Key,
    pub(super) max_per_day: BTreeMap<Currency, Value>,
    /// `None` unless refunds are automatic.
    pub(super) grace: Option<Duration>,
    pub(super) max_automatic_per_day: u64,
    max_fee: Option<Gwei>,
    assets: Vec<Asset>,
}

impl RefundsConfig {
    pub(crate) fn resolve(&self, offers: &[Offer], problems: &mut Problems) -> Option<RefundWallet> {
        let key = problems.check("key", Key::read(&self.key));
        let mut assets = Vec::<&Asset>::new();
        for Offer { asset, .. } in offers {
            if !assets.contains(&asset) {
                assets.push(asset);
            }
        }
        // `accepts` has a problem of its own then.
        if assets.is_empty() {
            return None;
        }
        let caps = problems.check("maxPerDay", self.max_per_day.for_each_of(&assets));
        Some(RefundWallet {
            key: key?,
            max_per_day: caps?.into_iter().map(|cap| (cap.currency, cap)).collect(),
            grace: self.automatic.then(|| self.grace.unwrap_or(Span::from_secs(120)).0),
            max_automatic_per_day: self.max_automatic_per_day.map_or(1000, NonZeroU32::get).into(),
            max_fee: self.max_fee_gwei,
            assets: assets.into_iter().cloned().collect(),
        })
    }
}

impl RefundWallet {
    /// The address that needs the tokens, and ether for gas.
    pub fn address(&self) -> Address {
        self.key.address
    }

    /// What the wallet lacks, in sentences. A chain that does not answer is left out.
    pub async fn shortages(&self, chains: &Chains) -> Vec<String> {
        let (mut shortages, owner) = (Vec::new(), self.address());
        for (asset, chain) in self.assets.iter().filter_map(|asset| Some((asset, chains.get(asset.network)?))) {
            if matches!(chain.newest_balance(TokenAccount { token: asset.address, owner }).await, Ok(0)) {
                shortages.push(format!("the refund wallet {owner} has no {asset}, so refunds will wait"));
            }
            let Ok(market) = chain.gas_market(owner).await else { continue };
            if Pricing::new(market, self.max_fee_wei(asset.network)).sale_cost_wei() > market.balance_wei {
                shortages.push(format!("the refund wallet {owner} needs ether for gas on {}", asset.network));
            }
        }
        shortages
    }

    pub(super) fn max_fee_wei(&self, network: Network) -> u128 {
        self.max_fee.map_or_else(|| default_cap_wei(network), |cap| cap.wei)
    }
}
