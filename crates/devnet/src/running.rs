//! A devnet that serves itself, for tests and the demo.

use std::{io, net::Ipv4Addr, ops::Deref, sync::Arc, time::Duration};

use bursar_chain::{Chain, Chains, HttpTransport, Tuning};
use tokio::{net::TcpListener, task::JoinSet};

use crate::{config::Settings, devnet::Devnet, network::NETWORK};

/// A devnet that is mining and listening on a free loopback port, until this is dropped.
pub struct Running {
    devnet: Devnet,
    url: String,
    chain: Chain,
    _tasks: JoinSet<()>,
}

impl Devnet {
    /// Starts a new chain in memory.
    pub async fn start() -> io::Result<Running> {
        Self::open(Settings::default())?.serve().await
    }

    /// Starts mining and listening.
    pub async fn serve(self) -> io::Result<Running> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let url = format!("http://{}", listener.local_addr()?);
        let transport = HttpTransport::new(url.parse().map_err(io::Error::other)?);
        let tuning = Tuning { poll_interval: Duration::from_millis(50), ..Tuning::default() };

        let (mut tasks, server) = (JoinSet::new(), axum::serve(listener, self.router()));
        tasks.spawn(self.clone().miner());
        tasks.spawn(async move { drop(server.await) });
        Ok(Running { devnet: self, url, chain: Chain::new(NETWORK, Arc::new(transport), tuning), _tasks: tasks })
    }
}

impl Running {
    /// Its JSON-RPC URL.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// A client of it over HTTP, which polls often.
    pub fn chain(&self) -> &Chain {
        &self.chain
    }

    /// That client, in the form that roles take.
    pub fn chains(&self) -> Chains {
        [self.chain.clone()].into_iter().collect()
    }
}

impl Deref for Running {
    type Target = Devnet;

    fn deref(&self) -> &Devnet {
        &self.devnet
    }
}
