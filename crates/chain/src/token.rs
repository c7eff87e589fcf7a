//! The EIP-3009 token's interface, and reads of its state pinned to one block.

use alloy_primitives::{Address, B256, Bytes, U256};
use alloy_sol_types::{Eip712Domain, SolCall};
use bursar_money::Asset;
use serde_json::json;

pub use self::abi::*;
use crate::{Answer, Authorization, Block, Call, Chain, ChainError};

#[allow(missing_docs, clippy::too_many_arguments)]
mod abi {
    alloy_sol_types::sol! {
        event Transfer(address indexed from, address indexed to, uint256 value);
        event AuthorizationUsed(address indexed authorizer, bytes32 indexed nonce);
        event AuthorizationCanceled(address indexed authorizer, bytes32 indexed nonce);

        function DOMAIN_SEPARATOR() returns (bytes32);
        function decimals() returns (uint8);
        function balanceOf(address owner) returns (uint256);
        function authorizationState(address authorizer, bytes32 nonce) returns (bool);
        function transferWithAuthorization(
            address from, address to, uint256 value, uint256 validAfter, uint256 validBefore, bytes32 nonce,
            uint8 v, bytes32 r, bytes32 s
        );
        function transferWithAuthorization(
            address from, address to, uint256 value, uint256 validAfter, uint256 validBefore, bytes32 nonce,
            bytes signature
        );
    }
}

impl Answer {
    /// What the token returned to an `eth_call` of `C`.
    pub fn returned<C: SolCall>(self) -> Result<C::Return, ChainError> {
        let unreadable = |_| ChainError::Malformed(format!("no token at that address answers {}", C::SIGNATURE));
        C::abi_decode_returns_validate(&self.read::<Bytes>()?).map_err(unreadable)
    }
}

impl Chain {
    /// How many units of `token` the `owner` held at a block. A balance beyond `u128` reads as `u128::MAX`.
    pub async fn balance(&self, token: Address, owner: Address, at: &Block) -> Result<u128, ChainError> {
        let units = self.view(at, [(token, balanceOfCall { owner })]).await?.swap_remove(0);
        Ok(units.saturating_to())
    }

    /// Whether each authorization's nonce had been used or cancelled at a block.
    pub async fn spent<'a>(
        &self,
        authorizations: impl IntoIterator<Item = &'a Authorization>,
        at: &Block,
    ) -> Result<Vec<bool>, ChainError> {
        let state = |it: &Authorization| (it.asset, authorizationStateCall { authorizer: it.from, nonce: it.nonce });
        self.view(at, authorizations.into_iter().map(state).collect::<Vec<_>>()).await
    }

    /// Whether the deployed token has the EIP-712 domain and the decimals that `asset` says it has.
    pub async fn token_matches(&self, asset: &Asset) -> Result<bool, ChainError> {
        let domain = Eip712Domain::new(
            Some(asset.name.clone().into()),
            Some(asset.version.clone().into()),
            Some(U256::from(asset.network.chain_id())),
            Some(asset.address),
            None,
        );
        let head = self.with_finality(crate::Finality::Latest).head().await?;
        let separator: B256 = self.view(&head, [(asset.address, DOMAIN_SEPARATORCall)]).await?.swap_remove(0);
        let decimals = self.view(&head, [(asset.address, decimalsCall)]).await?.swap_remove(0);
        Ok(separator == domain.separator() && decimals == asset.decimals)
    }

    /// Confirms that the provider reads state at the configured finality, without which no payment is ever concluded.
    pub async fn check_state(&self) -> Result<(), ChainError> {
        match self.ask::<Bytes>(call_at(&self.head().await?, Address::ZERO, Bytes::new())).await {
            Err(ChainError::Rejected(rejection)) => Err(ChainError::NoState(self.finality, rejection)),
            answer => answer.map(drop),
        }
    }

    async fn view<C: SolCall>(
        &self,
        at: &Block,
        reads: impl IntoIterator<Item = (Address, C)>,
    ) -> Result<Vec<C::Return>, ChainError> {
        let call = |(to, read): (Address, C)| call_at(at, to, read.abi_encode().into());
        let calls: Vec<_> = reads.into_iter().map(call).collect();
        self.batch(&calls).await?.into_iter().map(Answer::returned::<C>).collect()
    }
}

/// Naming the block by hash (EIP-1898) makes a node that lags, or is on another fork, fail rather than mislead.
fn call_at(block: &Block, to: Address, data: Bytes) -> Call {
    Call::new("eth_call", json!([{"to": to, "data": data}, {"blockHash": block.hash, "requireCanonical": true}]))
}
