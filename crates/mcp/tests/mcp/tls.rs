//! TLS in both directions, and the callers of an internal listener.

use std::sync::atomic::{AtomicUsize, Ordering};

use axum::{Router, routing};
use bursar_host::{Client, ClientTlsConfig, Host, ServerTls, ServerTlsConfig};
use bursar_identity::{CallerConfig, Callers};
use bursar_testkit::issuer::Issuer;
use bytes::Bytes;
use http::Request;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, IsCa, KeyPair};
use tempfile::TempDir;

use crate::fixture::{TIMEOUT, faulty_keys, get, parse, resolved, serve, text};

#[tokio::test]
async fn a_client_talks_only_to_a_server_that_its_authority_vouches_for() {
    let (ours, theirs, host) = (Authority::new(), Authority::new(), Host::system());
    let url = serve(hello(), Some(server(&ours.issue("127.0.0.1"))), &host).await;
    assert_eq!(text(&get(&client(&ours.trusted_as("ca")), &url).await.unwrap()), "hello");
    for stranger in [client(&theirs.trusted_as("ca")), host.client.clone()] {
        assert!(!get(&stranger, &url).await.unwrap_err().may_have_been_sent());
    }
    assert!(get(&host.client, &url.replace("https", "http")).await.is_err());

    let misnamed = serve(hello(), Some(server(&ours.issue("other.example"))), &host).await;
    assert!(!get(&client(&ours.trusted_as("ca")), &misnamed).await.unwrap_err().may_have_been_sent());
}

#[tokio::test]
async fn a_renewed_certificate_is_presented_without_a_restart() {
    let (old, new, host) = (Authority::new(), Authority::new(), Host::system());
    let tls = server(&old.issue("127.0.0.1"));
    let (url, client) = (serve(hello(), Some(tls.clone()), &host).await, client(&new.trusted_as("ca")));
    assert!(get(&client, &url).await.is_err());
    tls.reload(&server(&new.issue("127.0.0.1")));
    assert_eq!(text(&get(&client, &url).await.unwrap()), "hello");
}

#[tokio::test]
async fn only_a_listed_token_opens_a_guarded_route() {
    let host = Host::system();
    let url = serve(callers("[{name: gateway, token: sesame}]").guard(hello(), "signer", &host), None, &host).await;
    assert_eq!(status(&host.client, &url, Some("sesame")).await, Some(200));
    for token in [None, Some(""), Some("sesam"), Some(&Issuer::new().token("alice"))] {
        assert_eq!(status(&host.client, &url, token).await, Some(401));
    }
    assert!(host.metrics.encode().contains("{role=\"signer\",code=\"UNAUTHENTICATED\"} 4\n"));

    let nobody = serve(callers("[]").guard(hello(), "signer", &host), None, &host).await;
    assert_eq!(status(&host.client, &nobody, Some("sesame")).await, Some(401));
}

#[tokio::test]
async fn a_caller_by_certificate_needs_the_right_name_from_the_right_authority() {
    let (ours, theirs, host) = (Authority::new(), Authority::new(), Host::system());
    let callers = callers(
        "[{name: gateway, certificateName: gateway.example}, {name: both, certificateName: both.example, token: sesame}]",
    );
    let tls = server(&(ours.issue("127.0.0.1") + &ours.trusted_as("clientCa")));
    let url = serve(callers.guard(hello(), "signer", &host), Some(tls), &host).await;
    for (certificate, token, expected) in [
        (ours.issue("gateway.example"), None, Some(200)),
        (ours.issue("agent.example"), None, Some(401)),
        (ours.issue("agent.example"), Some("sesame"), Some(401)),
        (ours.issue("both.example"), None, Some(401)),
        (ours.issue("both.example"), Some("sesame"), Some(200)),
        (theirs.issue("gateway.example"), None, None),
        (String::new(), Some("sesame"), None),
    ] {
        assert_eq!(status(&client(&(ours.trusted_as("ca") + &certificate)), &url, token).await, expected);
    }
}

#[tokio::test]
async fn a_connection_opened_with_a_certificate_is_not_lent_to_a_request_without_one() {
    let (ours, host) = (Authority::new(), Host::system());
    let url = serve(hello(), Some(server(&(ours.issue("127.0.0.1") + &ours.trusted_as("clientCa")))), &host).await;
    let certified = client(&(ours.trusted_as("ca") + &ours.issue("gateway.example")));
    assert!(get(&certified, &url).await.is_ok());
    assert!(get(&certified.with_tls(None), &url).await.is_err());
}

#[test]
fn mistakes_in_certificates_and_callers_are_reported_under_their_keys() {
    let ours = Authority::new();
    let (one, other) = (ours.issue("one.example"), ours.issue("other.example"));
    let (cert, wrong_key) = (one.lines().next().unwrap(), other.lines().nth(1).unwrap());
    let server = |yaml: &str| faulty_keys(|problems| parse::<ServerTlsConfig>(yaml).resolve(problems));
    assert_eq!(server(&format!("{cert}\n{wrong_key}")), ["key"]);
    assert_eq!(server(&format!("cert: {}\nkey: nonsense", ours.file("nonsense"))), ["cert", "key"]);
    assert_eq!(faulty_keys(|problems| parse::<ClientTlsConfig>(cert).resolve(problems)), [""]);

    let listed: Vec<CallerConfig> =
        parse("[{name: a}, {name: b, token: x}, {name: c, token: x}, {name: d, token: ' '}]");
    assert_eq!(faulty_keys(|problems| Callers::resolve(&listed, problems)), ["[0]", "[2]", "[3].token"]);
}

/// A certificate authority whose methods give lines of a `tls:` block.
struct Authority {
    issuer: CertifiedIssuer<'static, KeyPair>,
    folder: TempDir,
    files: AtomicUsize,
}

impl Authority {
    fn new() -> Self {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let issuer = CertifiedIssuer::self_signed(params, KeyPair::generate().expect("a key")).expect("a certificate");
        Self { issuer, folder: TempDir::new().expect("a folder"), files: AtomicUsize::new(0) }
    }

    fn trusted_as(&self, key: &str) -> String {
        format!("{key}: {}\n", self.file(&self.issuer.pem()))
    }

    fn issue(&self, name: &str) -> String {
        let (key, params) = (KeyPair::generate().expect("a key"), CertificateParams::new([name.into()]));
        let cert = params.and_then(|params| params.signed_by(&key, &self.issuer)).expect("a certificate");
        format!("cert: {}\nkey: {}\n", self.file(&cert.pem()), self.file(&key.serialize_pem()))
    }

    fn file(&self, content: &str) -> String {
        let path = self.folder.path().join(self.files.fetch_add(1, Ordering::SeqCst).to_string());
        std::fs::write(&path, content).expect("a writable folder");
        format!("{{file: {path:?}}}")
    }
}

fn hello() -> Router {
    Router::new().route("/", routing::get(async || "hello"))
}

fn server(yaml: &str) -> ServerTls {
    resolved(|problems| parse::<ServerTlsConfig>(yaml).resolve(problems))
}

fn client(yaml: &str) -> Client {
    Client::system().with_tls(Some(resolved(|problems| parse::<ClientTlsConfig>(yaml).resolve(problems))))
}

fn callers(yaml: &str) -> Callers {
    resolved(|problems| Callers::resolve(&parse::<Vec<CallerConfig>>(yaml), problems))
}

/// `None` if the handshake failed.
async fn status(client: &Client, url: &str, token: Option<&str>) -> Option<u16> {
    let request =
        token.iter().fold(Request::get(url), |get, token| get.header("authorization", format!("Bearer {token}")));
    Some(client.send(request.body(Bytes::new()).expect("a request"), TIMEOUT).await.ok()?.status().as_u16())
}
