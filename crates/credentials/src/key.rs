//! The key that sign-ins are encrypted with: AES-256-GCM, with a random nonce for each.

use alloy_primitives::hex;
use aws_lc_rs::aead::{AES_256_GCM, Aad, NONCE_LEN, Nonce, RandomizedNonceKey};
use bursar_config::{ExposeSecret, Secret};
use schemars::JsonSchema;
use serde::Deserialize;

/// How the sign-ins of `bursar login` are kept.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "CredentialsConfig")]
pub struct Config {
    /// The key that encrypts them: 32 bytes in hex. Default: {file: keys/credentials.key}.
    pub key: Option<Secret>,
}

/// Encrypts and decrypts stored sign-ins.
pub struct Key(RandomizedNonceKey);

impl Key {
    /// Reads 32 bytes in hex.
    pub fn read(secret: &Secret) -> Result<Self, String> {
        let text = secret.read().map_err(|error| format!("{error}; `bursar login` makes it"))?;
        let bytes: [u8; 32] = hex::decode_to_array(text.expose_secret()).map_err(|_| "this must be 32 bytes in hex")?;
        Ok(Self(RandomizedNonceKey::new(&AES_256_GCM, &bytes).expect("the key has the cipher's length")))
    }

    /// The result opens only with the same `context`.
    pub(crate) fn seal(&self, mut content: Vec<u8>, context: &[u8]) -> Vec<u8> {
        let nonce = self.0.seal_in_place_append_tag(Aad::from(context), &mut content).expect("a sign-in is small");
        [nonce.as_ref(), content.as_slice()].concat()
    }

    pub(crate) fn open(&self, sealed: &[u8], context: &[u8]) -> Option<Vec<u8>> {
        let (nonce, content) = sealed.split_first_chunk::<NONCE_LEN>()?;
        let mut content = content.to_vec();
        self.0.open_in_place(Nonce::from(nonce), Aad::from(context), &mut content).ok().map(|plain| plain.to_vec())
    }
}
