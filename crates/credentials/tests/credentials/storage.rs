//! What is stored, and whom it is offered to.

use bursar_credentials::{SCHEMA, Vault, forget, signed_in};
use bursar_store::{Schema, params};
use bursar_testkit::database::Database;
use bursar_testkit::oauth::MockIssuer;
use serde_json::json;

use crate::world::{World, assert_says};

#[tokio::test]
async fn no_token_is_stored_in_the_clear_and_only_the_key_opens_one() {
    let mut world = World::signed_in().await;
    let row = world.store.read(|tx| tx.query_one("SELECT * FROM credentials_sign_ins", params![])).await.unwrap();
    let stored = format!("{row:?} {}", String::from_utf8_lossy(&row.get::<Vec<u8>>("sealed").unwrap()));
    let tokens: Vec<_> =
        world.issuer.look(|it| it.access_tokens.keys().chain(it.refresh_tokens.keys()).cloned().collect());
    assert_eq!(tokens.iter().map(|token| stored.contains(token)).collect::<Vec<_>>(), [false, false]);
    assert_eq!(row.get::<String>("issuer").unwrap(), world.issuer.url);

    world.key = "a5".repeat(32);
    assert_says(world.gateway().ping().await.unwrap_err(), "does not open with `credentials.key`");
}

#[tokio::test]
async fn a_sign_in_serves_only_its_own_target_url_issuer_and_client() {
    let (mut world, other) = (World::signed_in().await, MockIssuer::start().await);
    let (auth, url) = (world.auth.clone(), world.url.clone());
    world.skip(3600);
    let refusal = async |world: &World| world.gateway().ping().await.unwrap_err();

    world.auth["login"]["issuer"] = json!(other.url);
    assert_says(refusal(&world).await, "with another issuer");
    (world.auth, world.url) = (auth, world.issuer.protect().await.url);
    assert_says(refusal(&world).await, "nobody has signed in");
    (world.url, world.name) = (url, "globex");
    assert_says(refusal(&world).await, "nobody has signed in");
    (world.name, world.auth["login"]["clientId"]) = ("acme", json!("another"));
    assert_says(refusal(&world).await, "another client's");
    assert_eq!((world.issuer.grants().len(), other.grants().len()), (1, 0));
}

#[tokio::test]
async fn a_row_that_is_given_to_another_target_or_issuer_does_not_open() {
    for (change, name) in [("target = 'globex'", "globex"), ("issuer = 'https://other.example'", "acme")] {
        let mut world = World::signed_in().await;
        world.store.write(move |tx| tx.script(&format!("UPDATE credentials_sign_ins SET {change}"))).await.unwrap();
        world.name = name;
        world.unregistered(None);
        assert_says(world.gateway().ping().await.unwrap_err(), "does not open");
    }
}

#[tokio::test]
async fn a_running_gateway_stops_using_a_sign_in_that_is_forgotten() {
    let world = World::signed_in().await;
    let gateway = world.gateway();
    assert_eq!((gateway.ping().await, signed_in(&world.store).await.unwrap()), (Ok(200), vec!["acme".into()]));
    assert_eq!([forget(&world.store, "acme").await, forget(&world.store, "acme").await], [Ok(true), Ok(false)]);
    world.skip(31);
    gateway.ping_until(Result::is_err).await;
}

#[tokio::test]
async fn a_database_of_every_version_opens_whole() {
    const FIXTURES: [&str; SCHEMA.migrations.len()] = [include_str!("fixtures/1.sql")];
    for (version, rows) in (1..).zip(FIXTURES) {
        let (mut world, database) = (World::new().await, Database::fresh().await);
        let old = database.store(&Schema { migrations: &SCHEMA.migrations[..version], ..SCHEMA }).await;
        let rows = if database.url().is_some() { rows.replace(" X'", " '\\x") } else { rows.into() };
        old.write(move |tx| tx.script(&rows)).await.unwrap();

        // The row is bound to this URL, so the request is sent to the mock in its place.
        world.url = "https://vendor.example/mcp".into();
        world.unregistered(None);
        let gateway = world.gateway_with(Vault::at(database.location(), world.key()));
        world.issuer.change(|books| drop(books.access_tokens.insert("fixture".into(), world.vendor.url.clone())));
        let mut request = gateway.upstream.ping();
        *request.uri_mut() = world.vendor.url.parse().unwrap();
        assert_eq!((gateway.send(request).await, world.last_token()), (Ok(200), "Bearer fixture".into()));
    }
}
