//! What a wallet can still pay with.

use std::collections::BTreeSet;

use alloy_primitives::{B256, Bytes, U64};
use bursar_scheme::Obligation;
use serde_json::json;

use crate::instrument::reader;
use crate::nonce::nonce_view;
use crate::{Block, Chain, ChainError, TokenAccount};

/// A wallet's funds at one block.
#[derive(Clone, Debug)]
pub struct Funds {
    /// The block.
    pub block: Block,
    /// Its balance.
    pub balance_units: u128,
    /// What Permit2 may take.
    pub allowance_units: u128,
    /// The nonces of the given obligations that are spent, so that the balance no longer has to cover them.
    pub spent: BTreeSet<B256>,
}

impl Chain {
    /// A wallet's funds at a block.
    pub async fn funds(
        &self,
        account: TokenAccount,
        obligations: &[Obligation],
        block: Block,
    ) -> Result<Funds, ChainError> {
        let views = [account.balance_view(), account.allowance_view()];
        let views: Vec<_> = views.into_iter().chain(obligations.iter().map(nonce_view)).collect();
        let words = self.words(&views, &block).await?;
        let spent = obligations.iter().zip(&words[2..]).filter(|(it, word)| reader(it.instrument).is_spent(it, **word));
        let spent = spent.map(|(it, _)| it.nonce).collect();
        Ok(Funds { block, balance_units: words[0].saturating_to(), allowance_units: words[1].saturating_to(), spent })
    }

    /// Whether the node answers for the wallet's balance at this height when it is asked once.
    pub async fn keeps_state(&self, account: TokenAccount, number: u64) -> bool {
        self.ask::<Bytes>(account.balance_view().call(json!(U64::from(number)))).await.is_ok()
    }

    /// The balance at whichever block is a node's newest. It costs one call, and shows whether anything has changed.
    pub async fn newest_balance(&self, account: TokenAccount) -> Result<u128, ChainError> {
        let view = account.balance_view();
        Ok(view.word(&self.ask::<Bytes>(view.call(json!("latest"))).await?)?.saturating_to())
    }
}
