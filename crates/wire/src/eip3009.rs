//! EIP-3009 authorizations: what is signed, and who signed it.

use alloy_primitives::{Address, B256, U256};
use alloy_sol_types::{SolStruct, eip712_domain};
use bursar_money::Asset;
use secp256k1::ecdsa::{RecoverableSignature, RecoveryId};
use secp256k1::{Message, SecretKey};
use serde::{Deserialize, Serialize};

use crate::text::{address, decimal, word};

/// Leave for anyone to move `value` from `from` to `to`, once.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Authorization {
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

/// Why a signature is not a key's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum SignatureError {
    /// Only a contract wallet could vouch for it.
    #[error("the signature is not 65 bytes long")]
    Length,
    /// The token refuses any other `v`.
    #[error("the signature's v is neither 27 nor 28")]
    V,
    /// The token refuses the malleable twin of a signature.
    #[error("the signature has a high s")]
    HighS,
    /// It belongs to no key.
    #[error("no key can have made this signature")]
    Invalid,
}

impl Authorization {
    /// The EIP-712 hash, under the domain that the asset table pins for `asset`.
    pub fn signing_hash(&self, asset: &Asset) -> B256 {
        let Self { from, to, value, valid_after, valid_before, nonce } = *self;
        let typed = abi::TransferWithAuthorization {
            from,
            to,
            value,
            validAfter: valid_after,
            validBefore: valid_before,
            nonce,
        };
        typed.eip712_signing_hash(&eip712_domain! {
            name: asset.name.clone(),
            version: asset.version.clone(),
            chain_id: asset.network.chain_id(),
            verifying_contract: asset.address,
        })
    }

    /// A signature as the token takes it, for a throwaway wallet. The payment key signs only in the signer.
    pub fn sign(&self, asset: &Asset, key: &SecretKey) -> Vec<u8> {
        let hash = Message::from_digest(self.signing_hash(asset).0);
        let (parity, r_and_s) = RecoverableSignature::sign_ecdsa_recoverable(hash, key).serialize_compact();
        [&r_and_s[..], &[27 + parity.to_u8()]].concat()
    }

    /// The address whose key made `signature` over this authorization, by the token's own rules.
    pub fn signer(&self, asset: &Asset, signature: &[u8]) -> Result<Address, SignatureError> {
        let [r_and_s @ .., v] = <&[u8; 65]>::try_from(signature).map_err(|_| SignatureError::Length)?;
        let parity = match v {
            27 => RecoveryId::Zero,
            28 => RecoveryId::One,
            _ => return Err(SignatureError::V),
        };
        let signature = RecoverableSignature::from_compact(r_and_s, parity).map_err(|_| SignatureError::Invalid)?;
        let mut low = signature.to_standard();
        low.normalize_s();
        if low != signature.to_standard() {
            return Err(SignatureError::HighS);
        }
        let hash = Message::from_digest(self.signing_hash(asset).0);
        let key = signature.recover_ecdsa(hash).map_err(|_| SignatureError::Invalid)?;
        Ok(Address::from_raw_public_key(&key.serialize_uncompressed()[1..]))
    }
}

mod abi {
    alloy_sol_types::sol! {
        struct TransferWithAuthorization {
            address from; address to; uint256 value; uint256 validAfter; uint256 validBefore; bytes32 nonce;
        }
    }
}
