//! Which tokens are believed.

use std::sync::Arc;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use bursar_host::Entropy;
use bursar_identity::{IssuersConfig, LocalIssuer, NewToken, TokenError, Verifier};
use bursar_testkit::issuer::{AUDIENCE, ISSUER, Issuer};
use jsonwebtoken::jwk::Jwk;
use jsonwebtoken::{Algorithm, EncodingKey, Header};
use serde_json::{Value, json};

use crate::fixture::{NOW, World, faulty_keys, parse, verifier};

#[tokio::test]
async fn a_good_token_names_its_agent_and_keeps_its_claims() {
    let (issuer, host) = (Issuer::new(), World::default().host());
    let token = issuer.token_with("alice", json!({ "dept": "eng", "aud": ["other", AUDIENCE] }));
    let alice = verifier(&issuer.yaml()).verify(&token, &host).await.unwrap();
    assert_eq!((alice.principal.iss.as_str(), alice.principal.sub.as_str()), (ISSUER, "alice"));
    assert_eq!(alice.claims["dept"], "eng");
    assert!(!format!("{alice:?}").contains(&token));
}

#[tokio::test]
async fn each_wrong_claim_is_refused_by_name() {
    let (issuer, host) = (Issuer::new(), World::default().host());
    let verifier = verifier(&issuer.yaml());
    for (claims, expected) in [
        (json!({ "iss": "https://other.example" }), TokenError::Issuer),
        (json!({ "iss": format!("{ISSUER}/") }), TokenError::Issuer),
        (json!({ "iss": null }), TokenError::Claim("iss")),
        (json!({ "aud": "https://other.example/mcp" }), TokenError::Audience),
        (json!({ "aud": [] }), TokenError::Audience),
        (json!({ "aud": null }), TokenError::Audience),
        (json!({ "sub": null }), TokenError::Claim("sub")),
        (json!({ "sub": "" }), TokenError::Claim("sub")),
        (json!({ "exp": null }), TokenError::Claim("exp")),
        (json!({ "exp": "never" }), TokenError::Claim("exp")),
        (json!({ "exp": NOW }), TokenError::Expired),
        (json!({ "exp": -1 }), TokenError::Expired),
        (json!({ "nbf": NOW + 61 }), TokenError::NotYetValid),
    ] {
        let refusal = verifier.verify(&issuer.token_with("alice", claims.clone()), &host).await.err();
        assert_eq!(refusal, Some(expected), "{claims}");
    }
    let just_valid = issuer.token_with("alice", json!({ "nbf": NOW + 60, "exp": NOW + 1 }));
    assert!(verifier.verify(&just_valid, &host).await.is_ok());
}

#[tokio::test]
async fn a_token_that_the_issuer_did_not_sign_is_refused() {
    let (issuer, host) = (Issuer::new(), World::default().host());
    let (verifier, genuine, jwk) = (verifier(&issuer.yaml()), issuer.token("alice"), issuer.jwks()["keys"][0].clone());
    let [header, payload, signature] = genuine.split('.').collect::<Vec<_>>()[..] else { panic!("three parts") };
    let with_header = |header: Value, signature| format!("{}.{payload}.{signature}", encode(&header));
    let public_key_as_secret = EncodingKey::from_secret(jwk.to_string().as_bytes()).unwrap();
    for (token, expected) in [
        (with_header(json!({ "alg": "none" }), ""), TokenError::Malformed),
        (with_header(json!({ "alg": "None" }), signature), TokenError::Malformed),
        (with_header(json!({ "alg": "RS256", "kid": jwk["kid"] }), signature), TokenError::Algorithm),
        (sign(&Header::new(Algorithm::HS256), &public_key_as_secret), TokenError::Algorithm),
        (format!("{header}.{}.{signature}", encode(&claims("mallory"))), TokenError::Signature),
        (format!("{header}.{payload}."), TokenError::Signature),
        (Issuer::new().token("alice"), TokenError::UnknownKey),
        (String::new(), TokenError::Malformed),
        ("a.b.c".into(), TokenError::Malformed),
    ] {
        assert_eq!(verifier.verify(&token, &host).await.err(), Some(expected), "{token}");
    }
}

#[tokio::test]
async fn a_key_that_the_token_brings_along_is_neither_used_nor_fetched() {
    let (issuer, world) = (Issuer::new(), World::default());
    let key = key_for(Algorithm::ES256);
    let jwk = Jwk::from_encoding_key(&key, Algorithm::ES256).unwrap();
    let header = Header { jwk: Some(jwk), jku: Some(KEYS.into()), ..Header::new(Algorithm::ES256) };
    let refusal = verifier(&issuer.yaml()).verify(&sign(&header, &key), &world.host()).await.err();
    assert_eq!((refusal, world.fetched()), (Some(TokenError::Signature), vec![]));
}

#[tokio::test]
async fn rsa_and_elliptic_keys_verify_unless_their_algorithm_is_left_out() {
    for algorithm in [Algorithm::RS256, Algorithm::PS384, Algorithm::ES256, Algorithm::ES384] {
        let (key, world) = (key_for(algorithm), World::default());
        let shared_secret = json!({ "kty": "oct", "k": "c2VjcmV0" });
        let keys = json!([shared_secret, { "kty": "future" }, Jwk::from_encoding_key(&key, algorithm).unwrap()]);
        world.publish(KEYS, json!({ "keys": keys }));
        let (token, host) = (sign(&Header::new(algorithm), &key), world.host());
        assert_eq!(remote("").verify(&token, &host).await.err(), None, "{algorithm:?}");
        assert_eq!(remote("algorithms: [EdDSA]").verify(&token, &host).await.err(), Some(TokenError::Algorithm));
    }
}

#[tokio::test]
async fn an_unknown_header_field_is_ignored_unless_the_token_demands_it() {
    let (key, world) = (key_for(Algorithm::ES256), World::default());
    world.publish(KEYS, json!({ "keys": [Jwk::from_encoding_key(&key, Algorithm::ES256).unwrap()] }));
    for (header, expected) in [
        (json!({ "alg": "ES256", "typ": "at+jwt", "ver": 2 }), None),
        (json!({ "alg": "ES256", "ver": 2, "crit": ["ver"] }), Some(TokenError::Malformed)),
    ] {
        let token = sign(&serde_json::from_value(header).unwrap(), &key);
        assert_eq!(remote("").verify(&token, &world.host()).await.err(), expected);
    }
}

#[tokio::test]
async fn a_remembered_token_still_expires() {
    let (issuer, world) = (Issuer::new(), World::default());
    let (verifier, host) = (verifier(&issuer.yaml()), world.host());
    let token = issuer.token_with("alice", json!({ "exp": NOW + 10 }));
    let first = verifier.verify(&token, &host).await.unwrap();
    world.set_clock(9);
    assert!(Arc::ptr_eq(&first, &verifier.verify(&token, &host).await.unwrap()));
    world.set_clock(10);
    assert_eq!(verifier.verify(&token, &host).await.err(), Some(TokenError::Expired));
}

#[tokio::test]
async fn the_memory_of_tokens_is_bounded() {
    let (issuer, host) = (Issuer::new(), World::default().host());
    let verifier = verifier(&issuer.yaml());
    let first = Arc::downgrade(&verifier.verify(&issuer.token("first"), &host).await.unwrap());
    assert!(first.upgrade().is_some());
    for agent in 0..4096 {
        verifier.verify(&issuer.token(&agent.to_string()), &host).await.unwrap();
    }
    assert!(first.upgrade().is_none());
}

#[tokio::test]
async fn two_issuers_have_different_agents_and_cannot_sign_for_each_other() {
    let (ours, theirs, host) = (Issuer::new(), Issuer::named("https://partner.example"), World::default().host());
    let verifier = verifier(&format!("[{}, {}]", ours.yaml(), theirs.yaml()));
    let our_alice = verifier.verify(&ours.token("alice"), &host).await.unwrap();
    let their_alice = verifier.verify(&theirs.token("alice"), &host).await.unwrap();
    assert_ne!(our_alice.principal, their_alice.principal);
    let posing = theirs.token_with("alice", json!({ "iss": ISSUER }));
    assert_eq!(verifier.verify(&posing, &host).await.err(), Some(TokenError::UnknownKey));
}

#[tokio::test]
async fn the_local_issuer_mints_tokens_that_its_saved_keys_verify() {
    let (original, world) = (LocalIssuer::generate(&Entropy::system()), World::default());
    world.publish(KEYS, serde_json::from_str(&original.jwks()).unwrap());
    let (host, verifier) = (world.host(), remote(""));
    let token = LocalIssuer::from_jwk(&original.private_jwk()).unwrap().mint(NewToken {
        issuer: ISSUER,
        audiences: &[AUDIENCE.into()],
        subject: "alice",
        claims: json!({ "sub": "root" }).as_object().unwrap().clone(),
        issued_at: host.clock.now(),
        lifetime: Duration::from_secs(60),
    });
    assert_eq!(verifier.verify(&token, &host).await.unwrap().principal.sub, "alice");
    world.set_clock(60);
    assert_eq!(verifier.verify(&token, &host).await.err(), Some(TokenError::Expired));
    assert!(LocalIssuer::from_jwk(&original.jwks().into()).is_err());
}

#[test]
fn every_mistake_in_the_issuers_is_reported_at_once() {
    let (issuer, not_keys) = (Issuer::new().yaml(), tempfile::NamedTempFile::new().unwrap());
    let live = Issuer::new();
    let yaml = format!(
        "- {issuer}\n- {0}\n- {0}\n- {{issuer: local, audiences: [], algorithms: []}}\n\
         - {{issuer: other, audiences: [a], jwks: {{file: {1:?}}}}}",
        live.yaml(),
        not_keys.path()
    );
    assert_eq!(
        faulty_keys(|problems| parse::<IssuersConfig>(&yaml).resolve(problems)),
        ["[0].jwks.file", "[2].issuer", "[3].audiences", "[3].algorithms", "[3].issuer", "[4].jwks.file"]
    );
}

const KEYS: &str = "https://id.example/keys";

fn remote(more: &str) -> Verifier {
    verifier(&format!("issuer: {ISSUER}\naudiences: [{AUDIENCE}]\njwks: {{url: {KEYS}}}\n{more}"))
}

fn claims(subject: &str) -> Value {
    json!({ "iss": ISSUER, "aud": AUDIENCE, "sub": subject, "exp": NOW + 60 })
}

fn encode(part: &Value) -> String {
    URL_SAFE_NO_PAD.encode(part.to_string())
}

fn sign(header: &Header, key: &EncodingKey) -> String {
    jsonwebtoken::encode(header, &claims("alice"), key).expect("a signature")
}

fn key_for(algorithm: Algorithm) -> EncodingKey {
    let pem = |kind| rcgen::KeyPair::generate_for(kind).expect("a key").serialize_pem();
    let key = match algorithm {
        Algorithm::ES256 => EncodingKey::from_ec_pem(pem(&rcgen::PKCS_ECDSA_P256_SHA256).as_bytes()),
        Algorithm::ES384 => EncodingKey::from_ec_pem(pem(&rcgen::PKCS_ECDSA_P384_SHA384).as_bytes()),
        _ => EncodingKey::from_rsa_pem(pem(&rcgen::PKCS_RSA_SHA256).as_bytes()),
    };
    key.expect("a key in PEM")
}
