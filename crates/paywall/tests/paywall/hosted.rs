//! Facilitators that want a credential, and what `/supported` decides.

use std::sync::Arc;

use aws_lc_rs::encoding::{AsDer, EcPrivateKeyRfc5915Der};
use aws_lc_rs::signature::{ECDSA_P256_SHA256_FIXED_SIGNING, EcdsaKeyPair, Ed25519KeyPair, KeyPair};
use axum::body::Body;
use axum::extract::Request;
use axum::response::{IntoResponse, Json};
use base64::prelude::{BASE64_STANDARD, Engine};
use bursar_host::Host;
use http::{HeaderMap, StatusCode};
use jsonwebtoken::{Algorithm, DecodingKey, Validation};
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::reply::ask;
use crate::world::{PAYEE, PRICE, World, eventually, report, serve};

/// The mock facilitator under `/platform/v2/x402`, with a `/supported` of its own.
#[derive(Clone)]
struct Hosted {
    site: String,
    /// Each request's method and path, and its headers.
    seen: Arc<Mutex<Vec<(String, HeaderMap)>>>,
    /// `None` is a 401.
    kinds: Arc<Mutex<Option<Value>>>,
}

fn kind(version: u8, scheme: &str, network: &str) -> Value {
    json!({ "x402Version": version, "scheme": scheme, "network": network })
}

async fn host(world: &mut World) -> Hosted {
    let (seen, kinds) =
        (Arc::<Mutex<Vec<_>>>::default(), Arc::new(Mutex::new(Some(json!([kind(2, "exact", "eip155:84532")])))));
    let (log, supported, inner) = (seen.clone(), kinds.clone(), world.config["facilitator"]["url"].take());
    let site = serve(axum::Router::new().fallback(async move |request: Request| {
        let (mut head, body) = request.into_parts();
        log.lock().push((format!("{} {}", head.method, head.uri), head.headers.clone()));
        let path = head.uri.path().strip_prefix("/platform/v2/x402").unwrap();
        if path == "/supported" {
            let kinds = supported.lock().clone();
            return kinds.map(|kinds| Json(json!({ "kinds": kinds }))).ok_or(StatusCode::UNAUTHORIZED).into_response();
        }
        head.uri = format!("{}{path}", inner.as_str().unwrap()).parse().unwrap();
        let request = http::Request::from_parts(head, axum::body::to_bytes(body, usize::MAX).await.unwrap());
        let answer: http::Response<Body> = Host::system().client.send(request, std::time::Duration::MAX).await.unwrap();
        answer
    }))
    .await;
    world.config["facilitator"]["url"] = json!(format!("{site}/platform/v2/x402/"));
    Hosted { site, seen, kinds }
}

impl Hosted {
    /// What a start and a sale send.
    async fn one_sale(&self, world: &World) -> Vec<(String, HeaderMap)> {
        let paywall = world.start().await;
        eventually(async || self.seen.lock().first().map(drop)).await;
        world.buy(&paywall, &report()).await.bought();
        assert_eq!(world.runs_and_takings(), (1, PRICE));
        let seen = self.seen.lock().clone();
        let paths: Vec<_> = seen.iter().map(|(line, _)| line.replace("/platform/v2/x402", "")).collect();
        assert_eq!(paths, ["GET /supported", "POST /verify", "POST /settle"]);
        seen
    }
}

#[tokio::test]
async fn static_headers_go_with_every_request_to_the_facilitator_and_nowhere_else() {
    let mut world = World::new().await;
    let hosted = host(&mut world).await;
    world.config["facilitator"]["headers"] = json!({ "X-Api-Key": "one", "x-team": "two" });
    for (_, headers) in hosted.one_sale(&world).await {
        assert_eq!([&headers["x-api-key"], &headers["x-team"]], ["one", "two"]);
    }
    assert!(!world.mcp.received()[0].headers.contains_key("x-api-key"));
}

#[tokio::test]
async fn each_request_to_cdp_has_a_token_for_its_own_method_and_path_from_any_form_of_key() {
    let edwards = Ed25519KeyPair::from_seed_unchecked(&[7; 32]).unwrap();
    let curve = EcdsaKeyPair::generate(&ECDSA_P256_SHA256_FIXED_SIGNING).unwrap();
    let pem = |label, der: &[u8]| {
        format!("-----BEGIN {label}-----\n{}\n-----END {label}-----\n", BASE64_STANDARD.encode(der))
    };
    let sec1: EcPrivateKeyRfc5915Der = curve.private_key().as_der().unwrap();
    let p256 = (Algorithm::ES256, DecodingKey::from_ec_der(curve.public_key().as_ref()));
    let ed25519 = (Algorithm::EdDSA, DecodingKey::from_ed_der(edwards.public_key().as_ref()));
    for (secret, (algorithm, public)) in [
        (BASE64_STANDARD.encode([&[7; 32], edwards.public_key().as_ref()].concat()), ed25519),
        (pem("PRIVATE KEY", curve.to_pkcs8v1().unwrap().as_ref()).replace('\n', "\r\n"), p256.clone()),
        (pem("EC PRIVATE KEY", sec1.as_ref()).replace('\n', "\\n"), p256),
    ] {
        let mut world = World::new().await;
        let hosted = host(&mut world).await;
        world.config["facilitator"]["cdp"] = json!({ "keyId": "key-1", "keySecret": secret });
        let mut nonces = std::collections::BTreeSet::new();
        for (line, headers) in hosted.one_sale(&world).await {
            let token = headers["authorization"].to_str().unwrap().strip_prefix("Bearer ").unwrap();
            let token = jsonwebtoken::decode::<Value>(token, &public, &Validation::new(algorithm)).unwrap();
            let uri = line.replace(' ', &hosted.site.replace("http://", " "));
            let at = token.claims["iat"].as_u64().unwrap();
            let claims = json!({ "sub": "key-1", "iss": "cdp", "uris": [uri], "iat": at, "nbf": at, "exp": at + 120 });
            assert_eq!(token.claims, claims);
            assert_eq!((token.header.kid.as_deref(), token.header.typ.as_deref()), (Some("key-1"), Some("JWT")));
            nonces.extend(token.header.nonce.filter(|nonce| nonce.len() == 32));
        }
        assert_eq!(nonces.len(), 3);
    }
}

#[tokio::test]
async fn a_network_that_the_facilitator_does_not_settle_is_not_on_offer() {
    let mut world = World::new().await;
    let hosted = host(&mut world).await;
    let others =
        json!([kind(1, "exact", "eip155:84532"), kind(2, "upto", "eip155:84532"), kind(2, "exact", "eip155:1")]);
    *hosted.kinds.lock() = Some(others);
    let paywall = world.start().await;
    eventually(async || (paywall.get("/readyz").await == 503).then_some(())).await;

    paywall.send(&report()).await.assert_waits("UNAVAILABLE");
    let list = paywall.send(&ask("tools/list", json!({}))).await;
    assert!(list.text.contains("$0.02") && !list.text.contains(&PAYEE.to_string()), "{list:?}");
    let problems = world.settings().unwrap().check_online(&paywall.host).await.to_string();
    assert!(problems.contains("does not settle x402 v2 `exact` payments on eip155:84532"), "{problems}");

    *hosted.kinds.lock() = Some(json!([kind(2, "exact", "eip155:*")]));
    paywall.paywall.reload(world.settings().unwrap());
    eventually(async || (paywall.get("/readyz").await == 200).then_some(())).await;
    world.buy(&paywall, &report()).await.bought();
}

#[tokio::test]
async fn a_facilitator_that_will_not_say_what_it_settles_stops_no_sale_and_fails_the_check() {
    let mut world = World::new().await;
    let hosted = host(&mut world).await;
    *hosted.kinds.lock() = None;
    let paywall = world.start().await;
    let problems = world.settings().unwrap().check_online(&paywall.host).await.to_string();
    assert!(problems.contains("401 Unauthorized for /supported; check `headers`"), "{problems}");
    world.buy(&paywall, &report()).await.bought();
}
