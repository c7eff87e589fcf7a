//! What came into a wallet.

use alloy_primitives::{Address, B256};
use alloy_sol_types::SolEvent;

use crate::{Block, Chain, ChainError, token::Transfer};

/// A transfer into the wallet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Inflow {
    /// The transaction that it happened in.
    pub transaction: B256,
    /// The block that it happened in.
    pub block: Block,
    /// Its place among the block's logs.
    pub log_index: u64,
    /// Who sent the tokens.
    pub from: Address,
    /// How many, in the token's units. Never zero.
    pub value: u128,
}

impl Chain {
    /// What came into `wallet` in the blocks `first..=last`, oldest first.
    pub async fn inflows(
        &self,
        token: Address,
        wallet: Address,
        mut first: u64,
        last: u64,
    ) -> Result<Vec<Inflow>, ChainError> {
        let topics = [vec![Transfer::SIGNATURE_HASH], Vec::new(), vec![wallet.into_word()]];
        let mut inflows = Vec::new();
        while first <= last {
            let (logs, reached) = self.logs(token, &topics, first, last).await?;
            let blocks = self.canonical_blocks(logs.iter().map(|log| log.block_number).collect()).await?;
            for log in logs {
                let block = *blocks.get(&log.block_hash).ok_or(ChainError::OutOfStep(log.block_number))?;
                if let Some(Transfer { from, value, .. }) = log.decode::<Transfer>().filter(|it| !it.value.is_zero()) {
                    let (transaction, log_index) = (log.transaction_hash, log.log_index);
                    inflows.push(Inflow { transaction, block, log_index, from, value: value.saturating_to() });
                }
            }
            first = reached.number + 1;
        }
        Ok(inflows)
    }
}
