use alloy_primitives::{B256, Bytes, U256, uint};
use bursar_money::{Asset, Currency, Network};
use bursar_scheme::{Authorization, SignatureError};
use serde_json::{Value, from_value};

struct Vector {
    asset: Asset,
    authorization: Authorization,
    hash: B256,
    signature: Bytes,
}

/// Hashed and signed by viem. `scripts/interop` checks that viem still gives this file.
fn vectors() -> Vec<Vector> {
    let vector = |vector: Value| {
        let domain = &vector["domain"];
        let asset = Asset {
            network: Network::new(domain["chainId"].as_u64().unwrap()),
            address: from_value(domain["verifyingContract"].clone()).unwrap(),
            symbol: "TOKEN".into(),
            name: from_value(domain["name"].clone()).unwrap(),
            version: from_value(domain["version"].clone()).unwrap(),
            decimals: 6,
            currency: Currency::USD,
        };
        Vector {
            asset,
            authorization: Authorization::Eip3009(from_value(vector["authorization"].clone()).unwrap()),
            hash: from_value(vector["hash"].clone()).unwrap(),
            signature: from_value(vector["signature"].clone()).unwrap(),
        }
    };
    serde_json::from_str::<Vec<Value>>(include_str!("eip712.json")).unwrap().into_iter().map(vector).collect()
}

#[test]
fn hashes_and_signers_agree_with_viem() {
    let vectors = vectors();
    assert!(vectors.len() > 3);
    for Vector { asset, authorization, hash, signature } in vectors {
        assert_eq!(authorization.signing_hash(&asset), hash);
        assert_eq!(authorization.signer(&asset, &signature), Ok(authorization.payer()));
    }
}

#[test]
fn a_signature_that_the_token_would_refuse_is_refused() {
    const ORDER: U256 = uint!(0xFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFEBAAEDCE6AF48A03BBFD25E8CD0364141_U256);
    let Vector { asset, authorization, signature, .. } = vectors().remove(0);
    let (r, s, v) = (&signature[..32], &signature[32..64], signature[64]);
    let high_s = (ORDER - U256::from_be_slice(s)).to_be_bytes::<32>();
    let signer = |parts: [&[u8]; 3]| authorization.signer(&asset, &parts.concat());
    assert_eq!(signer([r, &high_s, &[27 + 28 - v]]), Err(SignatureError::HighS));
    assert_eq!(signer([r, s, &[v - 27]]), Err(SignatureError::V));
    assert_eq!(signer([r, s, &[]]), Err(SignatureError::Length));
    assert_eq!(signer([&[0; 32], s, &[v]]), Err(SignatureError::Invalid));
    let other_domain = Asset { name: "Other".into(), ..asset.clone() };
    assert_ne!(authorization.signer(&other_domain, &signature), Ok(authorization.payer()));
}
