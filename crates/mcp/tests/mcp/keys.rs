//! Fetching an issuer's keys, and following their rotation. Time is paused, and moves only when a test says.

use std::time::Duration;

use bursar_host::Host;
use bursar_identity::{TokenError, Verifier};
use bursar_testkit::issuer::{AUDIENCE, ISSUER, Issuer};
use futures_util::future::join_all;
use serde_json::json;

use crate::fixture::{World, verifier};

#[tokio::test(start_paused = true)]
async fn a_crowd_of_first_callers_causes_one_fetch() {
    let (issuer, world, verifier, host) = published();
    let tokens: Vec<_> = (0..50).map(|agent| issuer.token(&agent.to_string())).collect();
    let verdicts = join_all(tokens.iter().map(|token| verifier.verify(token, &host))).await;
    assert!(verdicts.iter().all(Result::is_ok));
    assert_eq!(world.fetched(), [KEYS]);
}

#[tokio::test(start_paused = true)]
async fn a_new_key_is_fetched_on_sight_and_the_one_it_replaced_stops_working() {
    let (old, world, verifier, host) = published();
    let (new, remembered) = (Issuer::new(), old.token("alice"));
    verifier.verify(&remembered, &host).await.unwrap();
    world.publish(KEYS, new.jwks());
    wait(5).await;
    assert_eq!(verifier.verify(&new.token("alice"), &host).await.err(), None);
    assert_eq!(verifier.verify(&remembered, &host).await.err(), Some(TokenError::UnknownKey));
}

#[tokio::test(start_paused = true)]
async fn keys_outlive_a_reload_during_an_outage_but_no_other_role_is_given_them() {
    let (issuer, world, before, host) = published();
    let token = issuer.token("alice");
    before.verify(&token, &host).await.unwrap();
    world.withdraw(KEYS);
    drop(before);
    assert_eq!(published().2.verify(&token, &host).await.err(), None);
    assert_eq!(published().2.verify(&token, &host.sibling()).await.err(), Some(TokenError::KeysUnavailable));
}

#[tokio::test(start_paused = true)]
async fn unknown_keys_cause_at_most_one_fetch_in_five_seconds() {
    let (_issuer, world, verifier, host) = published();
    let stranger = Issuer::new().token("alice");
    for _ in 0..20 {
        assert_eq!(verifier.verify(&stranger, &host).await.err(), Some(TokenError::UnknownKey));
        wait(1).await;
    }
    assert_eq!(world.fetched().len(), 4);
}

#[tokio::test(start_paused = true)]
async fn a_withdrawn_key_is_noticed_though_only_its_own_tokens_arrive() {
    let (issuer, world, verifier, host) = published();
    let token = issuer.token("alice");
    verifier.verify(&token, &host).await.unwrap();
    world.publish(KEYS, Issuer::new().jwks());
    wait(301).await;
    verifier.verify(&token, &host).await.unwrap();
    wait(1).await;
    assert_eq!(verifier.verify(&token, &host).await.err(), Some(TokenError::UnknownKey));
}

#[tokio::test(start_paused = true)]
async fn keys_outlast_an_outage_for_an_hour_and_service_then_resumes_by_itself() {
    let (issuer, world, verifier, host) = published();
    let token = issuer.token("alice");
    verifier.verify(&token, &host).await.unwrap();
    world.withdraw(KEYS);
    wait(3599).await;
    assert_eq!(verifier.verify(&token, &host).await.err(), None);
    wait(2).await;
    assert_eq!(verifier.verify(&token, &host).await.err(), Some(TokenError::KeysUnavailable));
    world.publish(KEYS, issuer.jwks());
    wait(5).await;
    assert_eq!(verifier.verify(&token, &host).await.err(), None);
}

#[tokio::test(start_paused = true)]
async fn keys_are_discovered_at_each_of_the_standard_places() {
    for place in [
        "https://id.example/realms/agents/.well-known/openid-configuration",
        "https://id.example/.well-known/openid-configuration/realms/agents",
        "https://id.example/.well-known/oauth-authorization-server/realms/agents",
    ] {
        let (issuer, world, _, host) = published();
        world.publish(place, json!({ "issuer": ISSUER, "jwks_uri": KEYS }));
        assert_eq!(discovering().verify(&issuer.token("alice"), &host).await.err(), None, "{place}");
    }
}

#[tokio::test(start_paused = true)]
async fn metadata_for_another_issuer_or_with_keys_in_the_clear_is_not_followed() {
    let place = format!("{ISSUER}/.well-known/openid-configuration");
    for (metadata, complaint) in [
        (json!({ "issuer": "https://other.example", "jwks_uri": KEYS }), "is for \"https://other.example\""),
        (json!({ "issuer": ISSUER, "jwks_uri": "http://id.example/keys" }), "not served over https"),
    ] {
        let (issuer, world, _, host) = published();
        world.publish(&place, metadata);
        assert_eq!(discovering().verify(&issuer.token("alice"), &host).await.err(), Some(TokenError::KeysUnavailable));
        assert_eq!(world.fetched(), [place.as_str()]);
        assert!(discovering().check_online(&host).await[0].contains(complaint));
    }
}

const KEYS: &str = "https://id.example/keys";

fn published() -> (Issuer, World, Verifier, Host) {
    let (issuer, world) = (Issuer::new(), World::default());
    world.publish(KEYS, issuer.jwks());
    let (verifier, host) = (verifier(&format!("{}\njwks: {{url: {KEYS}}}", trusting())), world.host());
    (issuer, world, verifier, host)
}

fn discovering() -> Verifier {
    verifier(&trusting())
}

fn trusting() -> String {
    format!("issuer: {ISSUER}\naudiences: [{AUDIENCE}]")
}

async fn wait(seconds: u64) {
    tokio::time::sleep(Duration::from_secs(seconds)).await;
}
