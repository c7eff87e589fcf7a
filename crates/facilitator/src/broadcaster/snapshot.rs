//! What the chain shows of the relayer's nonces.

use alloy_primitives::{Address, U64};
use bursar_chain::{Block, Chain, ChainError, RpcCall};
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
        Ok(Self { head, mined_nonces: mined_nonces_at(&network.chain, network.account.key.address, &head).await? })
    }
}

/// How many of an account's nonces were spent by the end of a block.
pub(crate) async fn mined_nonces_at(chain: &Chain, account: Address, block: &Block) -> Result<u64, ChainError> {
    let call = RpcCall::new("eth_getTransactionCount", json!([account, {"blockHash": block.hash}]));
    Ok(chain.ask::<U64>(call.of_known_block()).await?.to())
}
