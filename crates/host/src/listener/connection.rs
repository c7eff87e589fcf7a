//! One accepted connection, from handshake to close.

use std::convert::Infallible;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use futures_util::StreamExt;
use http::{Method, Request, Response};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use rustls::pki_types::CertificateDer;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tower::ServiceExt;

use crate::body::is_event_stream;
use crate::{ServerTls, Tasks};

/// A request extension: the client's certificate, which the handshake verified against `clientCa`.
#[derive(Clone)]
pub struct PeerCertificate(pub Arc<CertificateDer<'static>>);

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);

/// How long a request's head may take, and so also how long an idle connection is kept.
const HEAD_TIMEOUT: Duration = Duration::from_secs(30);

const LINGER: Duration = Duration::from_secs(2);

pub(super) async fn serve(stream: TcpStream, tls: Option<ServerTls>, router: Router, tasks: Tasks) {
    // This fails only if the peer has already gone, which the first read will show.
    let _ = stream.set_nodelay(true);
    let Some(tls) = tls else { return serve_http(stream, None, router, tasks).await };
    let handshake = tokio::select! {
        biased;
        () = tasks.draining() => return,
        handshake = timeout(HANDSHAKE_TIMEOUT, tls.acceptor().accept(stream)) => handshake,
    };
    match handshake.unwrap_or_else(|late| Err(late.into())) {
        Ok(stream) => {
            let certificate = stream.get_ref().1.peer_certificates().and_then(<[_]>::first);
            let peer = certificate.map(|certificate| PeerCertificate(Arc::new(certificate.clone())));
            serve_http(stream, peer, router, tasks).await;
        }
        Err(error) => tracing::debug!(%error, "TLS handshake failed"),
    }
}

async fn serve_http(
    mut stream: impl AsyncRead + AsyncWrite + Unpin,
    peer: Option<PeerCertificate>,
    router: Router,
    tasks: Tasks,
) {
    {
        let service = service_fn(|request| answer(request, peer.clone(), router.clone(), &tasks));
        let mut http = http1::Builder::new();
        http.timer(TokioTimer::new()).header_read_timeout(HEAD_TIMEOUT);
        let mut connection = pin!(http.serve_connection(TokioIo::new(&mut stream), service));
        tokio::select! {
            biased;
            _ = &mut connection => {}
            () = tasks.draining() => {
                connection.as_mut().graceful_shutdown();
                let _ = connection.await;
                return;
            }
        }
    }
    // Closing with bytes unread resets the connection, and a caller still sending an oversized body would lose
    // the refusal that names the limit.
    let linger = async {
        stream.shutdown().await?;
        tokio::io::copy(&mut stream, &mut tokio::io::sink()).await
    };
    let _ = timeout(LINGER, linger).await;
}

async fn answer(
    mut request: Request<Incoming>,
    peer: Option<PeerCertificate>,
    router: Router,
    tasks: &Tasks,
) -> Result<Response<Body>, Infallible> {
    if let Some(peer) = peer {
        request.extensions_mut().insert(peer);
    }
    let is_endless_stream = is_endless_stream(&request);
    let response = router.oneshot(request).await?;
    if is_endless_stream && is_event_stream(response.headers()) {
        return Ok(response.map(|events| Body::from_stream(events.into_data_stream().take_until(tasks.draining()))));
    }
    Ok(response)
}

/// Whether this is one of MCP's two requests for a stream that never ends by itself, which a drain must not wait for.
fn is_endless_stream(request: &Request<Incoming>) -> bool {
    request.method() == Method::GET
        || request.headers().get("mcp-method").is_some_and(|method| method == "subscriptions/listen")
}
