//! Real connections, kept open between requests.

use std::error::Error;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use async_trait::async_trait;
use axum::BoxError;
use axum::body::Body;
use bytes::Bytes;
use http::{HeaderValue, Request, Response, Uri, header};
use http_body_util::Full;
use hyper_rustls::{HttpsConnector, MaybeHttpsStream};
use hyper_util::client::legacy;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use rustls::crypto::CryptoProvider;
use rustls::{ClientConfig, ConfigBuilder, RootCertStore, WantsVerifier};
use tokio::net::TcpStream;
use tower::ServiceExt;
use tower::util::BoxCloneSyncService;

use crate::body::BUFFER_BYTES;
use crate::{SendError, Transport};

/// Covers name resolution, TCP and the TLS handshake.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

/// A request that is sent just as the peer closes an idle connection has an unknown outcome. Node and uvicorn close
/// after five seconds and gunicorn after two, so we close first.
const IDLE_TIMEOUT: Duration = Duration::from_millis(1500);

/// Firewalls in front of identity providers and vendors refuse a request that has none.
const USER_AGENT: &str = concat!("bursar/", env!("CARGO_PKG_VERSION"));

/// A pool of HTTP/1.1 connections with one TLS configuration.
#[derive(Clone)]
pub(crate) struct Pool(legacy::Client<Connector, Full<Bytes>>);

type Connector = BoxCloneSyncService<Uri, MaybeHttpsStream<TokioIo<TcpStream>>, BoxError>;

impl Pool {
    pub(crate) fn system() -> Self {
        Self::new(client_builder().with_root_certificates(system_roots()).with_no_client_auth())
    }

    pub(crate) fn new(tls: ClientConfig) -> Self {
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        tcp.set_keepalive(Some(Duration::from_secs(30)));
        let https = HttpsConnector::from((tcp, tls));
        let connector = tower::service_fn(move |uri| {
            let connecting = tokio::time::timeout(CONNECT_TIMEOUT, https.clone().oneshot(uri));
            async { connecting.await.map_err(|_| format!("no connection within {CONNECT_TIMEOUT:?}"))? }
        });
        let mut builder = legacy::Client::builder(TokioExecutor::new());
        builder.pool_timer(TokioTimer::new()).pool_idle_timeout(IDLE_TIMEOUT).http1_max_buf_size(BUFFER_BYTES);
        Self(builder.build(BoxCloneSyncService::new(connector)))
    }
}

#[async_trait]
impl Transport for Pool {
    async fn send(&self, mut request: Request<Bytes>) -> Result<Response<Body>, SendError> {
        if request.uri().scheme().is_none() {
            return Err(SendError::NotSent("the URL is not one that HTTP can carry".into()));
        }
        request.headers_mut().entry(header::USER_AGENT).or_insert(HeaderValue::from_static(USER_AGENT));
        // A peer with TLS settings of its own has a pool of its own, which the client puts in the request.
        let own = request.extensions_mut().remove::<Self>();
        let Self(pool) = own.as_ref().unwrap_or(self);
        // hyper moves a request to another connection only if it had not begun to write it, which is always safe.
        match pool.request(request.map(Full::new)).await {
            Ok(answer) => Ok(answer.map(Body::new)),
            Err(error) if error.is_connect() => Err(SendError::NotSent(root_cause(&error))),
            Err(error) => Err(SendError::MaybeSent(root_cause(&error))),
        }
    }
}

/// The machine's certificate authorities. A machine with none can still speak plain HTTP.
pub(crate) fn system_roots() -> Arc<RootCertStore> {
    static ROOTS: LazyLock<Arc<RootCertStore>> = LazyLock::new(|| {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
        Arc::new(roots)
    });
    ROOTS.clone()
}

pub(crate) fn client_builder() -> ConfigBuilder<ClientConfig, WantsVerifier> {
    ClientConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()
        .expect(TLS_VERSIONS_ARE_SUPPORTED)
}

pub(crate) const TLS_VERSIONS_ARE_SUPPORTED: &str = "aws-lc supports TLS 1.2 and 1.3";

pub(crate) fn provider() -> Arc<CryptoProvider> {
    rustls::crypto::aws_lc_rs::default_provider().into()
}

fn root_cause(error: &dyn Error) -> String {
    error.source().map_or_else(|| error.to_string(), root_cause)
}
