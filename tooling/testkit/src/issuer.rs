//! An identity provider that signs whatever a test asks it to.

use std::path::Path;

use jsonwebtoken::jwk::Jwk;
use jsonwebtoken::{Algorithm, EncodingKey, Header};
use serde_json::{Value, json};
use tempfile::NamedTempFile;

/// The default issuer's name.
pub const ISSUER: &str = "https://id.example/realms/agents";

/// The audience of every token that names no other.
pub const AUDIENCE: &str = "https://tools.example/mcp";

/// A fresh ES256 key, whose public half is in a file for as long as this lives.
pub struct Issuer {
    name: String,
    key: EncodingKey,
    public: Jwk,
    file: NamedTempFile,
}

impl Issuer {
    /// An issuer called [`ISSUER`].
    pub fn new() -> Self {
        Self::named(ISSUER)
    }

    /// An issuer with another name.
    pub fn named(name: &str) -> Self {
        let pair = rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).expect("a P-256 key");
        let key = EncodingKey::from_ec_pem(pair.serialize_pem().as_bytes()).expect("a key in PEM");
        let mut public = Jwk::from_encoding_key(&key, Algorithm::ES256).expect("a public key");
        public.common.key_id = Some(format!("{:016x}", rand::random::<u64>()));
        let issuer = Self { name: name.into(), key, public, file: NamedTempFile::new().expect("a temporary file") };
        std::fs::write(issuer.jwks_path(), issuer.jwks().to_string()).expect("a writable file");
        issuer
    }

    /// Its tokens' `iss`.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Its key set.
    pub fn jwks(&self) -> Value {
        json!({ "keys": [self.public] })
    }

    /// The file that holds its key set.
    pub fn jwks_path(&self) -> &Path {
        self.file.path()
    }

    /// One line of YAML that trusts it, as the value of `mcpAuthentication` or `agents`.
    pub fn yaml(&self) -> String {
        json!({ "issuer": self.name, "audiences": [AUDIENCE], "jwks": { "file": self.jwks_path() } }).to_string()
    }

    /// A token that is good until 2100, so under any test's clock.
    pub fn token(&self, subject: &str) -> String {
        self.token_with(subject, json!({}))
    }

    /// The same with these claims added or replaced. One that is null is left out.
    pub fn token_with(&self, subject: &str, changes: Value) -> String {
        let mut claims = json!({ "iss": self.name, "aud": AUDIENCE, "sub": subject, "exp": 4_102_444_800_u64 });
        let fields = claims.as_object_mut().expect("an object");
        fields.extend(changes.as_object().expect("claims are an object").clone());
        fields.retain(|_, value| !value.is_null());
        let header = Header { kid: self.public.common.key_id.clone(), ..Header::new(Algorithm::ES256) };
        jsonwebtoken::encode(&header, &claims, &self.key).expect("the key signs any JSON")
    }
}

impl Default for Issuer {
    fn default() -> Self {
        Self::new()
    }
}
