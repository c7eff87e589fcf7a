//! The modes of `mcpAuthentication`, and how a client learns where to get a token.

use bursar_testkit::issuer::{AUDIENCE, ISSUER, Issuer};
use http::Method;
use serde_json::{Value, json};

use crate::fixture::closed_port;
use crate::proxy::{Proxy, bearer, call, header, json_of, outcome};

const WELL_KNOWN: &str = "/.well-known/oauth-protected-resource";

#[tokio::test]
async fn the_mode_decides_what_a_missing_or_bad_token_leads_to_but_never_lets_one_spend() {
    let issuer = Issuer::new();
    let (good, bad) = (bearer(issuer.token("alice")), bearer(issuer.token_with("alice", json!({ "exp": 1 }))));
    for (mode, without, with_bad) in [("strict", 401, 401), ("optional", 200, 401), ("permissive", 200, 200)] {
        let proxy = open(&issuer, json!({ "mode": mode })).await;
        for (headers, relayed, spent) in [
            (vec![("authorization", good.as_str())], 200, 200),
            (vec![], without, 401),
            (vec![("authorization", bad.as_str())], with_bad, 401),
        ] {
            let runs = proxy.mock.runs();
            assert_eq!(proxy.post(call("echo"), &headers).await.status(), relayed, "{mode}");
            assert_eq!(proxy.mock.runs() - runs, usize::from(relayed == 200));
            assert_eq!(proxy.send(Method::POST, "/spend", call("echo"), &headers).await.status(), spent, "{mode}");
        }
    }
    let trusting_nobody = Proxy::open("{}").await;
    let spent = trusting_nobody.send(Method::POST, "/spend", call("echo"), &[("authorization", &good)]).await;
    assert_eq!(outcome(&spent), (403, "ACCESS_DENIED"));
}

#[tokio::test]
async fn every_http_method_needs_a_token_in_the_header() {
    let issuer = Issuer::new();
    let proxy = open(&issuer, json!({})).await;
    let path = format!("/mcp?access_token={}", issuer.token("alice"));
    for method in [Method::GET, Method::DELETE, Method::POST] {
        assert_eq!(outcome(&proxy.send(method, &path, "not even JSON", &[]).await), (401, "UNAUTHENTICATED"));
    }
    assert!(proxy.mock.received().is_empty());
}

#[tokio::test]
async fn a_challenge_points_to_metadata_that_names_every_issuer() {
    let (issuer, partner) = (Issuer::new(), Issuer::named("https://partner.example"));
    let more = json!({
        "additionalIssuers": [serde_json::from_str::<Value>(&partner.yaml()).unwrap()],
        "resourceMetadata": { "resource": AUDIENCE, "scopesSupported": ["tools", "pay"] },
    });
    let proxy = open(&issuer, more).await;
    let pointer = format!(r#"resource_metadata="https://tools.example{WELL_KNOWN}/mcp", scope="tools pay""#);
    let missing = proxy.post(call("echo"), &[("host", "other.example")]).await;
    assert_eq!(header(&missing, "www-authenticate"), format!("Bearer {pointer}"));

    let elsewhere = bearer(issuer.token_with("alice", json!({ "aud": "other" })));
    assert_eq!(
        header(&proxy.post(call("echo"), &[("authorization", &elsewhere)]).await, "www-authenticate"),
        format!(r#"Bearer error="invalid_token", error_description="the token is for another audience", {pointer}"#)
    );

    for path in ["", "/mcp", "/mcp/acme"] {
        let metadata = json_of(&proxy.send(Method::GET, &format!("{WELL_KNOWN}{path}"), "", &[]).await);
        let expected = json!({
            "resource": AUDIENCE,
            "authorization_servers": [ISSUER, partner.name()],
            "bearer_methods_supported": ["header"],
            "scopes_supported": ["tools", "pay"],
        });
        assert_eq!(metadata, expected, "{path}");
    }
    assert_eq!(proxy.post(call("echo"), &[("authorization", &bearer(partner.token("bob")))]).await.status(), 200);
}

#[tokio::test]
async fn an_endpoint_that_is_an_audience_is_its_own_resource() {
    let own = format!("{AUDIENCE}/acme");
    let proxy = open(&Issuer::new(), json!({ "audiences": ["api://bursar", AUDIENCE, own] })).await;
    for (path, resource) in [("/mcp", AUDIENCE), ("/mcp/acme", &own)] {
        let challenge = proxy.send(Method::POST, path, "", &[]).await;
        assert!(header(&challenge, "www-authenticate").ends_with(&format!("{WELL_KNOWN}{path}\"")));
        assert_eq!(
            json_of(&proxy.send(Method::GET, &format!("{WELL_KNOWN}{path}"), "", &[]).await)["resource"],
            resource
        );
    }
    assert_eq!(Proxy::open("{}").await.send(Method::GET, WELL_KNOWN, "", &[]).await.status(), 404);
}

#[tokio::test]
async fn an_issuer_that_is_down_is_not_blamed_on_the_token() {
    let (issuer, (_port, closed)) = (Issuer::new(), closed_port());
    let proxy = open(&issuer, json!({ "jwks": { "url": closed } })).await;
    let refusal = proxy.post(call("echo"), &[("authorization", &bearer(issuer.token("alice")))]).await;
    assert_eq!((outcome(&refusal), header(&refusal, "retry-after")), ((503, "UNAVAILABLE"), "5"));
}

async fn open(issuer: &Issuer, changes: Value) -> Proxy {
    let mut block: serde_json::Map<_, _> = serde_json::from_str(&issuer.yaml()).expect("flow YAML that is JSON");
    block.extend(changes.as_object().expect("an object").clone());
    Proxy::open(&json!({ "policies": { "mcpAuthentication": block } }).to_string()).await
}
