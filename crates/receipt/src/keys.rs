//! Receipt keys as JWKs (RFC 8037), and the compact JWS (RFC 7515) that they sign and verify.
//!
//! The keys are parsed once and kept, which saves time on every purchase. A general JWT library does not allow that.

use aws_lc_rs::signature::{ED25519, Ed25519KeyPair, KeyPair, ParsedPublicKey};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD as BASE64, Engine};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::json;
use sha2::{Digest, Sha256};

use crate::invalid::{Invalid, require};

const ALG: &str = "EdDSA";

/// The authority's private key, which signs receipts and grants.
pub struct ReceiptKey {
    pair: Ed25519KeyPair,
    kid: String,
}

/// The public keys that a gateway or signer trusts: more than one while a key is being replaced.
#[derive(Clone)]
pub struct ReceiptKeys(Vec<(Jwk, ParsedPublicKey)>);

/// Why a key file cannot be used. No variant repeats any of the file.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum KeyError {
    /// It is not an Ed25519 private JWK.
    #[error(r#"expected a private JWK with "kty": "OKP", "crv": "Ed25519", and matching "x" and "d""#)]
    NotAPrivateKey,
    /// It is not a JWKS of Ed25519 keys.
    #[error(r#"expected {{"keys": [...]}} with at least one key, each with "kty": "OKP", "crv": "Ed25519" and "x""#)]
    NotAKeySet,
    /// A role that should only verify was given the power to sign.
    #[error("the key set holds a private key, which only the authority may have")]
    PrivateKeyInSet,
    /// Two keys have the same `kid`.
    #[error("two keys in the set have the same kid")]
    RepeatedKid,
}

impl ReceiptKey {
    /// The key for 32 random bytes. Its `kid` is its RFC 7638 thumbprint.
    pub fn from_seed(seed: &[u8; 32]) -> Self {
        let pair = Ed25519KeyPair::from_seed_unchecked(seed).expect("any 32 bytes are an Ed25519 seed");
        Self { kid: thumbprint(&BASE64.encode(pair.public_key())), pair }
    }

    /// The private JWK file for 32 random bytes: the key that [`from_seed`](Self::from_seed) gives.
    pub fn generate_jwk(seed: &[u8; 32]) -> String {
        format!("{:#}\n", json!(Jwk { d: Some(BASE64.encode(seed)), ..Self::from_seed(seed).public_jwk() }))
    }

    /// Reads a private JWK.
    pub fn parse(jwk: &str) -> Result<Self, KeyError> {
        let read = || {
            let jwk: Jwk = serde_json::from_str(jwk).ok()?;
            let seed = BASE64.decode(jwk.d.as_ref()?).ok()?;
            let pair = Ed25519KeyPair::from_seed_and_public_key(&seed, &jwk.public_bytes()?).ok()?;
            Some(Self { pair, kid: jwk.kid.unwrap_or_else(|| thumbprint(&jwk.x)) })
        };
        read().ok_or(KeyError::NotAPrivateKey)
    }

    /// The name that its receipts carry.
    pub fn kid(&self) -> &str {
        &self.kid
    }

    /// The set that trusts this key alone.
    pub fn public(&self) -> ReceiptKeys {
        ReceiptKeys::from_jwks(vec![self.public_jwk()]).expect("a key pair has a valid public half")
    }

    fn public_jwk(&self) -> Jwk {
        let x = BASE64.encode(self.pair.public_key());
        Jwk { kty: "OKP".into(), crv: "Ed25519".into(), kid: Some(self.kid.clone()), x, d: None }
    }

    pub(crate) fn sign_jws(&self, typ: &str, claims: &impl Serialize) -> String {
        let header = Header { alg: ALG.into(), typ: typ.into(), kid: self.kid.clone() };
        let signed = format!("{}.{}", encode(&header), encode(claims));
        format!("{signed}.{}", BASE64.encode(self.pair.sign(signed.as_bytes())))
    }
}

impl ReceiptKeys {
    /// Reads a JWKS.
    pub fn parse(jwks: &str) -> Result<Self, KeyError> {
        #[derive(Deserialize)]
        struct Set {
            keys: Vec<Jwk>,
        }
        Self::from_jwks(serde_json::from_str::<Set>(jwks).map_err(|_| KeyError::NotAKeySet)?.keys)
    }

    /// The set as a JWKS file.
    pub fn to_jwks(&self) -> String {
        format!("{:#}\n", json!({ "keys": self.0.iter().map(|(jwk, _)| jwk).collect::<Vec<_>>() }))
    }

    /// The name of each key.
    pub fn kids(&self) -> impl Iterator<Item = &str> {
        self.0.iter().filter_map(|(jwk, _)| jwk.kid.as_deref())
    }

    /// Whether what this key signs is accepted.
    pub fn trusts(&self, key: &ReceiptKey) -> bool {
        self.find(&key.kid).is_some_and(|public| public.as_ref() == key.pair.public_key().as_ref())
    }

    /// The set with this key's public half as well.
    pub fn with(&self, key: &ReceiptKey) -> Result<Self, KeyError> {
        Self::from_jwks(self.0.iter().map(|(jwk, _)| jwk.clone()).chain([key.public_jwk()]).collect())
    }

    /// The set without the key of this name, unless that leaves none.
    pub fn without(&self, kid: &str) -> Option<Self> {
        let others: Vec<_> = self.0.iter().filter(|(jwk, _)| jwk.kid.as_deref() != Some(kid)).cloned().collect();
        (!others.is_empty()).then_some(Self(others))
    }

    fn from_jwks(jwks: Vec<Jwk>) -> Result<Self, KeyError> {
        let mut set = Self(Vec::new());
        for mut jwk in jwks {
            if jwk.d.is_some() {
                return Err(KeyError::PrivateKeyInSet);
            }
            if set.find(jwk.kid.get_or_insert_with(|| thumbprint(&jwk.x))).is_some() {
                return Err(KeyError::RepeatedKid);
            }
            let key = jwk.public_bytes().and_then(|bytes| ParsedPublicKey::new(&ED25519, bytes).ok());
            set.0.push((jwk, key.ok_or(KeyError::NotAKeySet)?));
        }
        if set.0.is_empty() { Err(KeyError::NotAKeySet) } else { Ok(set) }
    }

    fn find(&self, kid: &str) -> Option<&ParsedPublicKey> {
        self.0.iter().find(|(jwk, _)| jwk.kid.as_deref() == Some(kid)).map(|(_, key)| key)
    }

    /// The payload is read only once its signature is known to be good.
    pub(crate) fn verify_jws<T: DeserializeOwned>(&self, typ: &str, jws: &str) -> Result<T, Invalid> {
        let (signed, signature) = jws.rsplit_once('.').ok_or(Invalid::Malformed)?;
        let (header, payload) = signed.split_once('.').ok_or(Invalid::Malformed)?;
        let header: Header = decode(header)?;
        require(header.alg == ALG, Invalid::Malformed)?;
        require(header.typ == typ, Invalid::WrongKind)?;
        let key = self.find(&header.kid).ok_or(Invalid::UnknownKey)?;
        let signature = BASE64.decode(signature).map_err(|_| Invalid::Malformed)?;
        key.verify_sig(signed.as_bytes(), &signature).map_err(|_| Invalid::BadSignature)?;
        decode(payload)
    }
}

#[derive(Clone, Serialize, Deserialize)]
struct Jwk {
    kty: String,
    crv: String,
    kid: Option<String>,
    x: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    d: Option<String>,
}

impl Jwk {
    fn public_bytes(&self) -> Option<[u8; 32]> {
        let bytes = BASE64.decode(&self.x).ok()?.try_into().ok()?;
        (self.kty == "OKP" && self.crv == "Ed25519").then_some(bytes)
    }
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Header {
    alg: String,
    typ: String,
    kid: String,
}

fn thumbprint(x: &str) -> String {
    BASE64.encode(Sha256::digest(format!(r#"{{"crv":"Ed25519","kty":"OKP","x":"{x}"}}"#)))
}

fn encode(part: &impl Serialize) -> String {
    BASE64.encode(serde_json::to_vec(part).expect("headers and claims are plain data"))
}

fn decode<T: DeserializeOwned>(part: &str) -> Result<T, Invalid> {
    let json = BASE64.decode(part).map_err(|_| Invalid::Malformed)?;
    serde_json::from_slice(&json).map_err(|_| Invalid::Malformed)
}
