//! The handle to a chain: opening it, serving JSON-RPC and mining.

use std::{io, sync::Arc, time::Duration};

use axum::{Json, Router, body::Bytes, extract::State, http::StatusCode, routing::post};
use bursar_chain::{ChainError, Transport};
use parking_lot::Mutex;
use serde_json::Value;
use tokio::{
    sync::Notify,
    task::spawn_blocking,
    time::{MissedTickBehavior, interval},
};

use crate::{config::Settings, node::Node, rpc};

/// A chain. Clones are the same chain.
#[derive(Clone)]
pub struct Devnet {
    pub(crate) node: Arc<Mutex<Node>>,
    /// Wakes the miner when transactions are waiting.
    pub(crate) work: Arc<Notify>,
    block_time: Duration,
}

impl Devnet {
    /// Loads the chain, or begins one. The caller must then serve [`Self::router`] and run [`Self::miner`].
    pub fn open(settings: Settings) -> io::Result<Self> {
        let mut node = Node::open(settings.folder.as_deref())?;
        for (account, units) in settings.accounts {
            let known = node.ledger.state().account(account);
            if known.balance.is_zero() && known.nonce == 0 {
                node.fund(account, units)?;
            }
        }
        // Bring the chain's clock up to date: its newest block dates from when it was stopped.
        node.mine(true)?;
        Ok(Self { node: Arc::new(Mutex::new(node)), work: Arc::default(), block_time: settings.block_time })
    }

    /// JSON-RPC at `POST /`.
    pub fn router(&self) -> Router {
        Router::new().route("/", post(answer)).with_state(self.clone())
    }

    /// Mines for ever: at once when transactions wait, and on a timer so that the chain's clock moves.
    pub async fn miner(self) {
        let mut timer = interval(self.block_time);
        timer.set_missed_tick_behavior(MissedTickBehavior::Delay);
        timer.reset();
        loop {
            let on_time = tokio::select! {
                _ = timer.tick() => true,
                () = self.work.notified() => false,
            };
            let node = self.node.clone();
            let mining = spawn_blocking(move || match &mut *node.lock() {
                node if node.paused => Ok(()),
                node => node.mine(on_time),
            });
            if let Ok(Err(error)) = mining.await {
                tracing::error!(%error, "the devnet cannot write its block");
            }
        }
    }

    fn answer(&self, body: &[u8]) -> (StatusCode, Value) {
        let mut node = self.node.lock();
        let answer = rpc::answer(&mut node, body);
        if node.pool.len() > 0 {
            self.work.notify_one();
        }
        answer
    }
}

/// Answers on the caller's thread, for tests that need no socket.
#[async_trait::async_trait]
impl Transport for Devnet {
    async fn exchange(&self, request: Value) -> Result<Value, ChainError> {
        match self.answer(request.to_string().as_bytes()) {
            (StatusCode::OK, answer) => Ok(answer),
            (StatusCode::TOO_MANY_REQUESTS, _) => Err(ChainError::RateLimited),
            (status, _) => Err(ChainError::Unreachable(format!("HTTP {status}"))),
        }
    }
}

async fn answer(State(devnet): State<Devnet>, body: Bytes) -> Result<(StatusCode, Json<Value>), StatusCode> {
    let (status, answer) =
        spawn_blocking(move || devnet.answer(&body)).await.map_err(|_| StatusCode::SERVICE_UNAVAILABLE)?;
    Ok((status, Json(answer)))
}
