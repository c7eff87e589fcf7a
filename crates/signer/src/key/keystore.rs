//! Ethereum's encrypted key files (Web3 Secret Storage, version 3).

use std::fs::Permissions;
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;

use bursar_config::{ExposeSecret, SecretString};
use eth_keystore::{CryptoJson, EthKeystore, KdfparamsType};
use serde::Deserialize;
use tempfile::NamedTempFile;

/// geth's strongest setting takes 256 MiB.
const SCRYPT_BYTES: u128 = 1 << 30;
/// N × r × p of the keystores that the library writes. It cannot be told another cost.
const WRITTEN_COST: u128 = 8192 * 8;

#[derive(Debug, thiserror::Error)]
pub(crate) enum KeystoreError {
    #[error("this is not an Ethereum keystore of version 3")]
    Shape,
    #[error("the keystore is not supported: {0}")]
    Unsupported(&'static str),
    #[error("the password does not open this keystore")]
    Password,
    #[error("cannot decrypt or encrypt the keystore: {0}")]
    Library(eth_keystore::KeystoreError),
    #[error("cannot write the temporary file that a keystore needs: {0}")]
    Temporary(#[from] io::Error),
}

/// The fields of a keystore that decryption needs. ethers and MyEtherWallet write `Crypto`, and not every `id` is a UUID.
#[derive(Deserialize)]
struct KeystoreFile {
    #[serde(alias = "Crypto")]
    crypto: CryptoJson,
    version: u8,
}

pub(super) fn decrypt(json: &str, password: &SecretString) -> Result<[u8; 32], KeystoreError> {
    let saved = serde_json::from_str::<KeystoreFile>(json).ok().filter(|saved| saved.version == 3);
    let KeystoreFile { crypto, version } = saved.ok_or(KeystoreError::Shape)?;
    check(&crypto).map_err(KeystoreError::Unsupported)?;

    // The library reads only from a path, and only with its own field names. The copy is still encrypted.
    let mut copy = NamedTempFile::new()?;
    copy.write_all(
        &serde_json::to_vec(&EthKeystore { crypto, id: Default::default(), version }).map_err(io::Error::from)?,
    )?;
    match eth_keystore::decrypt_key(copy.path(), password.expose_secret()) {
        Ok(key) => key.try_into().map_err(|_| KeystoreError::Unsupported("what it holds is not a key of 32 bytes")),
        Err(eth_keystore::KeystoreError::MacMismatch) => Err(KeystoreError::Password),
        Err(error) => Err(KeystoreError::Library(error)),
    }
}

/// The text of a keystore that holds `key`.
pub(super) fn encrypt(key: &[u8], password: &SecretString) -> Result<String, KeystoreError> {
    // The library writes only to a folder, and leaves the file's mode to the umask.
    let folder = tempfile::Builder::new().permissions(Permissions::from_mode(0o700)).tempdir()?;
    let name = "keystore.json";
    eth_keystore::encrypt_key(folder.path(), &mut rand08::rngs::OsRng, key, password.expose_secret(), Some(name))
        .map_err(KeystoreError::Library)?;
    Ok(std::fs::read_to_string(folder.path().join(name))?)
}

/// Whether a guess at this keystore's password costs more than at one that [`encrypt`] writes. A round of PBKDF2 counts
/// as a block of scrypt, which flatters PBKDF2.
pub(super) fn is_stronger_than_written(json: &str) -> bool {
    serde_json::from_str::<KeystoreFile>(json).is_ok_and(|saved| match saved.crypto.kdfparams {
        KdfparamsType::Pbkdf2 { c, .. } => u128::from(c) > WRITTEN_COST,
        KdfparamsType::Scrypt { n, r, p, .. } => u128::from(n) * u128::from(r) * u128::from(p) > WRITTEN_COST,
    })
}

/// The library assumes all this. Otherwise it would panic, or return a wrong key, since the MAC does not cover these fields.
fn check(crypto: &CryptoJson) -> Result<(), &'static str> {
    if crypto.cipher != "aes-128-ctr" || crypto.cipherparams.iv.len() != 16 {
        return Err("its cipher must be aes-128-ctr, with an `iv` of 16 bytes");
    }
    match &crypto.kdfparams {
        KdfparamsType::Pbkdf2 { dklen: ..32, .. } | KdfparamsType::Scrypt { dklen: ..32, .. } => {
            Err("its `dklen` must be at least 32")
        }
        KdfparamsType::Pbkdf2 { prf, .. } if prf != "hmac-sha256" => Err("its `prf` must be hmac-sha256"),
        KdfparamsType::Scrypt { n, r, p, .. } if 128 * u128::from(*r) * u128::from(*n.max(p)) > SCRYPT_BYTES => {
            Err("its scrypt settings need over 1 GiB of memory")
        }
        _ => Ok(()),
    }
}
