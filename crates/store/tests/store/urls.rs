//! Reading a `postgres://` URL.

use bursar_store::{Location, Store, StoreError};

use crate::SCHEMA;

#[test]
fn a_bad_url_is_refused_with_its_cause_and_without_its_password() {
    for (url, cause) in [
        ("mysql://u:hunter2@127.0.0.1/db", "must start with postgres://"),
        ("postgres://u:hunter2@/db", "no host"),
        ("postgres://u:hunter2@127.0.0.1:port/db", "port"),
        ("postgres://u:hunter2@127.0.0.1/db?sslmod=require", "sslmod"),
        ("postgres://u:hunter2@127.0.0.1/db?sslmode=prefer", "never falls back"),
        ("postgres://u:hunter2@127.0.0.1/db?sslmode=disable&sslmode=prefer", "never falls back"),
        ("postgres://u:hunter2?@127.0.0.1/db?sslmode=prefer", "never falls back"),
        ("postgres://u:a@hunter2@127.0.0.1/db", "%40"),
        ("postgres://u:hunter2@127.0.0.1/db?sslrootcert=absent.pem", "absent.pem"),
        ("postgres://u:hunter2@127.0.0.1/db?sslrootcert=Cargo.toml", "holds no certificate"),
    ] {
        let refusal = Location::postgres(url).unwrap_err().to_string();
        assert!(refusal.contains(cause) && !refusal.contains("hunter2"), "{url}: {refusal}");
    }
}

#[test]
fn the_options_that_hosted_servers_ask_for_are_understood() {
    let options = "sslmode=disable&channel_binding=prefer&target_session_attrs=read-write&connect_timeout=5";
    let location = Location::postgres(&format!("postgresql://u%40org:a?b%2F@127.0.0.1:1,[::1]:2/db?{options}"));
    assert_eq!(location.unwrap().to_string(), r#"PostgreSQL database "db""#);
}

#[tokio::test]
async fn a_server_without_tls_is_sent_no_credentials_when_tls_is_required() {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    let folder = tempfile::TempDir::new().unwrap();
    let root = folder.path().join("root.pem");
    std::fs::write(&root, rcgen::generate_simple_self_signed([]).unwrap().cert.pem()).unwrap();
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("postgres://u:hunter2@{}/db?sslrootcert={}", listener.local_addr().unwrap(), root.display());
    let location = Location::postgres(&url).unwrap();

    let decline_tls = async {
        let (mut socket, _) = listener.accept().await.unwrap();
        socket.read_exact(&mut [0; 8]).await.unwrap();
        socket.write_all(b"N").await.unwrap();
        socket.read_to_end(&mut Vec::new()).await.unwrap()
    };
    let (opened, bytes_after) = tokio::join!(Store::open(&location, &SCHEMA), decline_tls);
    assert!(matches!(opened, Err(StoreError::Unavailable(cause)) if cause.contains("TLS")));
    assert_eq!(bytes_after, 0);
}
