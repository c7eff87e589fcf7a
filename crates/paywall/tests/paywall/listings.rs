//! What a bazaar makes of a listing, and what its validator gets from the listed address.

use axum::body::Body;
use bursar_host::TroubleKind::ListingRejected;
use bursar_testkit::facilitator::Listing;
use serde_json::json;
use tower::ServiceExt;

use crate::reply::{HTTP, MCP, Reply, ask};
use crate::world::{Instance, PRICE, SECRET, World, eventually, report};

async fn advertising(world: &mut World) -> Instance {
    world.config["bazaar"] = json!({});
    let paywall = world.start().await;
    eventually(async || (paywall.get("/readyz").await == 200).then_some(())).await;
    paywall
}

async fn plain(paywall: &Instance, method: &str, path: &str, accept: &str, body: &str) -> Reply {
    let request = http::Request::builder().method(method).uri(path).header("accept", accept);
    Reply::read(paywall.paywall.router().oneshot(request.body(Body::from(body.to_owned())).unwrap()).await.unwrap())
        .await
}

#[tokio::test]
async fn a_rejected_listing_is_reported_to_the_seller_alone_until_it_is_accepted_or_withdrawn() {
    let mut world = World::new().await;
    let paywall = advertising(&mut world).await;
    let sell = async |world: &World, listing| {
        world.facilitator.treats_listings(listing);
        let reply = world.buy(&paywall, &report()).await;
        assert!(reply.bought() == SECRET && !format!("{reply:?}").contains("schema"), "{reply:?}");
        paywall.trouble(ListingRejected)
    };

    let message = sell(&world, Listing::Reject("info failed\nschema validation")).await.unwrap();
    assert!(message.contains("report: info failed schema validation"), "{message}");
    assert_eq!(sell(&world, Listing::Ignore).await, Some(message));
    assert_eq!(sell(&world, Listing::Accept).await, None);
    assert!(sell(&world, Listing::RefusePayment).await.unwrap().contains("invalid_bazaar_extension"));
    assert_eq!((world.runs_and_takings(), paywall.get("/readyz").await), ((4, 4 * PRICE), 200));

    world.config["prices"]["report"] = json!({ "amount": "$0.02", "listed": false });
    paywall.paywall.reload(world.settings().unwrap());
    assert_eq!(paywall.trouble(ListingRejected), None);
}

#[tokio::test]
async fn the_listed_address_answers_a_validator_with_terms_that_can_be_paid() {
    let mut world = World::new().await;
    world.config["publicUrl"] = json!("https://acme.example");
    assert_eq!(world.start().await.get(MCP).await, 200);
    let paywall = advertising(&mut world).await;

    for path in [MCP, HTTP] {
        world.buy(&paywall, &report().at(path)).await.bought();
        let listed = world.facilitator.settlements().pop().unwrap()["paymentPayload"].take();
        assert_eq!(listed["resource"]["url"], format!("https://acme.example{path}"));
        for (method, body) in [("GET", ""), ("POST", ""), ("POST", "{}"), ("POST", r#"{"topic": "x"}"#)] {
            let reply = plain(&paywall, method, path, "application/json", body).await;
            let terms = reply.decoded("payment-required").unwrap();
            assert_eq!((reply.status, &terms), (402, &reply.messages[0]));
            assert_eq!((&terms["resource"], &terms["accepts"][0]), (&listed["resource"], &listed["accepted"]));
            assert_eq!(terms["extensions"]["bazaar"], listed["extensions"]["bazaar"]);
        }
    }
    let terms = plain(&paywall, "GET", MCP, "*/*", "").await.decoded("payment-required").unwrap();
    paywall.send(&report().paying(&world.answer(&terms))).await.bought();
    assert_eq!(world.runs_and_takings(), (3, 3 * PRICE));

    let stream = http::Request::get(MCP).header("accept", "text/event-stream").body(Body::empty()).unwrap();
    assert_eq!(paywall.paywall.router().oneshot(stream).await.unwrap().status(), 200);
    assert_eq!(plain(&paywall, "POST", MCP, "*/*", "{").await.status, 400);
    for message in [ask("tools/list", json!({})), report()] {
        assert_eq!(plain(&paywall, "POST", MCP, "*/*", &message.body.to_string()).await.status, 200);
    }
}

#[tokio::test]
async fn a_validator_is_quoted_the_example_and_the_check_says_when_one_is_needed() {
    let mut world = World::new().await;
    world.config["prices"] = json!({ "report": { "units": "arguments.pages * 1000" } });
    let paywall = advertising(&mut world).await;
    assert!(world.settings().unwrap().check_online(&paywall.host).await.to_string().contains("`example`"));

    world.config["prices"]["report"]["example"] = json!(r#"{"pages": 3}"#);
    paywall.paywall.reload(world.settings().unwrap());

    assert!(world.settings().unwrap().check_online(&paywall.host).await.is_empty());
    assert_eq!(plain(&paywall, "GET", MCP, "*/*", "").await.messages[0]["accepts"][0]["amount"], "3000");
}
