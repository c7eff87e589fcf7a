//! A token's interface, and reads of its state pinned to one block.

use alloy_primitives::{Address, B256, Bytes};
use alloy_sol_types::SolCall;
use bursar_money::Asset;
use bursar_scheme::{permit2, token_domain};

pub use self::abi::*;
use crate::state::View;
use crate::{Block, Chain, ChainError, RpcAnswer};

#[allow(missing_docs)]
mod abi {
    alloy_sol_types::sol! {
        event Transfer(address indexed from, address indexed to, uint256 value);

        function DOMAIN_SEPARATOR() returns (bytes32);
        function decimals() returns (uint8);
        function balanceOf(address owner) returns (uint256);
    }
}

/// One token in one account.
#[derive(Clone, Copy, Debug)]
pub struct TokenAccount {
    /// The token's contract.
    pub token: Address,
    /// The account.
    pub owner: Address,
}

impl TokenAccount {
    pub(crate) fn balance_view(self) -> View {
        View::new(self.token, balanceOfCall { owner: self.owner })
    }

    pub(crate) fn allowance_view(self) -> View {
        View::new(self.token, permit2::abi::Token::allowanceCall { owner: self.owner, spender: permit2::ADDRESS })
    }
}

impl RpcAnswer {
    /// What the token returned to an `eth_call` of `C`.
    pub fn returned<C: SolCall>(self) -> Result<C::Return, ChainError> {
        let unreadable = |_| ChainError::Malformed(format!("no token at that address answers {}", C::SIGNATURE));
        C::abi_decode_returns_validate(&self.read::<Bytes>()?).map_err(unreadable)
    }
}

impl Chain {
    /// How many units of `token` the `owner` held at a block. A balance beyond `u128` reads as `u128::MAX`.
    pub async fn balance(&self, token: Address, owner: Address, at: &Block) -> Result<u128, ChainError> {
        Ok(self.view(at, token, balanceOfCall { owner }).await?.saturating_to())
    }

    /// How many units of `token` Permit2 could take from `owner` at a block. More than `u128` reads as `u128::MAX`.
    pub async fn allowance(&self, token: Address, owner: Address, at: &Block) -> Result<u128, ChainError> {
        let call = permit2::abi::Token::allowanceCall { owner, spender: permit2::ADDRESS };
        Ok(self.view(at, token, call).await?.saturating_to())
    }

    /// Whether the deployed token has the EIP-712 domain and the decimals that `asset` says it has.
    pub async fn token_matches(&self, asset: &Asset) -> Result<bool, ChainError> {
        let head = self.with_finality(crate::Finality::Latest).head().await?;
        let separator: B256 = self.view(&head, asset.address, DOMAIN_SEPARATORCall).await?;
        let decimals = self.view(&head, asset.address, decimalsCall).await?;
        Ok(separator == token_domain(asset).separator() && decimals == asset.decimals)
    }

    /// Confirms that the provider reads state at the configured finality, without which no payment is ever concluded.
    pub async fn check_state(&self) -> Result<(), ChainError> {
        match self.ask::<Bytes>(View { contract: Address::ZERO, calldata: Bytes::new() }.at(&self.head().await?)).await
        {
            Err(ChainError::Rejected(rejection)) => Err(ChainError::NoState(self.finality, rejection)),
            answer => answer.map(drop),
        }
    }

    /// What `contract` returns to `call` at a block.
    pub async fn view<C: SolCall>(&self, at: &Block, contract: Address, call: C) -> Result<C::Return, ChainError> {
        self.batch(&[View::new(contract, call).at(at)]).await?.swap_remove(0).returned::<C>()
    }
}
