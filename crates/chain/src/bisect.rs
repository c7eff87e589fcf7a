//! Finds the block in which a nonce was spent by reading past state, for when logs do not show it.

use alloy_primitives::B256;
use bursar_scheme::Obligation;
use serde::Deserialize;

use crate::block::block_by_number;
use crate::{Block, Chain, ChainError};

#[derive(Deserialize)]
struct BlockWithTransactions {
    #[serde(flatten)]
    block: Block,
    transactions: Vec<B256>,
}

impl Chain {
    /// The block in which the obligation's nonce was spent, and that block's transactions. It must be spent at `head`.
    pub(crate) async fn find_spending_block(
        &self,
        obligation: &Obligation,
        head: &Block,
    ) -> Result<(Block, Vec<B256>), ChainError> {
        // The block is usually recent, so step backwards in growing strides first, and then bisect.
        let (mut unspent, mut spent, mut stride) = (head.number.saturating_sub(1), head.number, 1_u64);
        while unspent > 0 && self.is_spent_at(obligation, unspent).await? {
            stride = stride.saturating_mul(4);
            (unspent, spent) = (unspent.saturating_sub(stride), unspent);
        }
        while unspent + 1 < spent {
            let middle = unspent.midpoint(spent);
            if self.is_spent_at(obligation, middle).await? { spent = middle } else { unspent = middle }
        }
        let body = self
            .ask::<Option<BlockWithTransactions>>(block_by_number(spent))
            .await?
            .ok_or(ChainError::OutOfStep(spent))?;
        Ok((body.block, body.transactions))
    }

    /// Answers "no" if the node has pruned that block's state. That is safe even when wrong: the search then ends at a
    /// block with no matching transfer, which never releases a hold or lowers its charge.
    async fn is_spent_at(&self, obligation: &Obligation, number: u64) -> Result<bool, ChainError> {
        match self.spent([obligation], &self.block(number).await?).await {
            Err(ChainError::Rejected(_) | ChainError::Malformed(_)) => Ok(false),
            states => Ok(states? == [true]),
        }
    }
}
