//! `/supported`: the schemes that the facilitator can settle on each network.

use std::collections::BTreeSet;
use std::time::Duration;

use bursar_money::Network;
use bursar_scheme::Instrument;
use bursar_wire::x402::{Kind, Supported, VERSION};
use futures_util::future::join_all;
use serde_json::{Value, json};
use tokio::time::timeout;

use crate::facilitator::Facilitator;

/// Sellers ask as they start, so a slow node must not keep them waiting for long.
const CHAIN_TIMEOUT: Duration = Duration::from_secs(5);

impl Facilitator {
    pub(crate) async fn supported(&self) -> Supported {
        let settings = self.settings.load_full();
        let networks: BTreeSet<_> = settings.assets.iter().map(|asset| asset.network).collect();
        Supported {
            kinds: join_all(networks.into_iter().map(|network| self.kinds_on(network))).await.concat(),
            // Not `eip2612GasSponsoring`: each such permit overwrites the allowance, so concurrent payments would fail.
            extensions: Vec::new(),
            signers: [("eip155:*".into(), vec![self.relayer.to_string()])].into(),
            payees: settings.payees.clone(),
        }
    }

    async fn kinds_on(&self, network: Network) -> Vec<Kind> {
        let kind = |scheme: &str, extra| Kind {
            x402_version: VERSION,
            scheme: scheme.into(),
            network: network.to_string(),
            extra,
        };
        let mut kinds = vec![kind(Instrument::EXACT, Value::Null)];
        if !self.settings.load().is_public && self.can_settle_upto(network).await {
            kinds.push(kind(Instrument::UPTO, json!({"facilitatorAddress": self.relayer.to_string()})));
        }
        kinds
    }

    /// False until the node has shown that the contracts are there.
    async fn can_settle_upto(&self, network: Network) -> bool {
        let upto = Instrument::named(Instrument::UPTO, None, Some(self.relayer));
        let (Ok(upto), Some(batcher)) = (upto, self.networks.get(&network)) else { return false };
        matches!(timeout(CHAIN_TIMEOUT, batcher.network.missing_contract(upto)).await, Ok(Ok(None)))
    }
}
