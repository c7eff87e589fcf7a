//! From the vendor's 401 to a token.

use bursar_credentials::oauth::check_secure_url;
use bursar_credentials::{metadata_document, signed_in};
use bursar_testkit::oauth::{Fields, MockIssuer, query_of};
use serde_json::{Value, json};

use crate::world::{World, assert_says, visit};

const DOCUMENT: &str = "https://buyer.example/bursar.json";

#[tokio::test]
async fn a_running_gateway_is_refused_until_someone_signs_in_and_then_reaches_the_vendor() {
    let world = World::new().await;
    let gateway = world.gateway();
    assert_says(gateway.ping().await.unwrap_err(), "run `bursar login acme`");
    assert!(gateway.upstream.lacks_token(&gateway.host));

    let signed_in = world.sign_in(|_| {}).await.unwrap();

    assert_eq!((&signed_in.issuer, signed_in.can_refresh), (&world.issuer.url, true));
    assert_eq!((gateway.ping().await, gateway.upstream.lacks_token(&gateway.host)), (Ok(200), false));
    assert_eq!(world.issuer.grants(), ["authorization_code"]);
}

#[tokio::test]
async fn the_request_names_the_vendor_and_the_scopes_of_the_configuration_or_the_challenge_or_the_metadata() {
    let mut world = World::new().await;
    let asked = async |world: &World| query_of(world.begin().await.unwrap().0.url());
    let first = asked(&world).await;
    assert_eq!(
        [&first["resource"], &first["scope"], &first["prompt"]],
        [&world.url, "tools offline_access", "consent"]
    );

    world.vendor.change(|notice| notice.challenge = notice.challenge.replace(r#"scope="tools", "#, ""));
    world.issuer.change(|books| books.metadata["scopes_supported"] = Value::Null);
    let second = asked(&world).await;
    assert_eq!((&*second["scope"], second.get("prompt")), ("all", None));
    assert!(first["state"] != second["state"] && first["code_challenge"] != second["code_challenge"]);

    (world.auth["login"]["scopes"], world.auth["login"]["resource"]) = (json!(["a", "b"]), json!(""));
    let third = asked(&world).await;
    assert_eq!((&*third["scope"], third.get("resource")), ("a b", None));
}

#[tokio::test]
async fn metadata_is_found_in_every_place_that_mcp_allows() {
    let mut world = World::new().await;
    world.unregistered(None);
    for (vendors, issuers) in [
        ("/.well-known/oauth-protected-resource/mcp", "/.well-known/openid-configuration/tenant"),
        ("/.well-known/oauth-protected-resource", "/tenant/.well-known/openid-configuration"),
    ] {
        world.vendor.change(|notice| (notice.challenge, notice.metadata_path) = ("Bearer".into(), vendors.into()));
        world.issuer.change(|books| books.metadata_path = issuers.into());
        world.sign_in(|_| {}).await.unwrap();
        assert_eq!(world.gateway().ping().await, Ok(200));
    }
    world.vendor.change(|notice| notice.metadata_path = "/nowhere".into());
    assert_says(world.obstacle().await, "does not say where to sign in");
    world.auth["login"]["issuer"] = json!(world.issuer.url);
    world.sign_in(|_| {}).await.unwrap();
    assert_eq!(world.gateway().ping().await, Ok(200));
}

#[tokio::test]
async fn a_wrong_or_missing_iss_ends_the_sign_in_before_the_code_goes_anywhere() {
    let world = World::new().await;
    let set = |name: &'static str, value: String| move |answer: &mut Fields| drop(answer.insert(name.into(), value));
    for wrong in ["https://other.example".into(), format!("{}/", world.issuer.url), world.issuer.url.to_uppercase()] {
        assert_says(world.sign_in(set("iss", wrong)).await.unwrap_err(), "`iss` is");
    }
    assert_says(world.sign_in(|answer| drop(answer.remove("iss"))).await.unwrap_err(), "no `iss`");
    let foreign_error =
        |answer: &mut Fields| answer.extend([("iss".into(), "x".into()), ("error".into(), "call_us".into())]);
    assert!(!world.sign_in(foreign_error).await.unwrap_err().to_string().contains("call_us"));
    assert_says(world.sign_in(set("error", "access_denied".into())).await.unwrap_err(), "access_denied");

    world.issuer.change(|books| books.metadata["authorization_response_iss_parameter_supported"] = Value::Null);
    assert_says(world.sign_in(set("iss", "https://other.example".into())).await.unwrap_err(), "`iss` is");
    assert_eq!((world.issuer.grants(), signed_in(&world.store).await.unwrap()), (vec![], vec![]));
    world.sign_in(|answer| drop(answer.remove("iss"))).await.unwrap();
}

#[tokio::test]
async fn a_visit_with_another_state_is_turned_away_and_the_sign_in_goes_on() {
    let world = World::new().await;
    let ((sign_in, host), vault) = (world.begin().await.unwrap(), world.vault());
    let forged = world.issuer.approve(sign_in.url(), |answer| drop(answer.insert("state".into(), "guess".into())));
    let (bare, honest) = (sign_in.redirect_uri().to_owned(), world.issuer.approve(sign_in.url(), |_| {}));
    let browsing = async { [visit(&forged).await, visit(&bare).await, visit(&honest).await] };

    let (outcome, statuses) = tokio::join!(sign_in.finish(&vault, &host), browsing);

    assert_eq!((outcome.is_ok(), statuses, world.issuer.grants().len()), (true, [400, 400, 200], 1));
}

#[tokio::test]
async fn a_metadata_document_or_a_client_that_registers_itself_needs_no_secret() {
    let mut world = World::new().await;
    for (configured, known_as) in [(Some(DOCUMENT), DOCUMENT), (None, "registered-itself")] {
        world.unregistered(configured);
        world.sign_in(|_| {}).await.unwrap();
        world.skip(3600);
        assert_eq!(world.gateway().ping().await, Ok(200));
        let refresh = world.issuer.look(|books| books.requests.last().cloned().unwrap());
        assert_eq!((&*refresh["grant_type"], &*refresh["client_id"]), ("refresh_token", known_as));
        assert!(!refresh.contains_key("basic") && !refresh.contains_key("client_secret"));
    }
}

#[tokio::test]
async fn the_metadata_document_names_its_own_url_and_the_redirect() {
    let mut world = World::new().await;
    let document = |world: &World| metadata_document(&world.gateway().upstream.sign_in_target("acme").unwrap());
    assert_says(document(&world).unwrap_err(), "https URL");
    world.auth = json!({ "login": { "clientId": DOCUMENT } });
    let document = document(&world).unwrap();
    assert_eq!((&document["client_id"], &document["client_name"]), (&json!(DOCUMENT), &json!("Bursar")));
    assert_eq!(document["redirect_uris"], json!(["http://127.0.0.1:4060/callback"]));
}

#[tokio::test]
async fn an_issuer_that_falls_short_is_not_used() {
    for (client, member, value, why) in [
        (None, "issuer", json!("https://honest.example"), "for another issuer"),
        (None, "code_challenge_methods_supported", json!(["plain"]), "PKCE"),
        (None, "code_challenge_methods_supported", Value::Null, "PKCE"),
        (None, "authorization_endpoint", Value::Null, "no page to sign in at"),
        (None, "registration_endpoint", Value::Null, "needs a `login.clientId`"),
        (Some(DOCUMENT), "client_id_metadata_document_supported", json!(false), "does not read"),
    ] {
        let mut world = World::new().await;
        world.unregistered(client);
        world.issuer.change(|books| books.metadata[member] = value);
        assert_says(world.obstacle().await, why);
    }
}

#[tokio::test]
async fn a_registered_client_is_never_offered_to_the_issuer_that_a_vendor_moves_to() {
    let (world, other) = (World::signed_in().await, MockIssuer::start().await);
    world.vendor.change(|notice| notice.metadata["authorization_servers"] = json!([other.url]));
    assert_says(world.obstacle().await, "nothing was sent there");
    world.skip(3600);
    assert_eq!(world.gateway().ping().await, Ok(200));
    assert_eq!((world.issuer.grants().len(), other.grants().len()), (2, 0));
}

#[tokio::test]
async fn a_vendor_cannot_ask_for_another_vendors_token() {
    let world = World::new().await;
    let site = world.url.trim_end_matches("/mcp");
    for resource in [world.issuer.protect().await.url, format!("{site}/m"), format!("{site}/mcp/more"), "acme".into()] {
        world.vendor.change(|notice| notice.metadata["resource"] = json!(resource));
        assert_says(world.obstacle().await, "which is not its URL");
    }
    world.vendor.change(|notice| notice.metadata["resource"] = json!(site));
    assert_eq!(query_of(world.begin().await.unwrap().0.url())["resource"], site);
}

#[test]
fn a_discovered_url_must_be_https_and_a_remote_server_cannot_name_this_machine() {
    for (url, named_by, is_allowed) in [
        ("https://id.example", "https://vendor.example", true),
        ("http://id.example", "https://vendor.example", false),
        ("https://localhost", "https://vendor.example", false),
        ("http://127.0.0.1:1", "http://127.0.0.1:2", true),
        ("http://id.example", "http://127.0.0.1:2", false),
    ] {
        assert_eq!(check_secure_url(&url.parse().unwrap(), &named_by.parse().unwrap()).is_ok(), is_allowed, "{url}");
    }
}
