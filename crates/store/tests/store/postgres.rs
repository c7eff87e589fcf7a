//! What is particular to a PostgreSQL server. `scripts/interop` starts one, with TLS, and runs these too.

use bursar_store::{Location, Store, StoreError, Tx};
use bursar_testkit::database::{Database, Server};
use futures_util::{StreamExt, stream};
use tokio::{
    net::{TcpListener, TcpStream},
    sync::watch,
};
use url::Url;

use crate::{SCHEMA, fresh, ids, insert, stall};

fn url(database: &Database) -> Url {
    database.url().expect("BURSAR_TEST_POSTGRES is set").parse().expect("a URL")
}

async fn open(url: &Url) -> Result<Store, StoreError> {
    Store::open(&Location::postgres(url.as_str())?, &SCHEMA).await
}

fn text(tx: &mut Tx, sql: &str) -> Result<String, StoreError> {
    tx.query_one(sql, [])?.get(0)
}

/// A relay to the server that cuts every connection, and refuses new ones, while its switch is off.
async fn relay(server: &Url) -> (Url, watch::Sender<bool>) {
    let listener = TcpListener::bind("127.0.0.1:0").await.expect("a port");
    let mut url = server.clone();
    url.set_port(listener.local_addr().ok().map(|address| address.port())).expect("a URL with a host");
    let server = server.socket_addrs(|| Some(5432)).expect("the server's address");
    let switch = watch::Sender::new(true);
    let up = switch.subscribe();
    tokio::spawn(async move {
        while let Ok((mut near, _)) = listener.accept().await {
            let (mut up, mut far) = (up.clone(), TcpStream::connect(&*server).await.expect("the server"));
            if *up.borrow_and_update() {
                tokio::spawn(async move {
                    tokio::select! {
                        biased;
                        _ = up.changed() => {}
                        _ = tokio::io::copy_bidirectional(&mut near, &mut far) => {}
                    }
                });
            }
        }
    });
    (url, switch)
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn an_outage_fails_operations_and_service_resumes_by_itself() {
    let (database, direct) = fresh().await;
    let (url, switch) = relay(&url(&database)).await;
    let store = open(&url).await.unwrap();
    store.write(|tx| insert(tx, 1)).await.unwrap();

    switch.send_replace(false);
    assert!(matches!(store.write(|tx| insert(tx, 2)).await, Err(StoreError::Unavailable(_))));
    assert!(matches!(store.ping().await, Err(StoreError::Unavailable(_))));
    switch.send_replace(true);
    store.write(|tx| insert(tx, 3)).await.unwrap();
    assert_eq!(ids(&store).await, [1, 3]);
    assert_eq!(ids(&direct).await, [1, 3]);
}

#[tokio::test]
#[ignore = "starts a PostgreSQL server"]
async fn a_server_that_crashes_under_load_keeps_every_acknowledged_write_and_service_resumes() {
    let server = Server::start();
    let store = &Store::migrate(&Location::postgres(server.url()).unwrap(), &SCHEMA).await.unwrap();
    let write = |id| async move { (id, store.write(move |tx| insert(tx, id)).await) };
    let mut writes = stream::iter(0..1000).map(write).buffer_unordered(200);
    let mut acknowledged = Vec::new();
    while let Some((id, outcome)) = writes.next().await {
        match outcome {
            Ok(()) => acknowledged.push(id),
            Err(failure) => assert!(matches!(failure, StoreError::Unavailable(_)), "{failure}"),
        }
        if id == 300 {
            server.crash();
        }
    }
    assert!(acknowledged.contains(&300) && acknowledged.len() < 1000);
    assert!(matches!(store.ping().await, Err(StoreError::Unavailable(_))));

    server.recover();
    store.write(|tx| insert(tx, 1000)).await.unwrap();
    let stored = ids(store).await;
    assert!(acknowledged.iter().chain([&1000]).all(|id| stored.contains(id)));
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_server_that_reports_a_failing_disk_or_a_conflict_is_unavailable() {
    let (_database, store) = fresh().await;
    for condition in ["disk_full", "io_error", "deadlock_detected", "serialization_failure"] {
        let raise = format!("DO 'BEGIN RAISE {condition}; END'");
        let outcome = store.write(move |tx| insert(tx, 1).and_then(|()| tx.script(&raise))).await;
        assert!(matches!(outcome, Err(StoreError::Unavailable(_))), "{condition}: {outcome:?}");
    }
    store.write(|tx| insert(tx, 2)).await.unwrap();
    assert_eq!(ids(&store).await, [2]);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_session_that_has_become_read_only_is_replaced() {
    let (_database, store) = fresh().await;
    store.write(|tx| tx.script("SET default_transaction_read_only = on")).await.unwrap();
    assert!(matches!(store.write(|tx| insert(tx, 1)).await, Err(StoreError::Unavailable(_))));
    store.write(|tx| insert(tx, 2)).await.unwrap();
    assert_eq!(ids(&store).await, [2]);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_database_that_cannot_hold_all_text_is_refused() {
    let server = Server::start();
    let mut url: Url = server.url().parse().unwrap();
    url.set_query(None);
    let (client, socket) = tokio_postgres::connect(url.as_str(), tokio_postgres::NoTls).await.unwrap();
    tokio::spawn(socket);
    client.batch_execute("CREATE DATABASE western ENCODING 'LATIN1' LOCALE 'C' TEMPLATE template0").await.unwrap();
    url.set_path("western");
    assert!(matches!(open(&url).await, Err(StoreError::Unavailable(cause)) if cause.contains("LATIN1")));
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_connection_ended_while_idle_fails_no_caller() {
    let (_database, store) = fresh().await;
    let pid = store.write(|tx| text(tx, "SELECT CAST(pg_backend_pid() AS TEXT)")).await.unwrap();
    store.read(move |tx| tx.query(&format!("SELECT pg_terminate_backend({pid}, 10000)"), [])).await.unwrap();
    store.write(|tx| insert(tx, 1)).await.unwrap();
    assert_eq!(ids(&store).await, [1]);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_transaction_that_loses_its_connection_goes_no_further() {
    let (_database, store) = fresh().await;
    let cut_off = store.write(|tx| {
        insert(tx, 1)?;
        drop(tx.query("SELECT pg_terminate_backend(pg_backend_pid())", []));
        insert(tx, 2)
    });
    assert!(matches!(cut_off.await, Err(StoreError::Unavailable(_))));
    store.write(|tx| insert(tx, 3)).await.unwrap();
    assert_eq!(ids(&store).await, [3]);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_stalled_instance_loses_its_turn_and_its_work() {
    let (database, stalled) = fresh().await;
    let healthy = database.store(&SCHEMA).await;
    let stall = stall(&stalled, |tx| insert(tx, 1)).await;
    healthy.write(|tx| insert(tx, 2)).await.unwrap();
    drop(stall);
    stalled.write(|tx| insert(tx, 3)).await.unwrap();
    assert_eq!(ids(&healthy).await, [2, 3]);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn commits_are_synchronous_whatever_the_default() {
    let (database, _) = fresh().await;
    let store = open(&format!("{}%20-csynchronous_commit%3Doff", url(&database)).parse().unwrap()).await.unwrap();
    assert_eq!(store.write(|tx| text(tx, "SHOW synchronous_commit")).await.unwrap(), "on");
}

#[tokio::test]
#[ignore = "needs PostgreSQL with a certificate for 127.0.0.1 alone"]
async fn tls_checks_the_certificates_issuer_and_its_name() {
    let (database, store) = fresh().await;
    let cipher = "SELECT cipher FROM pg_stat_ssl WHERE pid = pg_backend_pid()";
    assert!(store.read(|tx| text(tx, cipher)).await.unwrap().starts_with("TLS"));

    let stranger = database.data_dir().join("stranger.pem");
    std::fs::write(&stranger, rcgen::generate_simple_self_signed([]).unwrap().cert.pem()).unwrap();
    let mut other_issuer = url(&database);
    other_issuer.set_query(Some(&format!("sslmode=require&sslrootcert={}", stranger.display())));
    let mut other_name = url(&database);
    other_name.set_host(Some("localhost")).unwrap();
    other_name.query_pairs_mut().append_pair("hostaddr", "127.0.0.1");

    for (url, cause) in [(other_issuer, "UnknownIssuer"), (other_name, "not valid for name")] {
        let refusal = open(&url).await.err().unwrap().to_string();
        assert!(refusal.contains(cause), "{refusal}");
    }
}
