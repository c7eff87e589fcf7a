//! What the chain shows at the start of a round.

use alloy_primitives::U64;
use bursar_chain::{Block, ChainError, RpcCall};
use serde_json::json;

use crate::network::NetworkState;

/// A block, and how many of the relayer's nonces were spent by its end.
#[derive(Clone, Copy)]
pub(super) struct ChainSnapshot {
    pub(super) head: Block,
    pub(super) mined_nonces: u64,
}

impl ChainSnapshot {
    pub(super) async fn read(network: &NetworkState) -> Result<Self, ChainError> {
        let head = network.chain.head().await?;
        let at_head = json!([network.account.key.address, {"blockHash": head.hash}]);
        let mined_nonces: U64 = network.chain.ask(RpcCall::new("eth_getTransactionCount", at_head)).await?;
        Ok(Self { head, mined_nonces: mined_nonces.to() })
    }
}
