//! Asking a contract wallet whether a signature is its own (ERC-1271).

use alloy_primitives::{Address, B256, Bytes};
use alloy_sol_types::SolCall;
use serde_json::json;

use crate::{Call, Chain, ChainError};

alloy_sol_types::sol! {
    function isValidSignature(bytes32 hash, bytes signature) returns (bytes4);
}

impl Chain {
    /// Whether the contract at `wallet` accepts `signature` over `hash`. False if nothing is deployed there.
    pub async fn wallet_accepts(&self, wallet: Address, hash: B256, signature: Bytes) -> Result<bool, ChainError> {
        let data = Bytes::from(isValidSignatureCall { hash, signature }.abi_encode());
        match self.ask::<Bytes>(Call::new("eth_call", json!([{"to": wallet, "data": data}, "latest"]))).await {
            // The length rules out a contract that merely echoes its input.
            Ok(answer) => Ok(answer.len() == 32 && answer.starts_with(&isValidSignatureCall::SELECTOR)),
            Err(ChainError::Rejected(rejection)) if rejection.is_revert() => Ok(false),
            Err(error) => Err(error),
        }
    }
}
