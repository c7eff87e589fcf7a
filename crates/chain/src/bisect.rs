//! Finds the block in which a nonce was spent by reading past state, for when logs do not show it.

use alloy_primitives::B256;
use bursar_scheme::Obligation;
use serde::Deserialize;

use crate::block::block_by_number;
use crate::{Block, Chain, ChainError};

/// The first block in which the node shows a nonce as spent.
pub(crate) struct Spending {
    pub block: Block,
    pub transactions: Vec<B256>,
    /// Whether the node showed it unspent one block earlier. If not, it may have been spent in an earlier block.
    pub is_certain: bool,
}

#[derive(Deserialize)]
struct BlockWithTransactions {
    #[serde(flatten)]
    block: Block,
    transactions: Vec<B256>,
}

impl Chain {
    /// Finds where an obligation that is spent at `head` was spent.
    pub(crate) async fn find_spending_block(
        &self,
        obligation: &Obligation,
        head: &Block,
    ) -> Result<Spending, ChainError> {
        // The block is usually recent, so step backwards in growing strides first, and then bisect.
        let (mut unspent, mut spent, mut stride) = (head.number.saturating_sub(1), head.number, 1_u64);
        let mut is_certain = true;
        while unspent > 0 {
            let state = self.spent_at(obligation, unspent).await?;
            if state != Some(true) {
                is_certain = state.is_some();
                break;
            }
            stride = stride.saturating_mul(4);
            (unspent, spent) = (unspent.saturating_sub(stride), unspent);
        }
        while unspent + 1 < spent {
            let middle = unspent.midpoint(spent);
            match self.spent_at(obligation, middle).await? {
                Some(true) => spent = middle,
                state => (unspent, is_certain) = (middle, state.is_some()),
            }
        }
        let body = self
            .ask::<Option<BlockWithTransactions>>(block_by_number(spent))
            .await?
            .ok_or(ChainError::OutOfStep(spent))?;
        Ok(Spending { block: body.block, transactions: body.transactions, is_certain })
    }

    /// `None` if the node will not say, because it lags or because a stride has passed the oldest state that it keeps.
    async fn spent_at(&self, obligation: &Obligation, number: u64) -> Result<Option<bool>, ChainError> {
        match self.spent([obligation], &self.block(number).await?).await {
            Err(ChainError::Rejected(_) | ChainError::Malformed(_)) => Ok(None),
            states => Ok(Some(states? == [true])),
        }
    }
}
