//! The payment key, and the one kind of message that it signs.

use alloy_primitives::{Address, FixedBytes, hex};
use bursar_config::{ExposeSecret, FileError, Secret, SecretString};
use bursar_edge::Entropy;
use bursar_receipt::Signature;
use secp256k1::{Message, SecretKey, ecdsa::RecoverableSignature};

use crate::ledger::Recorded;

/// The text of a new key file, and the address of its wallet.
pub fn generate_key(entropy: &Entropy) -> (SecretString, Address) {
    loop {
        if let Ok(secret) = SecretKey::from_secret_bytes(entropy.bytes()) {
            let text = format!("{}\n", hex::encode(secret.to_secret_bytes()));
            return (text.into(), Key::in_memory(secret).address);
        }
    }
}

/// The wallet's key, wherever it is kept.
pub(crate) struct Key {
    pub(crate) address: Address,
    custody: Custody,
}

/// A retry is signed again, so each kind must give one message the same signature every time.
enum Custody {
    /// Signs by RFC 6979, with a low `s`.
    Memory(SecretKey),
}

/// No variant repeats any of the key.
#[derive(Debug, thiserror::Error)]
pub(crate) enum KeyError {
    #[error(transparent)]
    File(#[from] FileError),
    #[error("a payment key is 32 bytes as 64 hex digits, with or without 0x")]
    Shape,
    #[error("these 32 bytes are not a secp256k1 key: they are zero, or too large")]
    Range,
}

impl Key {
    pub(crate) fn load(secret: &Secret) -> Result<Self, KeyError> {
        let bytes = hex::decode_to_array(secret.read()?.expose_secret()).map_err(|_| KeyError::Shape)?;
        SecretKey::from_secret_bytes(bytes).map(Self::in_memory).map_err(|_| KeyError::Range)
    }

    /// Only the ledger can make a [`Recorded`], so nothing is signed that was not checked and counted.
    pub(crate) fn sign(&self, payment: &Recorded) -> Signature {
        let message = Message::from_digest(payment.signing_hash().0);
        let (recovery, r_and_s) = match &self.custody {
            Custody::Memory(secret) => {
                RecoverableSignature::sign_ecdsa_recoverable(message, secret).serialize_compact()
            }
        };
        Signature(FixedBytes(r_and_s).concat_const(FixedBytes([27 + recovery.to_u8()])))
    }

    fn in_memory(secret: SecretKey) -> Self {
        let address = Address::from_raw_public_key(&secret.public_key().serialize_uncompressed()[1..]);
        Self { address, custody: Custody::Memory(secret) }
    }
}
