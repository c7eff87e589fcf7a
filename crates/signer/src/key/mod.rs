//! The payment key, and the closed list of messages that it signs.

mod config;
mod device;
mod keystore;

use std::error::Error;

use alloy_primitives::{Address, FixedBytes, hex};
use bursar_config::{ExposeSecret, FileError, SecretString};
use bursar_host::Entropy;
use bursar_receipt::{Code, Refusal, Signature};
use secp256k1::ecdsa::RecoverableSignature;
use secp256k1::{Message, PublicKey, SecretKey};

pub use self::config::{KeyConfig, KeystoreConfig, Pkcs11Config};
use self::device::{Device, DeviceError};
use self::keystore::KeystoreError;
use crate::ROLE;
use crate::allowance::messages::{AllowancePermit, WalletTransaction};
use crate::ledger::Recorded;
use crate::sweep::message::Sweep;

/// The text of a new key file, and the address of its wallet.
pub fn generate_key(entropy: &Entropy) -> (SecretString, Address) {
    loop {
        if let Ok(secret) = SecretKey::from_secret_bytes(entropy.bytes()) {
            let text = format!("{}\n", hex::encode(secret.to_secret_bytes()));
            return (text.into(), address_of(&secret.public_key()));
        }
    }
}

/// The text of a file with a new key in the same form as `like`. A keystore gets the same password.
pub fn generate_key_like(like: &KeyConfig, entropy: &Entropy) -> Result<SecretString, Box<dyn Error + Send + Sync>> {
    let (text, _) = generate_key(entropy);
    let KeyConfig::Keystore(config) = like else { return Ok(text) };
    Ok(keystore::encrypt(&hex::decode(text.expose_secret().trim())?, &config.password.read()?)?.into())
}

/// Whether this is a keystore whose password would be quicker to guess from the one that [`generate_key_like`] makes.
pub fn would_weaken(key: &KeyConfig) -> bool {
    let KeyConfig::Keystore(config) = key else { return false };
    config.file.read().is_ok_and(|json| keystore::is_stronger_than_written(&json))
}

/// The wallet's key, wherever it is kept.
pub(crate) struct Key {
    pub(crate) address: Address,
    location: KeyLocation,
}

/// All that the key signs. Each of these types can be made only by the code that checks it.
pub(crate) enum Signable<'a> {
    Payment(&'a Recorded),
    Allowance(&'a AllowancePermit),
    Sweep(&'a Sweep),
    Transaction(&'a WalletTransaction),
}

enum KeyLocation {
    /// Signs by RFC 6979, with a low `s`.
    Memory(SecretKey),
    Device(Device),
}

/// No message includes any part of the key.
#[derive(Debug, thiserror::Error)]
pub(crate) enum KeyError {
    #[error(transparent)]
    File(#[from] FileError),
    #[error("a payment key is 32 bytes as 64 hex digits, with or without 0x")]
    Shape,
    #[error("this is JSON; name an encrypted key as {{keystore: {{file: PATH, password: SECRET}}}}")]
    Json,
    #[error("these 32 bytes are not a secp256k1 key: they are zero, or too large")]
    Range,
    #[error(transparent)]
    Keystore(#[from] KeystoreError),
    #[error(transparent)]
    Device(#[from] DeviceError),
}

impl Key {
    pub(crate) fn load(config: &KeyConfig) -> Result<Self, KeyError> {
        let bytes = match config {
            KeyConfig::Hex(secret) => match secret.read()?.expose_secret() {
                text if text.starts_with('{') => return Err(KeyError::Json),
                text => hex::decode_to_array(text).map_err(|_| KeyError::Shape)?,
            },
            KeyConfig::Keystore(config) => keystore::decrypt(&config.file.read()?, &config.password.read()?)?,
            KeyConfig::Pkcs11(config) => {
                let device = Device::open(config, config.pin.read()?)?;
                return Ok(Self { address: address_of(device.public_key()), location: KeyLocation::Device(device) });
            }
        };
        let secret = SecretKey::from_secret_bytes(bytes).map_err(|_| KeyError::Range)?;
        Ok(Self { address: address_of(&secret.public_key()), location: KeyLocation::Memory(secret) })
    }

    /// Whether it gives one message the same signature every time. A device draws a new nonce for each.
    pub(crate) fn is_deterministic(&self) -> bool {
        matches!(self.location, KeyLocation::Memory(_))
    }

    /// Whether it could sign now.
    pub(crate) async fn probe(&self) -> Result<(), Refusal> {
        match &self.location {
            KeyLocation::Memory(_) => Ok(()),
            KeyLocation::Device(device) => device.probe().await.map_err(unavailable),
        }
    }

    pub(crate) async fn sign(&self, message: Signable<'_>) -> Result<Signature, Refusal> {
        let digest = match message {
            Signable::Payment(payment) => payment.signing_hash().0,
            Signable::Allowance(permit) => permit.signing_hash().0,
            Signable::Sweep(sweep) => sweep.signing_hash().0,
            Signable::Transaction(transaction) => transaction.signing_hash().0,
        };
        let signature = match &self.location {
            KeyLocation::Memory(secret) => {
                RecoverableSignature::sign_ecdsa_recoverable(Message::from_digest(digest), secret)
            }
            KeyLocation::Device(device) => device.sign(digest).await.map_err(unavailable)?,
        };
        let (recovery, r_and_s) = signature.serialize_compact();
        Ok(Signature(FixedBytes(r_and_s).concat_const(FixedBytes([27 + recovery.to_u8()]))))
    }
}

fn address_of(key: &PublicKey) -> Address {
    Address::from_raw_public_key(&key.serialize_uncompressed()[1..])
}

/// The cause goes to the log alone, since a refusal reaches the agent.
fn unavailable(cause: DeviceError) -> Refusal {
    tracing::warn!(role = ROLE, %cause, "the key's device failed");
    Refusal::new(Code::Unavailable, "The signer cannot reach its key, so it signed nothing. Try again shortly.")
}
