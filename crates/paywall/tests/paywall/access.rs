//! `policies`, and the credentials that the paywall shows its peers.

use bursar_testkit::issuer::{AUDIENCE, ISSUER, Issuer};
use bursar_testkit::oauth::{CLIENT, CLIENT_SECRET, MockIssuer};
use serde_json::json;

use crate::reply::{McpRequest, ask, identified};
use crate::world::{PRICE, SECRET, World, report};

fn with_token(ask: &McpRequest, token: String) -> McpRequest {
    ask.header("authorization", format!("Bearer {token}"))
}

#[tokio::test]
async fn entry_comes_before_pricing_and_a_result_belongs_to_the_principal_that_bought_it() {
    let (mut world, issuer) = (World::new().await, Issuer::new());
    world.config["policies"] = json!({
        "mcpAuthentication": { "mode": "strict", "issuer": ISSUER, "audiences": [AUDIENCE], "jwks": { "file": issuer.jwks_path() } },
        "mcpAuthorization": { "rules": [{ "deny": "jwt.sub == 'eve' && mcp.tool.name == 'report'" }] },
    });
    let paywall = world.start().await;
    let [alice, bob, eve] = ["alice", "bob", "eve"].map(|name| with_token(&report(), issuer.token(name)));
    let payment = identified(world.payment(&paywall, &alice).await, "a");

    assert_eq!(paywall.send(&report().paying(&payment)).await.status, 401);
    assert_eq!(paywall.send(&eve.paying(&payment)).await.status, 403);
    let list = paywall.send(&with_token(&ask("tools/list", json!({})), issuer.token("eve"))).await;
    assert!(!list.text.contains("report") && list.text.contains("stream"));

    assert_eq!(paywall.send(&alice.paying(&payment)).await.bought(), SECRET);
    assert_eq!(paywall.send(&bob.paying(&payment)).await.refusal(), (409, "REPLAY"));
    assert_eq!(paywall.send(&alice.paying(&payment)).await.bought(), SECRET);
    assert_eq!(world.sales().await[0].caller, Some(format!("{ISSUER}#alice")));
    assert_eq!(world.runs_and_takings(), (1, PRICE));
}

#[tokio::test]
async fn the_upstream_and_the_facilitator_each_see_their_own_key_and_never_the_buyers_token() {
    let mut world = World::new().await;
    world.config["upstream"]["backendAuth"] = json!({ "key": "for-the-upstream" });
    world.config["facilitator"]["backendAuth"] = json!({ "key": "for-the-facilitator" });
    let paywall = world.start().await;

    world.buy(&paywall, &with_token(&report(), "the-buyers".into())).await.bought();
    paywall.send(&ask("tools/list", json!({}))).await;

    let shown: Vec<_> = world.mcp.received().iter().map(|seen| seen.headers["authorization"].clone()).collect();
    assert_eq!(shown, ["Bearer for-the-upstream"; 2]);
    assert_eq!(world.facilitator.verifications()[0].0["authorization"], "Bearer for-the-facilitator");
}

#[tokio::test]
async fn an_upstream_that_demands_oauth_is_sold_with_client_credentials_and_a_failed_token_costs_nothing() {
    let (mut world, issuer) = (World::new().await, MockIssuer::start().await);
    let upstream = issuer.protect().await;
    let client = json!({ "issuer": issuer.url, "clientId": CLIENT, "clientSecret": CLIENT_SECRET });
    world.config["upstream"] = json!({ "url": upstream.url, "backendAuth": { "clientCredentials": client } });
    let paywall = world.start().await;
    let paid = report().paying(&world.payment(&paywall, &report()).await);

    issuer.change(|books| books.is_down = true);
    assert_eq!(paywall.send(&paid).await.refusal(), (503, "UNAVAILABLE"));
    assert!(paywall.send(&ask("tools/list", json!({}))).await.text.contains("no token for the upstream"));
    issuer.change(|books| books.is_down = false);
    world.skip(3);
    paywall.send(&paid).await.bought();
    issuer.change(|books| books.access_tokens.clear());
    world.buy(&paywall, &report()).await.bought();

    assert_eq!((upstream.mcp.runs(), world.runs_and_takings().1), (2, 2 * PRICE));
}
