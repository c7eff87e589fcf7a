//! The gateway's network: servers by port, with no sockets, each of which a test can cut off.

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use axum::Router;
use axum::body::Body;
use bursar_host::{SendError, Transport};
use bytes::Bytes;
use http::{Request, Response};
use parking_lot::Mutex;
use tower::ServiceExt;

#[derive(Clone, Default)]
pub struct Network(Arc<Mutex<BTreeMap<u16, (Router, Reachability)>>>);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reachability {
    Up,
    /// Nothing is sent.
    Down,
    /// Requests never arrive, and no error is returned.
    Silent,
    /// Like `Silent`, after at least one request has been lost.
    Swallowed,
    /// This many more requests get through before it is down.
    DownAfter(u32),
}

/// A server's place on the network.
#[derive(Clone)]
pub struct Endpoint {
    network: Network,
    port: u16,
}

impl Network {
    pub fn add_server(&self, server: Router) -> Endpoint {
        let mut servers = self.0.lock();
        let port = 5000 + u16::try_from(servers.len()).unwrap();
        servers.insert(port, (server, Reachability::Up));
        Endpoint { network: self.clone(), port }
    }
}

impl Endpoint {
    pub fn url(&self, path: &str) -> String {
        format!("http://127.0.0.1:{}{path}", self.port)
    }

    /// Takes every server off the network.
    pub fn clear_network(&self) {
        let servers = std::mem::take(&mut *self.network.0.lock());
        drop(servers);
    }

    pub fn set(&self, reachability: Reachability) {
        self.network.0.lock().get_mut(&self.port).unwrap().1 = reachability;
    }

    pub fn reachability(&self) -> Reachability {
        self.network.0.lock()[&self.port].1
    }
}

#[async_trait]
impl Transport for Network {
    async fn send(&self, request: Request<Bytes>) -> Result<Response<Body>, SendError> {
        let (server, reachability) = {
            let mut servers = self.0.lock();
            let (server, reachability) =
                servers.get_mut(&request.uri().port_u16().unwrap()).expect("a configured server");
            let before = *reachability;
            match reachability {
                Reachability::DownAfter(left) => *left = left.saturating_sub(1),
                Reachability::Silent => *reachability = Reachability::Swallowed,
                _ => {}
            }
            (server.clone(), before)
        };
        match reachability {
            Reachability::Down | Reachability::DownAfter(0) => Err(SendError::NotSent("connection refused".into())),
            Reachability::Silent | Reachability::Swallowed => std::future::pending().await,
            // On a task of its own, since a server works on when its caller gives up.
            _ => Ok(tokio::spawn(server.oneshot(request.map(Body::from))).await.unwrap().unwrap()),
        }
    }
}
