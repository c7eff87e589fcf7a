//! The newest block, the price of gas and the relayer's ether. All payments on a network share one cached reading.

use alloy_primitives::{Address, U128, U256};
use bursar_chain::{Block, Chain, ChainError, RpcCall};
use serde::Deserialize;
use serde_json::json;
use tokio::{sync::Mutex, time::Instant};

use crate::{
    fees::Fees,
    refusal::{Reason, Refusal},
};

/// About what a payment signed by a key needs.
pub(crate) const TYPICAL_GAS: u64 = 150_000;

#[derive(Clone, Copy, Debug)]
pub(crate) struct GasMarket {
    pub(crate) head: Block,
    base_fee_wei: u128,
    tip_wei: u128,
    relayer: Address,
    relayer_balance_wei: U256,
}

/// The last reading, which is reused for one poll interval.
#[derive(Default)]
pub(crate) struct CachedGasMarket(Mutex<Option<(Instant, GasMarket)>>);

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Header {
    #[serde(flatten)]
    block: Block,
    base_fee_per_gas: U128,
}

impl GasMarket {
    pub(crate) fn fees(&self, cap: u128) -> Fees {
        Fees::going(self.base_fee_wei, self.tip_wei, cap)
    }

    /// The fees for a transaction that could be mined now. One that could not be mined would block all later ones.
    pub(crate) fn affordable_fees(&self, gas_limit: u64, cap: u128) -> Result<Fees, Refusal> {
        let fees = self.fees(cap);
        if self.base_fee_wei > cap {
            return Err(Reason::Unavailable.because("gas costs more than the facilitator's `maxFeeGwei`"));
        }
        if U256::from(fees.max_fee) * U256::from(gas_limit) > self.relayer_balance_wei {
            return Err(Reason::Unavailable.because(format!("the relayer {} needs ether for gas", self.relayer)));
        }
        Ok(fees)
    }

    pub(crate) async fn read(chain: &Chain, relayer: Address) -> Result<Self, ChainError> {
        let calls = [
            RpcCall::new("eth_getBlockByNumber", json!(["latest", false])),
            RpcCall::new("eth_maxPriorityFeePerGas", json!([])),
            RpcCall::new("eth_getBalance", json!([relayer, "latest"])),
        ];
        let [header, tip, relayer_balance] = chain.batch_array(calls).await?;
        let header: Header = header.read()?;
        Ok(Self {
            head: header.block,
            base_fee_wei: header.base_fee_per_gas.to(),
            tip_wei: tip.read::<U128>()?.to(),
            relayer,
            relayer_balance_wei: relayer_balance.read()?,
        })
    }
}

impl CachedGasMarket {
    pub(crate) async fn get(&self, chain: &Chain, relayer: Address) -> Result<GasMarket, ChainError> {
        // The lock is held across the read, so that a burst of payments asks the node only once.
        let mut last = self.0.lock().await;
        if let Some((_, market)) = last.filter(|(at, _)| at.elapsed() < chain.poll_interval()) {
            return Ok(market);
        }
        let market = GasMarket::read(chain, relayer).await?;
        *last = Some((Instant::now(), market));
        Ok(market)
    }
}
