//! Where the mock servers listen.

use tokio::net::TcpListener;

/// A listener on a free loopback port, and its URL.
pub(crate) async fn listen() -> (TcpListener, String) {
    let listener = TcpListener::bind("127.0.0.1:0").await.expect("a free port");
    let site = format!("http://{}", listener.local_addr().expect("a bound address"));
    (listener, site)
}
