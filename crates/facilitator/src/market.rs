//! What every payment on a network needs to know and none needs to ask anew: the newest block, fees and gas money.

use alloy_primitives::{Address, U128, U256};
use bursar_chain::{Block, Call, Chain, ChainError};
use serde::Deserialize;
use serde_json::json;
use tokio::{sync::Mutex, time::Instant};

use crate::{
    fees::Fees,
    refusal::{Reason, Refusal},
};

#[derive(Clone, Copy, Debug)]
pub(crate) struct Market {
    pub(crate) head: Block,
    base_fee_wei: u128,
    tip_wei: u128,
    relayer: Address,
    gas_money_wei: U256,
}

/// The last reading, which serves for one poll interval.
#[derive(Default)]
pub(crate) struct RecentMarket(Mutex<Option<(Instant, Market)>>);

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Header {
    #[serde(flatten)]
    block: Block,
    base_fee_per_gas: U128,
}

impl Market {
    pub(crate) fn fees(&self, cap: u128) -> Fees {
        Fees::going(self.base_fee_wei, self.tip_wei, cap)
    }

    /// The fees for a transaction that could be mined now. Taking on one that could not would block all later ones.
    pub(crate) fn afford(&self, gas_limit: u64, cap: u128) -> Result<Fees, Refusal> {
        let fees = self.fees(cap);
        if self.base_fee_wei > cap {
            return Err(Reason::Unavailable.because("gas costs more than the facilitator's `maxFeeGwei`"));
        }
        if U256::from(fees.max_fee) * U256::from(gas_limit) > self.gas_money_wei {
            return Err(Reason::Unavailable.because(format!("the relayer {} needs ether for gas", self.relayer)));
        }
        Ok(fees)
    }

    pub(crate) async fn read(chain: &Chain, relayer: Address) -> Result<Self, ChainError> {
        let calls = [
            Call::new("eth_getBlockByNumber", json!(["latest", false])),
            Call::new("eth_maxPriorityFeePerGas", json!([])),
            Call::new("eth_getBalance", json!([relayer, "latest"])),
        ];
        let [header, tip, gas_money] = chain.together(calls).await?;
        let header: Header = header.read()?;
        Ok(Self {
            head: header.block,
            base_fee_wei: header.base_fee_per_gas.to(),
            tip_wei: tip.read::<U128>()?.to(),
            relayer,
            gas_money_wei: gas_money.read()?,
        })
    }
}

impl RecentMarket {
    pub(crate) async fn get(&self, chain: &Chain, relayer: Address) -> Result<Market, ChainError> {
        // Held across the read, so that a burst of payments makes one.
        let mut last = self.0.lock().await;
        if let Some((_, market)) = last.filter(|(at, _)| at.elapsed() < chain.poll_interval()) {
            return Ok(market);
        }
        let market = Market::read(chain, relayer).await?;
        *last = Some((Instant::now(), market));
        Ok(market)
    }
}
