//! `exact` by EIP-3009: the token itself checks the signature and the nonce.

use alloy_primitives::{Address, B256, Bytes, U256};
use alloy_sol_types::{SolCall, SolStruct};
use bursar_money::Asset;
use bursar_wire::text::{address, decimal, word};
use serde::{Deserialize, Serialize};

use crate::signature::{split_signature, token_domain};

/// Lets anyone transfer `value` from `from` to `to`, once.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Transfer {
    /// The payer.
    #[serde(with = "address")]
    pub from: Address,
    /// The payee.
    #[serde(with = "address")]
    pub to: Address,
    /// In the token's smallest units.
    #[serde(with = "decimal")]
    pub value: U256,
    /// Unix seconds, exclusive.
    #[serde(with = "decimal")]
    pub valid_after: U256,
    /// Unix seconds, exclusive.
    #[serde(with = "decimal")]
    pub valid_before: U256,
    /// The token lets a payer use each nonce once.
    #[serde(deserialize_with = "word")]
    pub nonce: B256,
}

impl Transfer {
    pub(crate) fn signing_hash(&self, asset: &Asset) -> B256 {
        let Self { from, to, value, valid_after, valid_before, nonce } = *self;
        abi::TransferWithAuthorization { from, to, value, validAfter: valid_after, validBefore: valid_before, nonce }
            .eip712_signing_hash(&token_domain(asset))
    }

    /// Every EIP-3009 token has the function that takes `v`, `r` and `s`. Only some have the one for contract wallets.
    pub(crate) fn calldata(&self, signature: &Bytes, is_by_key: bool) -> Vec<u8> {
        let Self { from, to, value, valid_after: after, valid_before: before, nonce } = *self;
        match signature[..].try_into().ok().filter(|_| is_by_key).map(split_signature) {
            Some((v, r, s)) => {
                abi::transferWithAuthorization_0Call::new((from, to, value, after, before, nonce, v, r, s)).abi_encode()
            }
            None => {
                abi::transferWithAuthorization_1Call::new((from, to, value, after, before, nonce, signature.clone()))
                    .abi_encode()
            }
        }
    }
}

/// The part of a token's interface that EIP-3009 adds.
#[allow(missing_docs, clippy::too_many_arguments)]
pub mod abi {
    alloy_sol_types::sol! {
        struct TransferWithAuthorization {
            address from; address to; uint256 value; uint256 validAfter; uint256 validBefore; bytes32 nonce;
        }

        event AuthorizationUsed(address indexed authorizer, bytes32 indexed nonce);
        event AuthorizationCanceled(address indexed authorizer, bytes32 indexed nonce);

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
