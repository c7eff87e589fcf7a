//! Receipts, grants and the keys that sign them.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD as BASE64, Engine};
use bursar_receipt::*;
use jsonwebtoken::{Algorithm, DecodingKey, Validation, jwk::JwkSet};
use serde_json::{Value, json};

use crate::{action, receipt_id};

const NOW: u64 = 1_800_000_000;

fn key() -> ReceiptKey {
    ReceiptKey::from_seed(&[1; 32])
}

fn receipt() -> Receipt {
    Receipt {
        v: VERSION,
        receipt_id: receipt_id(),
        decision: Decision::Permit,
        canonical_digest: action().digest(),
        policy_version: "p1".into(),
        reservation_ref: Some("r1".into()),
        payment_id_digest: None,
        issuer: ISSUER.into(),
        audience: GATEWAY_AUDIENCE.into(),
        issued_at: NOW,
        expires_at: NOW + 1,
    }
}

fn grant() -> Grant {
    Grant {
        v: VERSION,
        receipt_id: receipt_id(),
        canonical_digest: action().digest(),
        action: action(),
        ceiling_units: u128::MAX,
        attribution: Default::default(),
        issuer: ISSUER.into(),
        audience: SIGNER_AUDIENCE.into(),
        issued_at: NOW,
        expires_at: NOW + 1,
    }
}

#[test]
fn a_receipt_and_its_grant_verify_and_agree_on_the_nonce() {
    let verified_receipt = key().public().verify_receipt(&key().sign_receipt(&receipt()), NOW).unwrap();
    let verified_grant = key().public().verify_grant(&key().sign_grant(&grant()), NOW).unwrap();
    assert_eq!((&*verified_receipt, &*verified_grant), (&receipt(), &grant()));
    assert_eq!(verified_receipt.nonce(), verified_grant.nonce());
}

#[test]
fn a_stock_jose_library_verifies_a_receipt_and_finds_exactly_its_fields() {
    let jws = key().sign_receipt(&receipt());
    let set: JwkSet = serde_json::from_str(&key().public().to_jwks()).unwrap();
    let jwk = set.find(&jsonwebtoken::decode_header(&jws).unwrap().kid.unwrap()).unwrap();
    let mut validation = Validation::new(Algorithm::EdDSA);
    validation.required_spec_claims.clear();
    let claims: Value = jsonwebtoken::decode(&jws, &DecodingKey::from_jwk(jwk).unwrap(), &validation).unwrap().claims;
    let fields = claims.as_object().unwrap().keys().cloned().collect::<Vec<_>>().join(" ");
    assert_eq!(
        fields,
        "v receiptId decision canonicalDigest policyVersion reservationRef issuer audience issuedAt expiresAt"
    );
}

#[test]
fn a_bad_receipt_is_refused_for_its_own_reason() {
    let sign = |receipt| key().sign_receipt(&receipt);
    let genuine = sign(receipt());
    let [header, payload, signature] = genuine.split('.').collect::<Vec<_>>()[..] else { panic!("three parts") };
    let other_payload = BASE64.encode(json!(Receipt { expires_at: u64::MAX, ..receipt() }).to_string());
    let alg_none = BASE64.encode(String::from_utf8(BASE64.decode(header).unwrap()).unwrap().replace("EdDSA", "none"));
    for (jws, reason) in [
        ("not a token".into(), Invalid::Malformed),
        (format!("{alg_none}.{payload}."), Invalid::Malformed),
        (sign(Receipt { v: 2, ..receipt() }), Invalid::Malformed),
        (key().sign_grant(&grant()), Invalid::WrongKind),
        (ReceiptKey::from_seed(&[2; 32]).sign_receipt(&receipt()), Invalid::UnknownKey),
        (format!("{header}.{other_payload}.{signature}"), Invalid::BadSignature),
        (sign(Receipt { issuer: "other".into(), ..receipt() }), Invalid::WrongIssuer),
        (sign(Receipt { audience: SIGNER_AUDIENCE.into(), ..receipt() }), Invalid::WrongAudience),
        (sign(Receipt { expires_at: NOW, ..receipt() }), Invalid::Expired),
        (sign(Receipt { decision: Decision::Deny, ..receipt() }), Invalid::Denial),
    ] {
        assert_eq!(key().public().verify_receipt(&jws, NOW).unwrap_err(), reason);
    }
}

#[test]
fn a_bad_grant_is_refused_for_its_own_reason() {
    let sign = |grant| key().sign_grant(&grant);
    let mut altered = grant();
    altered.action.payment.amount += 1;
    for (jws, reason) in [
        (key().sign_receipt(&receipt()), Invalid::WrongKind),
        (sign(Grant { issuer: "other".into(), ..grant() }), Invalid::WrongIssuer),
        (sign(Grant { audience: GATEWAY_AUDIENCE.into(), ..grant() }), Invalid::WrongAudience),
        (sign(Grant { expires_at: NOW, ..grant() }), Invalid::Expired),
        (sign(altered), Invalid::WrongDigest),
    ] {
        assert_eq!(key().public().verify_grant(&jws, NOW).unwrap_err(), reason);
    }
}

#[test]
fn during_rotation_both_keys_are_trusted() {
    let keys = [[1; 32], [2; 32]].map(|seed| ReceiptKey::parse(&ReceiptKey::generate_jwk(&seed)).unwrap());
    let public = keys.each_ref().map(|key| serde_json::from_str::<Value>(&key.public().to_jwks()).unwrap());
    let both =
        ReceiptKeys::parse(&json!({ "keys": [public[0]["keys"][0], public[1]["keys"][0]] }).to_string()).unwrap();
    for key in keys {
        assert_eq!(*both.verify_receipt(&key.sign_receipt(&receipt()), NOW).unwrap(), receipt());
    }
}

#[test]
fn a_wrong_key_file_is_an_error_that_names_the_cause() {
    let private: Value = serde_json::from_str(&ReceiptKey::generate_jwk(&[1; 32])).unwrap();
    let public = json!({ "kty": "OKP", "crv": "Ed25519", "x": private["x"] });
    for (keys, error) in [
        (json!([]), KeyError::NotAKeySet),
        (json!([{ "kty": "OKP", "crv": "X25519", "x": private["x"] }]), KeyError::NotAKeySet),
        (json!([private]), KeyError::PrivateKeyInSet),
        (json!([public, public]), KeyError::RepeatedKid),
    ] {
        assert_eq!(ReceiptKeys::parse(&json!({ "keys": keys }).to_string()).err(), Some(error));
    }
    let mismatched = json!({ "kty": "OKP", "crv": "Ed25519", "x": private["x"], "d": BASE64.encode([2; 32]) });
    for jwk in [public, mismatched] {
        assert_eq!(ReceiptKey::parse(&jwk.to_string()).err(), Some(KeyError::NotAPrivateKey));
    }
}
