//! An issuer, a vendor, a database, and any number of gateways' ways to that vendor.

use std::sync::Arc;
use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use bursar_config::{Problems, Secret};
use bursar_credentials::{BackendAuth, BackendAuthConfig, Error, Key, SCHEMA, SignIn, SignedIn, Vault};
use bursar_host::{Clock, Host};
use bursar_mcp::{HeaderFilter, Upstream};
use bursar_store::Store;
use bursar_testkit::database::Database;
use bursar_testkit::oauth::{CLIENT, CLIENT_SECRET, Fields, MockIssuer, ProtectedMcp};
use bytes::Bytes;
use http::Request;
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

/// It only turns a hang into a failure.
pub const TIMEOUT: Duration = Duration::from_secs(60);

pub struct World {
    pub issuer: MockIssuer,
    pub vendor: ProtectedMcp,
    /// What gateways and sign-ins are started with.
    pub name: &'static str,
    pub url: String,
    pub auth: Value,
    pub key: String,
    pub store: Store,
    pub database: Database,
    lead_seconds: Arc<AtomicI64>,
}

#[derive(Clone)]
pub struct Gateway {
    pub upstream: Upstream,
    pub host: Host,
}

pub fn resolve(auth: &Value) -> Result<BackendAuth, Problems> {
    let config: BackendAuthConfig = bursar_config::parse(&auth.to_string())?;
    let mut problems = Problems::default();
    config.resolve(&mut problems).ok_or(problems)
}

impl World {
    /// With a `login` for a registered client.
    pub async fn new() -> Self {
        let (issuer, database) = (MockIssuer::start().await, Database::fresh().await);
        let (vendor, store) = (issuer.protect().await, database.store(&SCHEMA).await);
        let auth = json!({ "login": {
            "issuer": issuer.url, "clientId": CLIENT, "clientSecret": CLIENT_SECRET,
            "redirectUri": "http://127.0.0.1:0/callback",
        }});
        let (url, key) = (vendor.url.clone(), "5a".repeat(32));
        Self { issuer, vendor, name: "acme", url, auth, key, store, database, lead_seconds: Arc::default() }
    }

    pub async fn signed_in() -> Self {
        let world = Self::new().await;
        world.sign_in(|_| {}).await.unwrap();
        world
    }

    /// Leaves the choice of issuer to the vendor.
    pub fn unregistered(&mut self, client_id: Option<&str>) {
        self.auth = json!({ "login": { "clientId": client_id, "redirectUri": "http://127.0.0.1:0/callback" } });
    }

    /// One with its own connections to the database.
    pub fn gateway(&self) -> Gateway {
        self.gateway_with(Vault::at(self.database.location(), self.key()))
    }

    pub fn gateway_with(&self, vault: Vault) -> Gateway {
        let auth = resolve(&self.auth).unwrap_or_else(|problems| panic!("{problems}"));
        let upstream = Upstream::new(self.url.parse().unwrap(), auth, None, HeaderFilter::Mcp);
        upstream.use_sign_in(self.name, &vault);
        let lead = self.lead_seconds.clone();
        let clock = Clock::new(move || Timestamp::now() + SignedDuration::from_secs(lead.load(SeqCst)));
        Gateway { upstream, host: Host { clock, ..Host::system() } }
    }

    pub fn key(&self) -> Key {
        Key::read(&Secret::Text(self.key.as_str().into())).unwrap()
    }

    pub fn vault(&self) -> Vault {
        Vault::on(self.store.clone(), self.key())
    }

    pub async fn begin(&self) -> Result<(SignIn, Host), Error> {
        let Gateway { upstream, host } = self.gateway();
        Ok((SignIn::begin(upstream.sign_in_target(self.name).unwrap(), upstream.ping(), &[], &host).await?, host))
    }

    /// A whole sign-in, in which `tamper` may change the issuer's answer.
    pub async fn sign_in(&self, tamper: impl FnOnce(&mut Fields)) -> Result<SignedIn, Error> {
        let ((sign_in, host), vault) = (self.begin().await?, self.vault());
        let back = self.issuer.approve(sign_in.url(), tamper);
        let (outcome, status) = tokio::join!(sign_in.finish(&vault, &host), visit(&back));
        assert_eq!(status, if outcome.is_ok() { 200 } else { 403 });
        outcome
    }

    /// Why a sign-in cannot begin.
    pub async fn obstacle(&self) -> String {
        self.begin().await.err().unwrap().to_string()
    }

    pub fn skip(&self, seconds: i64) {
        self.lead_seconds.fetch_add(seconds, SeqCst);
    }

    /// The `Authorization` of the last request that the vendor accepted.
    pub fn last_token(&self) -> String {
        self.vendor.mcp.received().pop().unwrap().headers["authorization"].to_str().unwrap().into()
    }
}

impl Gateway {
    /// The vendor's status, or why nothing was sent.
    pub async fn ping(&self) -> Result<u16, String> {
        self.send(self.upstream.ping()).await
    }

    pub async fn send(&self, request: Request<Bytes>) -> Result<u16, String> {
        let answer = self.upstream.send(request, TIMEOUT, &self.host).await;
        answer.map(|answer| answer.status().as_u16()).map_err(|error| error.to_string())
    }

    /// Pings until `reached` says that a renewal in the background has taken effect.
    pub async fn ping_until(&self, reached: impl Fn(&Result<u16, String>) -> bool) {
        let pinging = async {
            while !reached(&self.ping().await) {
                tokio::time::sleep(Duration::from_millis(20)).await;
            }
        };
        tokio::time::timeout(TIMEOUT, pinging).await.unwrap();
    }
}

/// Follows a redirect, as a browser would.
pub async fn visit(address: &str) -> u16 {
    let request = Request::get(address).body(Bytes::new()).unwrap();
    Host::system().client.send(request, TIMEOUT).await.unwrap().status().as_u16()
}

#[track_caller]
pub fn assert_says(text: impl ToString, words: &str) {
    let text = text.to_string();
    assert!(text.contains(words), "{text:?} does not say {words:?}");
}
