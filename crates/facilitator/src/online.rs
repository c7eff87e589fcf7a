//! The part of `bursar check --online` that only the facilitator can judge.

use bursar_chain::Chains;
use bursar_config::Problems;

use crate::config::Settings;
use crate::gas_market::{GasMarket, TYPICAL_GAS};

impl Settings {
    /// Whether the relayer could pay for the gas of a settlement on each network now. It sends nothing.
    pub async fn check_online(&self, chains: &Chains) -> Problems {
        let mut problems = Problems::default();
        for chain in chains.iter().filter(|chain| self.serves(chain.network())) {
            let fault = match GasMarket::read(chain, self.relayer()).await {
                Ok(market) => {
                    market.affordable_fees(TYPICAL_GAS, self.max_fee_wei).err().map(|refusal| refusal.message)
                }
                Err(error) => Some(format!("the price of gas and the relayer's ether cannot be read: {error}")),
            };
            if let Some(fault) = fault {
                problems.add("key", format!("on {}, {fault}", chain.network()));
            }
        }
        problems
    }
}
