//! The model chain behind JSON-RPC, as an honest but fallible provider serves it.

use std::sync::Arc;
use std::time::Duration;

use alloy_consensus::{Transaction as _, TxEnvelope};
use alloy_eips::Decodable2718;
use alloy_primitives::{Address, B256, Bytes, U64, U128, U256};
use alloy_sol_types::SolCall;
use async_trait::async_trait;
use bursar_chain::token::balanceOfCall;
use bursar_chain::{ChainError, Chains, Transport, Tuning};
use bursar_scheme::eip3009::abi::authorizationStateCall;
use bursar_scheme::permit2::abi::{Token::allowanceCall, nonceBitmapCall};
use bursar_scheme::permit2::{self, Proxy};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::time::sleep;

use super::authorization::NonceKey;
use super::operation::Operation;
use super::pool::Bid;
use super::render::Log;
use super::token::{ASSET, RELAYER};
use super::{Block, Chain};
use crate::cluster::{Process, crash};
use crate::fault::Fault;
use crate::role::Step;
use crate::tally::Outcome;
use crate::world::World;

const TIP_WEI: u128 = 100_000;
const GAS: u64 = 80_000;

/// A connection to the provider. A `process` that uses it can crash as it broadcasts a transaction.
pub fn connect(world: &Arc<World>, process: Option<&Arc<Process>>) -> Chains {
    let node = Node { world: world.clone(), process: process.cloned() };
    let tuning = Tuning { poll_interval: Duration::from_secs(2), ..Tuning::default() };
    Chains::from_iter([bursar_chain::Chain::new(ASSET.network, Arc::new(node), tuning)])
}

struct Node {
    world: Arc<World>,
    process: Option<Arc<Process>>,
}

#[async_trait]
impl Transport for Node {
    async fn exchange(&self, request: Value) -> Result<Value, ChainError> {
        let world = &self.world;
        let calls = request.as_array().map_or(std::slice::from_ref(&request), Vec::as_slice);
        let broadcaster = self.process.as_ref().filter(|_| calls[0]["method"] == "eth_sendRawTransaction");
        if let Some(process) = broadcaster {
            crash::step(world, process, Step::BeforeSend).await;
        }
        sleep(world.random.millis(1..8)).await;
        if world.occurs(Fault::NodeRateLimit) {
            return Err(ChainError::RateLimited);
        }
        if calls.len() > 2 && world.occurs(Fault::NodeSizeLimit) {
            return Err(ChainError::TooLarge);
        }
        let is_silent = world.occurs(Fault::NodeSilent);
        let answers = (!is_silent || world.random.one_in(2)).then(|| serve(world, calls));
        if let Some(process) = broadcaster {
            crash::step(world, process, Step::AfterSend).await;
        }
        sleep(if is_silent { world.random.any_duration(14) } else { world.random.millis(0..3) }).await;
        answers.filter(|_| !is_silent).ok_or_else(|| ChainError::Unreachable("no answer".into()))
    }
}

fn serve(world: &World, calls: &[Value]) -> Value {
    let chain = &mut *world.chain.lock();
    let lag = if world.occurs(Fault::NodeLag) { world.random.within(1..8) } else { 0 };
    let (latest, finalized) = (chain.tip().number.saturating_sub(lag), chain.finalized.saturating_sub(lag));
    let mut view = View { world, chain, latest, finalized };
    let answer = |call: &Value| {
        let method = call["method"].as_str().unwrap_or_default();
        world.trace(method, format_args!("rpc {method}"));
        match view.answer(method, &call["params"]) {
            Ok(result) => Value::from_iter([("id", call["id"].clone()), ("result", result)]),
            Err(message) => json!({"id": call["id"], "error": {"code": -32000, "message": message}}),
        }
    };
    calls.iter().map(answer).collect()
}

/// The chain as far as one node has followed it.
struct View<'a> {
    world: &'a World,
    chain: &'a mut Chain,
    latest: u64,
    finalized: u64,
}

impl View<'_> {
    fn answer(&mut self, method: &str, params: &Value) -> Result<Value, &'static str> {
        Ok(match method {
            "eth_chainId" => json!(U64::from(ASSET.network.chain_id())),
            "eth_getBlockByNumber" => self.block(&params[0]).map_or(Value::Null, Block::header),
            "eth_maxPriorityFeePerGas" => json!(U128::from(TIP_WEI)),
            "eth_getBalance" => json!(U128::MAX),
            "eth_getCode" => {
                let contracts = [ASSET.address, permit2::ADDRESS, Proxy::EXACT, Proxy::UPTO];
                json!(if contracts.contains(&read(&params[0])) { "0x60" } else { "0x" })
            }
            "eth_getTransactionCount" => json!(U64::from(self.block(&params[1])?.relayer_nonce)),
            "eth_call" => json!(B256::from(self.call(&params[0], self.block(&params[1])?))),
            "eth_estimateGas" => self.estimate_gas(&params[0], &params[1])?,
            "eth_getLogs" => self.logs(&params[0])?,
            "eth_getTransactionReceipt" => self.show_mined(&params[0], Block::receipt),
            "eth_getTransactionByHash" => self.show_mined(&params[0], Block::transaction),
            "eth_sendRawTransaction" => json!(self.take(&read::<Bytes>(&params[0]))?),
            _ => panic!("the model chain has no method {method}"),
        })
    }

    fn block(&self, name: &Value) -> Result<&Block, &'static str> {
        let known = &self.chain.blocks[..=self.latest as usize];
        let block = match name.as_str() {
            Some("latest" | "pending") => known.last(),
            Some("finalized" | "safe") => known.get(self.finalized as usize),
            Some(_) => known.get(read::<U64>(name).to::<usize>()),
            None => {
                let hash: B256 = read(&name["blockHash"]);
                known.iter().rfind(|block| block.hash == hash)
            }
        };
        block.ok_or("header not found")
    }

    /// Shows a transaction that is in one of this node's blocks, and null for any other.
    fn show_mined(&self, hash: &Value, show: fn(&Block, usize) -> Value) -> Value {
        let place = self.chain.placed.get(&read::<B256>(hash)).filter(|place| place.block <= self.latest);
        place.map_or(Value::Null, |place| show(&self.chain.blocks[place.block as usize], place.index))
    }

    fn call(&self, call: &Value, at: &Block) -> U256 {
        let (contract, data): (Address, Bytes) = (read(&call["to"]), read(&call["data"]));
        if contract == permit2::ADDRESS {
            let nonceBitmapCall { owner, word } = nonceBitmapCall::abi_decode(&data).expect("Permit2 has one view");
            return self.chain.nonce_bitmap(owner, word, at);
        }
        assert_eq!(contract, ASSET.address, "only the token and Permit2 have views");
        if let Ok(authorizationStateCall { authorizer: owner, nonce }) = authorizationStateCall::abi_decode(&data) {
            return U256::from(self.chain.is_spent(NonceKey { is_permit2: false, owner, nonce }, at));
        }
        if let Ok(allowanceCall { owner, spender }) = allowanceCall::abi_decode(&data) {
            return U256::from(if spender == permit2::ADDRESS { at.allowance(owner) } else { 0 });
        }
        U256::from(at.balance(balanceOfCall::abi_decode(&data).expect("the token has three views").owner))
    }

    fn estimate_gas(&mut self, call: &Value, at: &Value) -> Result<Value, &'static str> {
        let operation = Operation::decode(read(&call["from"]), read(&call["to"]), &read::<Bytes>(&call["data"]));
        let Operation::Redeem { signed, units, sender } = operation else { panic!("only redemptions are simulated") };
        let succeeds = self.chain.has_valid_signature(&signed)
            && self.chain.allows(&signed.authorization, units, sender, self.block(at)?);
        succeeds.then(|| json!(U64::from(GAS))).ok_or("execution reverted")
    }

    fn logs(&self, filter: &Value) -> Result<Value, &'static str> {
        let [from, to] = ["fromBlock", "toBlock"].map(|end| read::<U64>(&filter[end]).to::<usize>());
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
        for block in self.chain.blocks.iter().take(to.min(self.latest as usize) + 1).skip(from) {
            for (position, mined) in block.mined.iter().enumerate() {
                if !(omits && matches!(mined.transaction.operation, Operation::Redeem { .. })) {
                    shown.extend(block.logs(position, matches));
                }
            }
        }
        Ok(shown.into())
    }

    /// Only the facilitator broadcasts, so the sender is not recovered.
    fn take(&mut self, mut raw: &[u8]) -> Result<B256, &'static str> {
        let sent = TxEnvelope::decode_2718(&mut raw).expect("the facilitator sends well-formed transactions");
        let tip_wei = sent.max_priority_fee_per_gas().unwrap_or(0);
        let bid = Bid { nonce: sent.nonce(), max_fee_wei: sent.max_fee_per_gas(), tip_wei };
        if bid.nonce < self.chain.tip().relayer_nonce {
            return Err("nonce too low");
        }
        let operation = Operation::decode(RELAYER.address, sent.to().unwrap_or_default(), sent.input());
        if self.chain.pool.relay(*sent.tx_hash(), operation, bid)? {
            self.world.reached(Outcome::TransactionReplaced);
        }
        Ok(*sent.tx_hash())
    }
}

fn read<T: DeserializeOwned>(param: &Value) -> T {
    T::deserialize(param).expect("the roles send well-formed parameters")
}
