//! What a transaction will cost, and what a mined one did. On an OP-stack chain that includes the L1 data fee.

use alloy_primitives::{Address, Bytes, U64, U128, U256, address, keccak256};
use alloy_sol_types::{SolCall, sol};
use serde::Deserialize;
use serde_json::json;

use crate::{Block, Chain, ChainError, RpcAnswer, RpcCall};

/// Where an OP-stack chain has its `GasPriceOracle`. Other chains have no code there.
pub const L1_FEE_ORACLE: Address = address!("0x420000000000000000000000000000000000000F");

/// The oracle prices compressed bytes. So it is shown a transaction with as many incompressible bytes, in each word,
/// as an EIP-3009 settlement has: two words of envelope, and then the call's nine arguments.
const SAMPLE_WORDS: [usize; 11] = [32, 22, 20, 20, 3, 0, 4, 32, 1, 32, 32];
const SAMPLE_BYTES: usize = SAMPLE_WORDS.len() * 32;
const ENVELOPE_BYTES: usize = 60;

sol! { function getL1Fee(bytes unsignedTransaction) returns (uint256); }

/// An EIP-1559 offer, in wei for each unit of gas.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fees {
    /// The most that it pays, tip included.
    pub max_fee: u128,
    /// What it pays over the base fee.
    pub tip: u128,
}

/// The price of gas at the newest block, and what one account has to pay it with.
#[derive(Clone, Copy, Debug)]
pub struct GasMarket {
    /// The newest block.
    pub head: Block,
    /// That block's base fee.
    pub base_fee_wei: u128,
    /// The tip that the node suggests.
    pub tip_wei: u128,
    /// The L1 data fee of one EIP-3009 settlement. Zero on a chain that has none.
    pub l1_fee_wei: u128,
    /// The account's ether.
    pub balance_wei: u128,
}

/// What a mined transaction cost its sender.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(from = "ReceiptFees")]
pub struct GasCost {
    /// Units of gas.
    pub gas_used: u64,
    /// All that was paid, the L1 data fee included.
    pub total_wei: u128,
    /// The L1 data fee.
    pub l1_fee_wei: u128,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ReceiptFees {
    gas_used: Option<U64>,
    effective_gas_price: Option<U128>,
    l1_fee: Option<U128>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Header {
    #[serde(flatten)]
    block: Block,
    base_fee_per_gas: U128,
}

impl Chain {
    /// Reads the price of gas and the ether of `account`, in four calls.
    pub async fn gas_market(&self, account: Address) -> Result<GasMarket, ChainError> {
        let tip_call = RpcCall::new("eth_maxPriorityFeePerGas", json!([]));
        let calls = [header_call(), tip_call, l1_fee_call(), balance_call(account)];
        let [header, tip, l1_fee, balance] = self.batch_array(calls).await?;
        let header: Header = header.read()?;
        Ok(GasMarket {
            head: header.block,
            base_fee_wei: header.base_fee_per_gas.to(),
            tip_wei: tip.read::<U128>()?.to(),
            l1_fee_wei: read_l1_fee(l1_fee)?,
            balance_wei: balance.read::<U256>()?.saturating_to(),
        })
    }

    /// The newest block's base fee.
    pub async fn base_fee_wei(&self) -> Result<u128, ChainError> {
        Ok(self.ask::<Header>(header_call()).await?.base_fee_per_gas.to())
    }

    /// How many of an account's nonces were spent by the end of a block.
    pub async fn mined_nonces_at(&self, account: Address, block: &Block) -> Result<u64, ChainError> {
        let call = RpcCall::new("eth_getTransactionCount", json!([account, {"blockHash": block.hash}]));
        Ok(self.ask::<U64>(call.of_known_block()).await?.to())
    }

    /// The ether of `account` at the newest block. More than `u128` reads as `u128::MAX`.
    pub async fn ether_wei(&self, account: Address) -> Result<u128, ChainError> {
        Ok(self.ask::<U256>(balance_call(account)).await?.saturating_to())
    }
}

impl GasMarket {
    /// An offer that stays good until the base fee has doubled, unless `cap_wei` is less.
    pub fn fees(&self, cap_wei: u128) -> Fees {
        let max_fee = self.base_fee_wei.saturating_mul(2).saturating_add(self.tip_wei).min(cap_wei);
        Fees { max_fee, tip: self.tip_wei.min(max_fee) }
    }

    /// The ether that a sender needs for a transaction. No offer limits the L1 data fee, so it is counted twice.
    pub fn max_cost_wei(&self, fees: Fees, gas_limit: u64, calldata_bytes: usize) -> u128 {
        let bytes = (calldata_bytes + ENVELOPE_BYTES).max(SAMPLE_BYTES) as u128;
        let l1_fee_wei = self.l1_fee_wei.saturating_mul(2 * bytes) / SAMPLE_BYTES as u128;
        fees.max_fee.saturating_mul(gas_limit.into()).saturating_add(l1_fee_wei)
    }
}

impl From<ReceiptFees> for GasCost {
    fn from(fees: ReceiptFees) -> Self {
        let gas_used: u64 = fees.gas_used.unwrap_or_default().to();
        let [price_wei, l1_fee_wei]: [u128; 2] =
            [fees.effective_gas_price, fees.l1_fee].map(|wei| wei.unwrap_or_default().to());
        Self { gas_used, total_wei: price_wei.saturating_mul(gas_used.into()).saturating_add(l1_fee_wei), l1_fee_wei }
    }
}

fn header_call() -> RpcCall {
    RpcCall::new("eth_getBlockByNumber", json!(["latest", false]))
}

fn balance_call(account: Address) -> RpcCall {
    RpcCall::new("eth_getBalance", json!([account, "latest"]))
}

fn l1_fee_call() -> RpcCall {
    let word = |(seed, filled): (u8, usize)| {
        let mut word = keccak256([seed]).0;
        word[..32 - filled].fill(0);
        word
    };
    let sample: Vec<u8> = (0..).zip(SAMPLE_WORDS).flat_map(word).collect();
    let data = Bytes::from(getL1FeeCall::new((sample.into(),)).abi_encode());
    RpcCall::new("eth_call", json!([{"to": L1_FEE_ORACLE, "data": data}, "latest"]))
}

fn read_l1_fee(answer: RpcAnswer) -> Result<u128, ChainError> {
    let returned = answer.read::<Bytes>()?;
    if returned.is_empty() {
        return Ok(0);
    }
    let unreadable = |_| ChainError::Malformed("the L1 fee oracle's answer is not a number".into());
    Ok(getL1FeeCall::abi_decode_returns(&returned).map_err(unreadable)?.saturating_to())
}
