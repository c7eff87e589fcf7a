//! Finds the block in which a nonce was spent by reading past state, for when logs do not show it.

use bursar_scheme::Obligation;

use crate::instrument::reader;
use crate::nonce::nonce_view;
use crate::state::History;
use crate::{Block, Chain, ChainError};

/// The first block in which the node shows a nonce as spent.
pub(crate) struct Spending {
    pub block: Block,
    /// Whether the node showed it unspent one block earlier. If not, it may have been spent in an earlier block.
    pub is_certain: bool,
}

impl Chain {
    /// Finds where an obligation that is spent at `head` was spent.
    pub(crate) async fn find_spending_block(
        &self,
        obligation: &Obligation,
        head: &Block,
    ) -> Result<Spending, ChainError> {
        let mut history = History::new(self, nonce_view(obligation), head, head);
        let is_spent = |word| reader(obligation.instrument).is_spent(obligation, word);
        // The block is usually recent, so step backwards in growing strides first, and then bisect.
        let (mut unspent, mut spent, mut stride) = (head.number.saturating_sub(1), head.number, 1_u64);
        let mut is_certain = true;
        while unspent > 0 {
            let state = history.at(unspent).await?.map(is_spent);
            if state != Some(true) {
                is_certain = state.is_some();
                break;
            }
            stride = stride.saturating_mul(8);
            (unspent, spent) = (unspent.saturating_sub(stride), unspent);
        }
        while unspent + 1 < spent {
            let middle = unspent.midpoint(spent);
            match history.at(middle).await?.map(is_spent) {
                Some(true) => spent = middle,
                state => (unspent, is_certain) = (middle, state.is_some()),
            }
        }
        Ok(Spending { block: self.block(spent).await?, is_certain })
    }
}
