//! The model chain behind JSON-RPC, as an honest but fallible node serves it.

use std::borrow::Cow;

use alloy_consensus::{Transaction as _, TxEnvelope};
use alloy_eips::Decodable2718;
use alloy_primitives::{Address, B256, Bytes, U64, U128};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::Chain;
use super::block::Block;
use super::contracts::Call;
use super::gas::{GAS, TIP_WEI};
use super::operation::Operation;
use super::pool::Bid;
use super::render::Log;
use super::token::{ASSET, REFUNDER, RELAYER};
use crate::chain_setup::ProviderLimits;
use crate::fault::Fault;
use crate::tally::Outcome;
use crate::world::World;

const REVERTED: &str = "execution reverted";

/// Answers the first `within_rate` calls, and refuses the rest.
pub(super) fn serve(world: &World, limits: &ProviderLimits, calls: &[Value], within_rate: usize) -> Value {
    let chain = &mut *world.chain.lock();
    let mut lag_ms = if world.occurs(Fault::NodeLag) { world.random.within(2000..16_000) } else { 0 };
    if limits.lag_ms > lag_ms && world.random.one_in(2) {
        world.reached(Outcome::LaggingNodeAnswered);
        lag_ms = limits.lag_ms;
    }
    let lag = lag_ms / chain.block_ms;
    let (latest, finalized) = (chain.head.saturating_sub(lag), chain.finalized.saturating_sub(lag));
    let mut view = View { world, limits, chain, latest, finalized };
    let answer = |(position, call): (usize, &Value)| {
        let method = call["method"].as_str().unwrap_or_default();
        world.trace(method, format_args!("rpc {method} {}", call["params"]));
        let answer = match method {
            _ if position >= within_rate => {
                world.reached(Outcome::RateExceeded);
                Err((429, "too many calls per second"))
            }
            "eth_getBlockReceipts" if !limits.has_block_receipts => Err((-32601, "the method does not exist")),
            _ => view.answer(method, &call["params"]).map_err(|message| (-32000, message)),
        };
        match answer {
            Ok(result) => Value::from_iter([("id", call["id"].clone()), ("result", result)]),
            Err((code, message)) => json!({"id": call["id"], "error": {"code": code, "message": message}}),
        }
    };
    calls.iter().enumerate().map(answer).collect()
}

/// The chain as far as one node has followed it.
struct View<'a> {
    world: &'a World,
    limits: &'a ProviderLimits,
    chain: &'a mut Chain,
    latest: u64,
    finalized: u64,
}

impl View<'_> {
    fn answer(&mut self, method: &str, params: &Value) -> Result<Value, &'static str> {
        let is_dated = self.limits.has_log_timestamps;
        Ok(match method {
            "eth_chainId" => json!(U64::from(ASSET.network.chain_id())),
            "eth_blockNumber" => json!(U64::from(self.latest)),
            "eth_getBlockByNumber" => self.block(&params[0]).map_or(Value::Null, |it| it.header(params[1] == true)),
            "eth_getBlockReceipts" => self
                .block(&params[0])
                .map_or(Value::Null, |it| (0..it.mined.len()).map(|position| it.receipt(position, is_dated)).collect()),
            "eth_maxPriorityFeePerGas" => json!(U128::from(TIP_WEI)),
            "eth_getBalance" => json!(U128::MAX),
            "eth_getCode" => json!(if self.chain.has_code(read(&params[0])) { "0x60" } else { "0x" }),
            "eth_getTransactionCount" => json!(U64::from(self.block(&params[1])?.account_nonce(read(&params[0])))),
            "eth_call" => json!(self.call(&params[0], &params[1])?),
            "eth_estimateGas" => {
                self.call(&params[0], &params[1])?;
                let (sender, callee, input) = call_parts(&params[0]);
                json!(U64::from(GAS * Operation::decode(sender, callee, &input).steps().len() as u64))
            }
            "eth_getLogs" => self.logs(&params[0])?,
            "eth_getTransactionReceipt" => self.show_mined(&params[0], |block, at| block.receipt(at, is_dated)),
            "eth_getTransactionByHash" => self.show_mined(&params[0], Block::transaction),
            "eth_sendRawTransaction" => json!(self.take(&read::<Bytes>(&params[0]))?),
            _ => panic!("the model chain has no method {method}"),
        })
    }

    /// The block that a tag, a number, a hash or an EIP-1898 object names.
    fn block(&self, name: &Value) -> Result<Cow<'_, Block>, &'static str> {
        let name = name.get("blockHash").or(name.get("blockNumber")).unwrap_or(name);
        let (number, hash) = match name.as_str().expect("the roles name a block") {
            "latest" | "pending" => (self.latest, None),
            "finalized" | "safe" => (self.finalized, None),
            hash if hash.len() == 66 => (Block::number_in(read(name)), Some(read::<B256>(name))),
            _ => (read::<U64>(name).to(), None),
        };
        let block = (number <= self.latest).then(|| self.chain.block(number));
        block.filter(|block| hash.is_none_or(|hash| hash == block.hash)).ok_or("header not found")
    }

    /// Shows a transaction that is in one of this node's blocks, and null for any other.
    fn show_mined(&self, hash: &Value, show: impl Fn(&Block, usize) -> Value) -> Value {
        let place = self.chain.placed.get(&read::<B256>(hash)).filter(|place| place.block <= self.latest);
        place.map_or(Value::Null, |place| show(self.chain.stored_at(place.block), place.position))
    }

    fn call(&mut self, call: &Value, at: &Value) -> Result<Bytes, &'static str> {
        let ((sender, callee, input), at) = (call_parts(call), self.block(at)?.number);
        Call::at(self.chain, at).run(sender, callee, &input).ok_or(REVERTED)
    }

    fn logs(&self, filter: &Value) -> Result<Value, &'static str> {
        let [from, to] = match filter.get("blockHash") {
            Some(hash) => [self.block(hash)?.number; 2],
            None => ["fromBlock", "toBlock"].map(|end| read::<U64>(&filter[end]).to()),
        };
        if to - from >= self.limits.log_range {
            self.world.reached(Outcome::LogRangeExceeded);
            return Err("the block range is too wide");
        }
        if to > from && self.world.occurs(Fault::NodeSizeLimit) {
            return Err("the block range is too wide");
        }
        let (topics, omits): (Vec<Option<Vec<B256>>>, _) =
            (read(&filter["topics"]), self.world.occurs(Fault::LogsOmitted));
        let allows = |(any_of, it): (&Option<Vec<B256>>, &B256)| any_of.as_ref().is_none_or(|any| any.contains(it));
        let address: Address = read(&filter["address"]);
        let matches = |log: &Log| log.address == address && topics.iter().zip(&log.topics).all(allows);
        let mut shown = Vec::new();
        // A node that lags gives no error for the blocks that it lacks. It returns no logs for them.
        for block in self.chain.blocks.iter().filter(|it| (from..=to.min(self.latest)).contains(&it.number)) {
            for (position, mined) in block.mined.iter().enumerate() {
                if !(omits && matches!(mined.transaction.operation, Operation::Redeem { .. } | Operation::Batch(_))) {
                    shown.extend(block.logs(position, self.limits.has_log_timestamps, matches));
                }
            }
        }
        Ok(shown.into())
    }

    /// The refund wallet sends its own authorizations, and the facilitator all else. So the sender is not recovered.
    fn take(&mut self, mut raw: &[u8]) -> Result<B256, &'static str> {
        let sent = TxEnvelope::decode_2718(&mut raw).expect("the facilitator sends well-formed transactions");
        let tip_wei = sent.max_priority_fee_per_gas().unwrap_or(0);
        let operation = match sent.to().filter(|callee| self.chain.has_code(*callee)) {
            Some(callee) => Operation::decode(RELAYER.address, callee, sent.input()),
            None => Operation::Nothing,
        };
        let sender = if operation.is_refund() { REFUNDER.address } else { RELAYER.address };
        let bid = Bid { sender, nonce: sent.nonce(), max_fee_wei: sent.max_fee_per_gas(), tip_wei };
        if bid.nonce < self.chain.newest_stored().account_nonce(sender) {
            return Err("nonce too low");
        }
        if self.chain.pool.relay(*sent.tx_hash(), operation, bid)? {
            self.world.reached(if sender == RELAYER.address {
                Outcome::TransactionReplaced
            } else {
                Outcome::RefundReplaced
            });
        }
        Ok(*sent.tx_hash())
    }
}

/// A call's sender, callee and input.
fn call_parts(call: &Value) -> (Address, Address, Bytes) {
    (read::<Option<_>>(&call["from"]).unwrap_or_default(), read(&call["to"]), read(&call["data"]))
}

fn read<T: DeserializeOwned>(param: &Value) -> T {
    T::deserialize(param).expect("the roles send well-formed parameters")
}
