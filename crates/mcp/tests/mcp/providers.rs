//! Identity providers as they really answer, and as they fail.

use std::convert::Infallible;

use async_trait::async_trait;
use axum::body::Body;
use axum::{Json, Router, routing};
use bursar_host::{Client, Host, SendError, Transport};
use bursar_identity::TokenError;
use bursar_testkit::issuer::{AUDIENCE, ISSUER, Issuer};
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::{HeaderMap, Request, Response, StatusCode};
use serde_json::json;

use crate::fixture::{World, serve, verifier};

#[tokio::test]
async fn each_providers_shape_of_issuer_and_key_set_is_discovered() {
    // Okta, Entra's two versions, Auth0, Keycloak and Google.
    for name in [
        "https://org.okta.example/oauth2/default",
        "https://login.entra.example/9188040d/v2.0",
        "https://sts.entra.example/9188040d/",
        "https://tenant.auth0.example/",
        "https://keycloak.example:8443/realms/agents",
        "https://accounts.google.example",
    ] {
        let (issuer, world) = (Issuer::named(name), World::default());
        let mut signing = issuer.jwks()["keys"][0].take();
        let members = signing.as_object_mut().unwrap();
        members.remove("alg");
        members.extend([("x5c".into(), json!(["MIIB"])), ("issuer".into(), json!(name)), ("use".into(), json!("sig"))]);
        let encrypting = json!({ "kty": "RSA", "use": "enc", "alg": "RSA-OAEP", "n": "AQAB", "e": "AQAB" });
        let keys = "https://keys.example/discovery/keys?appid=1";
        world.publish(keys, json!({ "keys": [encrypting, { "kty": "AKP", "alg": "ML-DSA-44" }, signing] }));
        let metadata = format!("{}/.well-known/openid-configuration", name.trim_end_matches('/'));
        world.publish(&metadata, json!({ "issuer": name, "jwks_uri": keys }));

        let token = issuer.token_with("auth0|1", json!({ "aud": ["account", AUDIENCE], "ver": 1, "scp": ["tools"] }));
        let agent = verifier(&trusting(name)).verify(&token, &world.host()).await;
        assert_eq!(agent.map(|agent| agent.principal.iss.clone()), Ok(name.to_owned()));
    }
}

#[tokio::test]
async fn a_provider_behind_a_firewall_that_wants_a_user_agent_gives_its_keys() {
    let (issuer, host) = (Issuer::new(), Host::system());
    let jwks = issuer.jwks();
    let keys =
        async move |headers: HeaderMap| headers.get("user-agent").map(|_| Json(jwks)).ok_or(StatusCode::FORBIDDEN);
    let url = serve(Router::new().route("/", routing::get(keys)), None, &host).await;
    let verifier = verifier(&format!("{}\njwks: {{url: \"{url}\"}}", trusting(ISSUER)));
    assert_eq!(verifier.verify(&issuer.token("alice"), &host).await.err(), None);
}

#[tokio::test(start_paused = true)]
async fn a_provider_that_is_down_slow_or_endless_makes_tokens_unverifiable_and_is_named() {
    fn endless() -> Body {
        Body::from_stream(stream::repeat(Bytes::from(vec![b' '; 1 << 16])).map(Ok::<_, Infallible>))
    }
    let token = Issuer::new().token("alice");
    for (provider, cause) in [
        (Answering(404, Body::empty), "publishes no metadata"),
        (Answering(200, || "<html>".into()), "publishes no metadata"),
        (Answering(302, Body::empty), "302"),
        (Answering(429, Body::empty), "429"),
        (Answering(503, Body::empty), "503"),
        (Answering(200, endless), "over the limit"),
        (Answering(200, || Body::from_stream(stream::pending::<Result<Bytes, Infallible>>())), "did not arrive"),
    ] {
        let (host, verifier) = (Host { client: Client::new(provider), ..Host::system() }, verifier(&trusting(ISSUER)));
        assert_eq!(verifier.verify(&token, &host).await.err(), Some(TokenError::KeysUnavailable));
        let failures = verifier.check_online(&host).await;
        assert!(failures[0].contains(cause), "{failures:?}");
    }
}

/// Gives this status and body to every request.
struct Answering(u16, fn() -> Body);

#[async_trait]
impl Transport for Answering {
    async fn send(&self, _: Request<Bytes>) -> Result<Response<Body>, SendError> {
        Ok(Response::builder().status(self.0).body(self.1()).expect("a response"))
    }
}

fn trusting(issuer: &str) -> String {
    format!("issuer: {issuer}\naudiences: [{AUDIENCE}]")
}
