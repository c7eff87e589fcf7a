//! Coinbase Developer Platform's authentication: a short-lived JWT for each request, signed with an API key.

use alloy_primitives::hex;
use aws_lc_rs::signature::{ECDSA_P256_SHA256_FIXED_SIGNING, EcdsaKeyPair, Ed25519KeyPair};
use base64::prelude::{BASE64_STANDARD, Engine};
use bursar_config::{ExposeSecret, HttpUrl, Problems, Secret};
use bursar_host::Host;
use http::{HeaderValue, Method};
use jsonwebtoken::{Algorithm, EncodingKey, Header};
use rustls::pki_types::PrivateKeyDer;
use rustls::pki_types::pem::PemObject;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

const LIFETIME_SECONDS: u64 = 120;

/// A secret API key of Coinbase Developer Platform.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct CdpConfig {
    /// The key's id.
    key_id: Secret,
    /// Its secret: Ed25519 in Base64, or P-256 in PEM.
    key_secret: Secret,
}

pub struct Cdp {
    id: String,
    algorithm: Algorithm,
    key: EncodingKey,
}

impl CdpConfig {
    pub(super) fn resolve(&self, problems: &mut Problems) -> Option<Cdp> {
        let id = problems.check("keyId", self.key_id.read()).map(|id| id.expose_secret().to_owned());
        let id = id.and_then(|id| problems.check("keyId", Some(id).filter(|id| !id.is_empty()).ok_or("this is empty")));
        let secret = problems.check("keySecret", self.key_secret.read())?;
        let key = ed25519(secret.expose_secret()).or_else(|| p256(secret.expose_secret()));
        let unusable = "this is neither an Ed25519 key (64 bytes in Base64) nor a P-256 key in PEM";
        let (algorithm, key) = problems.check("keySecret", key.ok_or(unusable))?;
        Some(Cdp { id: id?, algorithm, key })
    }
}

impl Cdp {
    /// An `Authorization` that is good for this method and URL alone.
    pub fn authorization(&self, method: &Method, url: &HttpUrl, host: &Host) -> Result<HeaderValue, String> {
        let mut header = Header::new(self.algorithm);
        (header.kid, header.nonce) = (Some(self.id.clone()), Some(hex::encode(host.entropy.bytes::<16>())));
        let (now, site) = (host.clock.seconds(), url.site());
        let uri = format!("{method} {}{}", site.split_once("://").unwrap_or_default().1, url.path());
        let expiry = now + LIFETIME_SECONDS;
        let claims = json!({ "sub": self.id, "iss": "cdp", "uris": [uri], "iat": now, "nbf": now, "exp": expiry });
        let token =
            jsonwebtoken::encode(&header, &claims, &self.key).map_err(|error| format!("cannot sign: {error}"))?;
        let mut value = HeaderValue::try_from(format!("Bearer {token}")).expect("a JWT is ASCII");
        value.set_sensitive(true);
        Ok(value)
    }
}

/// The seed, and then the public key.
fn ed25519(secret: &str) -> Option<(Algorithm, EncodingKey)> {
    let bytes: [u8; 64] = BASE64_STANDARD.decode(secret).ok()?.try_into().ok()?;
    let pair = Ed25519KeyPair::from_seed_and_public_key(&bytes[..32], &bytes[32..]).ok()?;
    Some((Algorithm::EdDSA, EncodingKey::from_ed_der(pair.to_pkcs8v1().ok()?.as_ref())))
}

/// PKCS #8 or SEC 1. Copied out of a JSON file or kept in a variable, its line breaks are written `\n`.
fn p256(secret: &str) -> Option<(Algorithm, EncodingKey)> {
    let der = PrivateKeyDer::from_pem_slice(secret.replace("\\n", "\n").as_bytes()).ok()?;
    let pair = EcdsaKeyPair::from_private_key_der(&ECDSA_P256_SHA256_FIXED_SIGNING, der.secret_der()).ok()?;
    Some((Algorithm::ES256, EncodingKey::from_ec_der(pair.to_pkcs8v1().ok()?.as_ref())))
}
