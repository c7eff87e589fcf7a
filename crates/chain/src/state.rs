//! Reads of contracts' state: many views at one block, or one view at many past blocks.

use alloy_primitives::{Address, B256, Bytes, U64, U256};
use alloy_sol_types::{SolCall, sol};
use serde_json::{Value, json};

use crate::{Block, Chain, ChainError, MULTICALL, RpcCall};

/// Far below the gas and the size that providers allow one `eth_call`.
pub(crate) const VIEWS_PER_MULTICALL: usize = 300;
/// No node that is still in use is further behind than this.
const LONGEST_LAG_SECONDS: u64 = 120;

sol! {
    struct Call3 { address target; bool allowFailure; bytes callData; }
    struct Outcome { bool success; bytes returnData; }

    function aggregate3(Call3[] calls) returns (Outcome[] outcomes);
}

/// A call of a contract that changes nothing, and returns one word.
#[derive(Clone)]
pub(crate) struct View {
    pub contract: Address,
    pub calldata: Bytes,
}

/// One view's values at the blocks before a head. A node may have pruned the older ones.
pub(crate) struct History<'a> {
    chain: &'a Chain,
    view: View,
    head: &'a Block,
    /// Whether a refusal may be from a node that lags, rather than from one that has pruned the block.
    may_lag: bool,
}

impl View {
    pub(crate) fn new(contract: Address, call: impl SolCall) -> Self {
        Self { contract, calldata: call.abi_encode().into() }
    }

    /// Naming the block by hash (EIP-1898) makes a node that lags, or is on another fork, fail rather than mislead.
    pub(crate) fn at(&self, block: &Block) -> RpcCall {
        self.call(json!({"blockHash": block.hash, "requireCanonical": true})).of_known_block()
    }

    pub(crate) fn call(&self, block: Value) -> RpcCall {
        RpcCall::new("eth_call", json!([{"to": self.contract, "data": self.calldata}, block]))
    }

    pub(crate) fn word(&self, returned: &[u8]) -> Result<U256, ChainError> {
        let unreadable = |_| ChainError::Malformed(format!("no contract at {} answers as expected", self.contract));
        B256::try_from(returned).map(Into::into).map_err(unreadable)
    }
}

impl Chain {
    /// Whether many views cost one call, as far as is known.
    pub fn has_multicall(&self) -> bool {
        self.providers.multicall_suspension.until().is_none()
    }

    /// What each view returns at a block.
    pub(crate) async fn words(&self, views: &[View], at: &Block) -> Result<Vec<U256>, ChainError> {
        let mut words = Vec::with_capacity(views.len());
        for views in views.chunks(VIEWS_PER_MULTICALL) {
            let returned = match self.multicall(views, at).await? {
                Some(returned) => returned,
                None => self.ask_each(views.iter().map(|view| view.at(at)).collect()).await?,
            };
            for (view, returned) in views.iter().zip(returned) {
                words.push(view.word(&returned)?);
            }
        }
        Ok(words)
    }

    /// `None` if the views must be sent one by one.
    async fn multicall(&self, views: &[View], at: &Block) -> Result<Option<Vec<Bytes>>, ChainError> {
        if views.len() < 2 || !self.has_multicall() {
            return Ok(None);
        }
        let step = |view: &View| Call3 { target: view.contract, allowFailure: false, callData: view.calldata.clone() };
        let all = View::new(MULTICALL, aggregate3Call { calls: views.iter().map(step).collect() });
        let returned = match self.ask::<Bytes>(all.at(at)).await {
            Err(ChainError::Rejected(_)) => return Ok(None),
            returned => returned?,
        };
        if returned.is_empty() {
            self.providers.multicall_suspension.begin();
        }
        let outcomes = aggregate3Call::abi_decode_returns_validate(&returned).ok();
        let outcomes = outcomes.filter(|all| all.len() == views.len() && all.iter().all(|it| it.success));
        Ok(outcomes.map(|all| all.into_iter().map(|it| it.returnData).collect()))
    }
}

impl<'a> History<'a> {
    /// `newest` is the newest block that will be read.
    pub(crate) fn new(chain: &'a Chain, view: View, head: &'a Block, newest: &Block) -> Self {
        let may_lag = head.timestamp.saturating_sub(newest.timestamp) < LONGEST_LAG_SECONDS;
        Self { chain, view, head, may_lag }
    }

    /// `None` if the node no longer has that block's state, or the contract did not exist yet.
    pub(crate) async fn at(&mut self, number: u64) -> Result<Option<U256>, ChainError> {
        let call = self.view.call(json!(U64::from(number)));
        match self.chain.ask::<Bytes>(if self.may_lag { call.of_known_block() } else { call }).await {
            // Nodes share no words for this. A block is pruned if it is refused, with retries, while the head is served.
            Err(ChainError::Rejected(_)) => {
                if self.may_lag {
                    self.chain.ask::<Bytes>(self.view.at(self.head)).await?;
                    self.may_lag = false;
                }
                Ok(None)
            }
            returned => Ok(self.view.word(&returned?).ok()),
        }
    }
}
