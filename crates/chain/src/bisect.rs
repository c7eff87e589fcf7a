//! Finding the block in which a nonce was spent from the chain's state, where logs do not show it.

use alloy_primitives::B256;
use bursar_scheme::Obligation;
use serde::Deserialize;

use crate::block::by_number;
use crate::{Block, Chain, ChainError};

#[derive(Deserialize)]
struct Body {
    #[serde(flatten)]
    block: Block,
    transactions: Vec<B256>,
}

impl Chain {
    /// The first block in which an obligation that is spent at `head` shows as spent, and that block's transactions.
    pub(crate) async fn block_of_spending(
        &self,
        obligation: &Obligation,
        head: &Block,
    ) -> Result<(Block, Vec<B256>), ChainError> {
        // Recent blocks are the usual ones, so it strides backwards first, and only then bisects.
        let (mut unspent, mut spent, mut stride) = (head.number.saturating_sub(1), head.number, 1_u64);
        while unspent > 0 && self.shows_spent(obligation, unspent).await? {
            stride = stride.saturating_mul(4);
            (unspent, spent) = (unspent.saturating_sub(stride), unspent);
        }
        while unspent + 1 < spent {
            let middle = unspent.midpoint(spent);
            if self.shows_spent(obligation, middle).await? { spent = middle } else { unspent = middle }
        }
        let body = self.ask::<Option<Body>>(by_number(spent)).await?.ok_or(ChainError::OutOfStep(spent))?;
        Ok((body.block, body.transactions))
    }

    /// A stride may pass the oldest state that the node keeps. A wrong "no" leads to a block that shows no transfer,
    /// and so never to a release or to a smaller charge.
    async fn shows_spent(&self, obligation: &Obligation, number: u64) -> Result<bool, ChainError> {
        match self.spent([obligation], &self.block(number).await?).await {
            Err(ChainError::Rejected(_) | ChainError::Malformed(_)) => Ok(false),
            states => Ok(states? == [true]),
        }
    }
}
