//! A token issuer that is just a key, for teams with no identity provider.

use std::time::Duration;

use aws_lc_rs::signature::{Ed25519KeyPair, KeyPair};
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use bursar_host::Entropy;
use jiff::Timestamp;
use jsonwebtoken::{Algorithm, EncodingKey, Header};
use secrecy::{ExposeSecret, SecretBox, SecretString};
use serde_json::{Map, Value, json};

/// An Ed25519 key that signs agents' tokens.
pub struct LocalIssuer {
    seed: SecretBox<[u8; 32]>,
    pair: Ed25519KeyPair,
}

/// What a token is to say.
#[derive(Debug, Clone)]
pub struct NewToken<'a> {
    /// `iss`.
    pub issuer: &'a str,
    /// `aud`.
    pub audiences: &'a [String],
    /// `sub`.
    pub subject: &'a str,
    /// Further claims. They cannot replace those that the other fields set.
    pub claims: Map<String, Value>,
    /// `iat`.
    pub issued_at: Timestamp,
    /// From `iat` to `exp`.
    pub lifetime: Duration,
}

/// A key file that is not an issuer's key.
#[derive(Debug, thiserror::Error)]
#[error("not a private Ed25519 key in JWK form")]
pub struct NotAnIssuerKey;

impl LocalIssuer {
    /// A new key.
    pub fn generate(entropy: &Entropy) -> Self {
        Self::from_seed(entropy.bytes())
    }

    /// Reads what [`LocalIssuer::private_jwk`] wrote.
    pub fn from_jwk(jwk: &SecretString) -> Result<Self, NotAnIssuerKey> {
        let jwk: Value = serde_json::from_str(jwk.expose_secret()).map_err(|_| NotAnIssuerKey)?;
        let encoded = jwk["d"].as_str().filter(|_| jwk["crv"] == "Ed25519");
        let seed = encoded.and_then(|seed| URL_SAFE_NO_PAD.decode(seed).ok()?.try_into().ok());
        seed.map(Self::from_seed).ok_or(NotAnIssuerKey)
    }

    /// The key file's content.
    pub fn private_jwk(&self) -> SecretString {
        let mut jwk = self.public_jwk();
        jwk["d"] = URL_SAFE_NO_PAD.encode(self.seed.expose_secret()).into();
        format!("{jwk:#}\n").into()
    }

    /// The key set that verifies this issuer's tokens.
    pub fn jwks(&self) -> String {
        format!("{:#}\n", json!({ "keys": [self.public_jwk()] }))
    }

    /// Signs a token.
    pub fn mint(&self, token: NewToken) -> String {
        let issued_at = token.issued_at.as_second();
        let mut claims = token.claims;
        claims.insert("iss".into(), token.issuer.into());
        claims.insert("aud".into(), token.audiences.into());
        claims.insert("sub".into(), token.subject.into());
        claims.insert("iat".into(), issued_at.into());
        claims.insert("exp".into(), issued_at.saturating_add_unsigned(token.lifetime.as_secs()).into());
        let header = Header { kid: Some(self.key_id()), ..Header::new(Algorithm::EdDSA) };
        let key = self.pair.to_pkcs8v1().expect("an Ed25519 key has a PKCS#8 form");
        jsonwebtoken::encode(&header, &claims, &EncodingKey::from_ed_der(key.as_ref())).expect("the key signs any JSON")
    }

    fn from_seed(seed: [u8; 32]) -> Self {
        let pair = Ed25519KeyPair::from_seed_unchecked(&seed).expect("any 32 bytes are an Ed25519 seed");
        Self { seed: SecretBox::new(Box::new(seed)), pair }
    }

    fn public_jwk(&self) -> Value {
        let public = URL_SAFE_NO_PAD.encode(self.pair.public_key());
        json!({ "kty": "OKP", "crv": "Ed25519", "alg": "EdDSA", "use": "sig", "kid": self.key_id(), "x": public })
    }

    fn key_id(&self) -> String {
        URL_SAFE_NO_PAD.encode(&self.pair.public_key().as_ref()[..12])
    }
}
