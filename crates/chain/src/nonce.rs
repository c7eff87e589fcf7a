//! Whether a nonce is spent, by the state of its instrument's contract.

use alloy_primitives::{Address, B256, Bytes, U256};
use bursar_scheme::Obligation;

use crate::instrument::reader;
use crate::state::View;
use crate::{Block, Chain, ChainError, RpcAnswer};

/// The view that shows whether an obligation's nonce is spent, for a caller that sends it in a batch of its own.
pub struct NonceQuery<'a> {
    /// The contract to call.
    pub contract: Address,
    /// The call.
    pub calldata: Bytes,
    obligation: &'a Obligation,
}

impl<'a> NonceQuery<'a> {
    /// The view for this obligation's instrument.
    pub fn of(obligation: &'a Obligation) -> Self {
        let (contract, calldata) = reader(obligation.instrument).nonce_query(obligation);
        Self { contract, calldata, obligation }
    }

    /// Reads the node's answer.
    pub fn is_spent(&self, answer: RpcAnswer) -> Result<bool, ChainError> {
        let unreadable =
            |_| ChainError::Malformed(format!("no contract at {} shows the state of a nonce", self.contract));
        let word = B256::try_from(&answer.read::<Bytes>()?[..]).map_err(unreadable)?;
        Ok(reader(self.obligation.instrument).is_spent(self.obligation, U256::from_be_bytes(word.0)))
    }
}

impl Chain {
    /// Whether each obligation's nonce had been used or cancelled at a block.
    pub async fn spent<'a>(
        &self,
        obligations: impl IntoIterator<Item = &'a Obligation>,
        at: &Block,
    ) -> Result<Vec<bool>, ChainError> {
        let obligations = Vec::from_iter(obligations);
        let words = self.words(&Vec::from_iter(obligations.iter().copied().map(nonce_view)), at).await?;
        Ok(obligations.into_iter().zip(words).map(|(it, word)| reader(it.instrument).is_spent(it, word)).collect())
    }
}

pub(crate) fn nonce_view(obligation: &Obligation) -> View {
    let (contract, calldata) = reader(obligation.instrument).nonce_query(obligation);
    View { contract, calldata }
}
