//! The part of `bursar check --online` that only the facilitator can judge. The command itself tries receipts, and
//! whether a token is paused, for every role.

use alloy_primitives::U64;
use bursar_chain::{Chain, ChainError, Chains, GasMarket, MULTICALL, Pricing, RpcCall};
use bursar_config::Problems;
use serde_json::json;

use crate::config::Settings;
use crate::cost::explain;
use crate::multicall::has_code;

impl Settings {
    /// Whether a payment could be settled on each network now. It sends no transaction.
    pub async fn check_online(&self, chains: &Chains) -> Problems {
        let mut problems = Problems::default();
        for chain in chains.iter().filter(|chain| self.serves(chain.network())) {
            let mut add = |key: &str, fault: String| problems.add(key, format!("on {}, {fault}", chain.network()));
            let market = match chain.gas_market(self.relayer()).await {
                Ok(market) => market,
                Err(error) => {
                    add("key", format!("the price of gas and the relayer's ether cannot be read: {error}"));
                    continue;
                }
            };
            let pricing = Pricing::new(market, self.max_fee_wei(chain.network()));
            if let Err(cause) = pricing.afford(pricing.sale_cost_wei()) {
                add("key", explain(cause, self.relayer()));
            }
            if let Err(error) = self.try_methods(chain, &market).await {
                add("assets", format!("the node does not serve all that settling needs: {error}"));
            }
            // Without Multicall3 every other payment is still settled, one to a transaction.
            if !self.wallet_factories.is_empty() && matches!(has_code(chain, MULTICALL).await, Ok(false)) {
                add("walletFactories", "there is no Multicall3, so no wallet can be deployed".into());
            }
        }
        problems
    }

    async fn try_methods(&self, chain: &Chain, market: &GasMarket) -> Result<(), ChainError> {
        let relayer = self.relayer();
        chain.mined_nonces_at(relayer, &market.head).await?;
        let estimate = RpcCall::new("eth_estimateGas", json!([{"from": relayer, "to": relayer}, "latest"]));
        chain.ask::<U64>(estimate).await.map(drop)
    }
}
