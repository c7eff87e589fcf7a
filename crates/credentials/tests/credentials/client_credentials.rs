//! Tokens for a client's own secret, and what a 401 does to any token.

use bursar_mcp::{HeaderFilter, Upstream};
use bursar_testkit::oauth::{CLIENT, CLIENT_SECRET};
use futures_util::future::join_all;
use serde_json::json;

use crate::world::{Gateway, World, assert_says, resolve};

async fn world() -> World {
    let mut world = World::new().await;
    let client = json!({ "issuer": world.issuer.url, "clientId": CLIENT, "clientSecret": CLIENT_SECRET });
    world.auth = json!({ "clientCredentials": client });
    world
}

#[tokio::test]
async fn one_token_serves_every_call_until_it_runs_out() {
    let mut world = world().await;
    world.auth["clientCredentials"]["scopes"] = json!(["tools", "more"]);
    world.auth["clientCredentials"]["parameters"] = json!({ "audience": "a&b=c" });
    let gateway = world.gateway();
    for round in 1..=2 {
        assert_eq!(join_all((0..20).map(|_| gateway.ping())).await, vec![Ok(200); 20]);
        assert_eq!(world.issuer.grants(), vec!["client_credentials"; round]);
        world.skip(3600);
    }
    let form = world.issuer.look(|books| books.requests[0].clone());
    assert_eq!([&form["scope"], &form["resource"], &form["audience"]], ["tools more", &world.url, "a&b=c"]);
    assert!(form.contains_key("basic") && !form.contains_key("client_secret"));
}

#[tokio::test]
async fn the_secret_goes_in_the_body_if_the_issuer_or_the_configuration_says_so() {
    let mut world = world().await;
    world.issuer.change(|it| it.metadata["token_endpoint_auth_methods_supported"] = json!(["client_secret_post"]));
    assert_eq!(world.gateway().ping().await, Ok(200));

    world.issuer.change(|books| books.metadata_path = "/nowhere".into());
    assert_says(world.gateway().ping().await.unwrap_err(), "publishes no metadata");
    let token_url = world.issuer.look(|books| books.metadata["token_endpoint"].clone());
    world.auth["clientCredentials"] =
        json!({ "tokenUrl": token_url, "clientId": CLIENT, "clientSecret": CLIENT_SECRET, "clientAuth": "post" });
    assert_eq!(world.gateway().ping().await, Ok(200));

    let in_body: Vec<_> =
        world.issuer.look(|it| it.requests.iter().map(|form| form["client_secret"].clone()).collect());
    assert_eq!(in_body, [CLIENT_SECRET; 2]);
}

#[tokio::test]
async fn upstreams_that_share_a_client_each_get_a_token_of_their_own() {
    let world = world().await;
    let (shared, host) = (resolve(&world.auth).unwrap(), world.gateway().host);
    for url in [world.url.clone(), world.issuer.protect().await.url + "?key=secret"] {
        let upstream = Upstream::new(url.parse().unwrap(), shared.clone(), None, HeaderFilter::Mcp);
        assert_eq!(Gateway { upstream, host: host.clone() }.ping().await, Ok(200));
    }
}

#[tokio::test]
async fn without_a_token_nothing_is_sent_and_the_issuer_is_left_alone_for_a_moment() {
    let mut world = world().await;
    world.auth["clientCredentials"]["clientSecret"] = json!("not-the-secret");
    let mut gateway = world.gateway();
    let now = gateway.host.clock.now();
    gateway.host.clock = bursar_host::Clock::new(move || now);
    for _ in 0..5 {
        let why = gateway.ping().await.unwrap_err();
        assert!(why.starts_with("not sent") && why.contains("invalid_client") && !why.contains("not-the"), "{why}");
    }
    assert_eq!(world.issuer.grants().len(), 1);
}

#[tokio::test]
async fn a_good_token_outlives_an_outage_of_its_issuer() {
    let world = world().await;
    let gateway = world.gateway();
    gateway.ping().await.unwrap();
    world.issuer.change(|books| books.is_down = true);
    world.skip(3541);
    assert_eq!(gateway.ping().await, Ok(200));
    world.issuer.wait_for_requests(2).await;
    assert_eq!(gateway.ping().await, Ok(200));
    world.skip(60);
    assert_says(gateway.ping().await.unwrap_err(), "503");
}

#[tokio::test]
async fn a_request_is_repeated_with_a_new_token_unless_it_holds_a_payment() {
    let world = world().await;
    let gateway = world.gateway();
    let mut in_header = gateway.upstream.ping();
    in_header.headers_mut().insert("payment-signature", "e30=".parse().unwrap());
    let paid =
        json!({ "jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": { "_meta": { "x402/payment": {} } } });
    let in_meta = gateway.upstream.own_request(paid.to_string().into());
    for (request, status) in [(gateway.upstream.ping(), 200), (in_header, 401), (in_meta, 401)] {
        assert_eq!(gateway.ping().await, Ok(200));
        world.issuer.change(|books| books.access_tokens.clear());
        world.skip(11);
        assert_eq!(gateway.send(request).await, Ok(status));
    }
}

#[tokio::test]
async fn an_upstream_that_refuses_every_token_cannot_make_us_flood_the_issuer() {
    let mut world = world().await;
    world.auth["clientCredentials"]["resource"] = json!("https://another.example");
    let mut gateway = world.gateway();
    let now = gateway.host.clock.now();
    gateway.host.clock = bursar_host::Clock::new(move || now);
    for _ in 0..10 {
        assert_eq!(gateway.ping().await, Ok(401));
    }
    assert_eq!(world.issuer.grants().len(), 2);
    assert_says(gateway.upstream.check_online(&gateway.host).await.unwrap_err(), "does not accept the credential");
}
