//! What the chain shows of the relayer's nonces.

use bursar_chain::{Block, ChainError};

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
        Ok(Self { head, mined_nonces: network.chain.mined_nonces_at(network.account.key.address, &head).await? })
    }
}
