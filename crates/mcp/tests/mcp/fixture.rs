//! What the tests share: a host with no real network, settings from YAML, and loopback servers.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;

use async_trait::async_trait;
use axum::Router;
use axum::body::Body;
use axum::response::{IntoResponse, Json};
use bursar_config::Problems;
use bursar_host::{CallError, Client, Clock, Host, Listener, SendError, ServerTls, Transport};
use bursar_identity::{IssuersConfig, Verifier};
use bytes::Bytes;
use http::{Request, Response, StatusCode};
use jiff::Timestamp;
use parking_lot::Mutex;
use serde_json::Value;
use tokio::net::TcpSocket;

/// Where a [`World`]'s clock starts.
pub const NOW: i64 = 1_800_000_000;

/// All that a host can see. It opens no socket.
#[derive(Clone, Default)]
pub struct World {
    documents: Arc<Mutex<BTreeMap<String, Value>>>,
    fetched: Arc<Mutex<Vec<String>>>,
    elapsed: Arc<AtomicI64>,
}

impl World {
    pub fn host(&self) -> Host {
        let elapsed = self.elapsed.clone();
        let now = move || Timestamp::from_second(NOW + elapsed.load(Ordering::SeqCst)).expect("a date");
        Host { clock: Clock::new(now), client: Client::new(self.clone()), ..Host::system() }
    }

    pub fn set_clock(&self, seconds_after_start: i64) {
        self.elapsed.store(seconds_after_start, Ordering::SeqCst);
    }

    pub fn publish(&self, url: &str, document: Value) {
        self.documents.lock().insert(url.into(), document);
    }

    pub fn withdraw(&self, url: &str) {
        self.documents.lock().remove(url);
    }

    pub fn fetched(&self) -> Vec<String> {
        self.fetched.lock().clone()
    }
}

#[async_trait]
impl Transport for World {
    async fn send(&self, request: Request<Bytes>) -> Result<Response<Body>, SendError> {
        let url = request.uri().to_string();
        self.fetched.lock().push(url.clone());
        tokio::task::yield_now().await;
        Ok(self.documents.lock().get(&url).cloned().map(Json).ok_or(StatusCode::NOT_FOUND).into_response())
    }
}

pub fn parse<T: serde::de::DeserializeOwned>(yaml: &str) -> T {
    bursar_config::parse(yaml).unwrap_or_else(|problems| panic!("{problems}"))
}

/// What `resolve` makes, which must find nothing wrong.
pub fn resolved<T>(resolve: impl FnOnce(&mut Problems) -> Option<T>) -> T {
    let mut problems = Problems::default();
    let settings = resolve(&mut problems);
    settings.filter(|_| problems.is_empty()).unwrap_or_else(|| panic!("{problems}"))
}

/// The keys under which `resolve` finds something wrong. It must make nothing.
pub fn faulty_keys<T>(resolve: impl FnOnce(&mut Problems) -> Option<T>) -> Vec<String> {
    let mut problems = Problems::default();
    assert!(resolve(&mut problems).is_none());
    problems.iter().map(|problem| problem.path.clone()).collect()
}

pub fn verifier(yaml: &str) -> Verifier {
    resolved(|problems| parse::<IssuersConfig>(yaml).resolve(problems))
}

/// Serves on a free loopback port, and returns its URL.
pub async fn serve(router: Router, tls: Option<ServerTls>, host: &Host) -> String {
    let listener = Listener::bind(([127, 0, 0, 1], 0).into()).await.expect("a free port").with_tls(tls);
    let url = listener.url();
    listener.serve(router, host);
    url
}

/// A URL that refuses connections for as long as the socket, which holds its port without listening, lives.
pub fn closed_port() -> (TcpSocket, String) {
    let socket = TcpSocket::new_v4().expect("a socket");
    socket.bind(([127, 0, 0, 1], 0).into()).expect("a free port");
    let url = format!("http://{}", socket.local_addr().expect("an address"));
    (socket, url)
}

/// Longer than any test runs. It only turns a hang into a failure.
pub const TIMEOUT: Duration = Duration::from_secs(60);

pub async fn get(client: &Client, url: &str) -> Result<Response<Bytes>, CallError> {
    client.fetch(Request::get(url).body(Bytes::new()).expect("a URL"), usize::MAX, TIMEOUT).await
}

pub fn text(response: &Response<Bytes>) -> &str {
    std::str::from_utf8(response.body()).expect("UTF-8")
}
