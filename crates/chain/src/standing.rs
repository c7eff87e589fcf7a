//! Reads of what would stop a sound payment: a paused token, a blacklisted address, code at the payer's address, or a
//! provider that serves no receipts.

use alloy_primitives::{Address, B256, Bytes};
use alloy_sol_types::SolCall;
use serde_json::{Value, json};

use crate::{Chain, ChainError, RpcCall};

/// What EIP-7702 puts at an address, before the address of the contract that it delegates to.
const DELEGATION_PREFIX: [u8; 3] = [0xef, 0x01, 0x00];

alloy_sol_types::sol! {
    function isBlacklisted(address account) returns (bool);
    function paused() returns (bool);
}

/// The code at an address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AccountCode {
    /// An ordinary account, whose signatures a token checks by recovering the key.
    None,
    /// An account that has delegated to this contract (EIP-7702).
    Delegated(Address),
    /// A contract.
    Contract,
}

impl Chain {
    /// The code at `account` in the newest block.
    pub async fn code_at(&self, account: Address) -> Result<AccountCode, ChainError> {
        let code: Bytes = self.ask(RpcCall::new("eth_getCode", json!([account, "latest"]))).await?;
        Ok(match code.strip_prefix(&DELEGATION_PREFIX).map(Address::try_from) {
            Some(Ok(delegate)) => AccountCode::Delegated(delegate),
            _ if code.is_empty() => AccountCode::None,
            _ => AccountCode::Contract,
        })
    }

    /// Whether `token` refuses transfers to and from `account`. False for a token that has no blacklist.
    pub async fn is_blacklisted(&self, token: Address, account: Address) -> Result<bool, ChainError> {
        self.optional_flag(token, isBlacklistedCall { account }).await
    }

    /// Whether `token` refuses every transfer. False for a token that cannot be paused.
    pub async fn is_paused(&self, token: Address) -> Result<bool, ChainError> {
        self.optional_flag(token, pausedCall).await
    }

    /// Confirms that the provider answers `eth_getTransactionReceipt`, which some free endpoints refuse.
    pub async fn check_receipts(&self) -> Result<(), ChainError> {
        self.ask::<Value>(RpcCall::new("eth_getTransactionReceipt", json!([B256::repeat_byte(1)]))).await.map(drop)
    }

    /// A contract that lacks the function returns nothing or reverts. An old one hits an invalid instruction.
    async fn optional_flag<C: SolCall<Return = bool>>(&self, token: Address, call: C) -> Result<bool, ChainError> {
        let call = RpcCall::new("eth_call", json!([{"to": token, "data": Bytes::from(call.abi_encode())}, "latest"]));
        let is_invalid = |message: &str| ["invalid opcode", "invalid jump"].iter().any(|it| message.contains(it));
        match self.ask::<Bytes>(call).await {
            Ok(answer) => Ok(C::abi_decode_returns_validate(&answer).unwrap_or(false)),
            Err(ChainError::Rejected(rejection)) if rejection.is_revert() || is_invalid(&rejection.message) => {
                Ok(false)
            }
            Err(error) => Err(error),
        }
    }
}
