//! Finding the transaction that spent a nonce from the token's state, for a provider that serves no logs.

use alloy_primitives::B256;
use serde::Deserialize;

use crate::{Authorization, Block, Chain, ChainError, block::by_number};

#[derive(Deserialize)]
struct Body {
    transactions: Vec<B256>,
}

impl Chain {
    /// The transaction that used or cancelled an authorization which is spent at `head`, if the node shows it.
    pub(crate) async fn spender(
        &self,
        authorization: &Authorization,
        head: &Block,
    ) -> Result<Option<B256>, ChainError> {
        let number = self.first_block_spent(authorization, head).await?;
        let body = self.ask::<Option<Body>>(by_number(number)).await?.ok_or(ChainError::OutOfStep(number))?;
        let mut logs = self.receipts(&body.transactions).await?.into_iter().flatten().flat_map(|receipt| receipt.logs);
        Ok(logs.find(|log| authorization.is_spent_by(log)).map(|log| log.transaction_hash))
    }

    /// Recent blocks are the usual ones, so it strides backwards first, and only then bisects.
    async fn first_block_spent(&self, authorization: &Authorization, head: &Block) -> Result<u64, ChainError> {
        let (mut unspent, mut spent, mut stride) = (head.number.saturating_sub(1), head.number, 1_u64);
        while unspent > 0 && self.shows_spent(authorization, unspent).await? {
            stride = stride.saturating_mul(4);
            (unspent, spent) = (unspent.saturating_sub(stride), unspent);
        }
        while unspent + 1 < spent {
            let middle = unspent.midpoint(spent);
            if self.shows_spent(authorization, middle).await? { spent = middle } else { unspent = middle }
        }
        Ok(spent)
    }

    /// A stride may pass the oldest state that the node keeps. A wrong "no" only leads to a block with no such receipt.
    async fn shows_spent(&self, authorization: &Authorization, number: u64) -> Result<bool, ChainError> {
        match self.spent([authorization], &self.block(number).await?).await {
            Err(ChainError::Rejected(_) | ChainError::Malformed(_)) => Ok(false),
            states => Ok(states? == [true]),
        }
    }
}
