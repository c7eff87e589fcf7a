//! Signatures by a key, over an EIP-712 hash.

use alloy_primitives::{Address, B256};
use alloy_sol_types::{Eip712Domain, eip712_domain};
use bursar_money::Asset;
use secp256k1::ecdsa::{RecoverableSignature, RecoveryId};
use secp256k1::{Message, SecretKey};

/// Why no signer can be recovered from a signature.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum SignatureError {
    /// It has the wrong length, so it could be valid only for a contract wallet.
    #[error("the signature is not 65 bytes long")]
    Length,
    /// Contracts refuse any other `v`.
    #[error("the signature's v is neither 27 nor 28")]
    V,
    /// It is the malleable twin of a signature, which USDC refuses and no wallet makes.
    #[error("the signature has a high s")]
    HighS,
    /// It belongs to no key.
    #[error("no key can have made this signature")]
    Invalid,
}

/// The token's EIP-712 domain, as the asset table has it.
pub fn token_domain(asset: &Asset) -> Eip712Domain {
    eip712_domain! {
        name: asset.name.clone(),
        version: asset.version.clone(),
        chain_id: asset.network.chain_id(),
        verifying_contract: asset.address,
    }
}

pub(crate) fn sign(hash: B256, key: &SecretKey) -> Vec<u8> {
    let signature = RecoverableSignature::sign_ecdsa_recoverable(Message::from_digest(hash.0), key);
    let (parity, r_and_s) = signature.serialize_compact();
    [&r_and_s[..], &[27 + parity.to_u8()]].concat()
}

pub(crate) fn recover(hash: B256, signature: &[u8]) -> Result<Address, SignatureError> {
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
    let hash = Message::from_digest(hash.0);
    let key = signature.recover_ecdsa(hash).map_err(|_| SignatureError::Invalid)?;
    Ok(Address::from_raw_public_key(&key.serialize_uncompressed()[1..]))
}

/// Splits a signature into the `v`, `r` and `s` that contracts take.
pub(crate) fn split_signature(signature: &[u8; 65]) -> (u8, B256, B256) {
    (signature[64], B256::from_slice(&signature[..32]), B256::from_slice(&signature[32..64]))
}
