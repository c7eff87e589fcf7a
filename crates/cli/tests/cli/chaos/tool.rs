//! The tool on sale. Each run has a result of its own, so a stored result can be told from a second run.

use std::sync::Arc;

use axum::extract::State;
use axum::routing::post;
use axum::{Json, Router};
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::sync::{RwLock, RwLockWriteGuard, watch};

#[derive(Clone)]
pub struct Tool {
    pub url: String,
    /// The job of each run, in order.
    runs: watch::Sender<Vec<usize>>,
    gate: Arc<RwLock<()>>,
}

impl Tool {
    pub async fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}/mcp", listener.local_addr().unwrap());
        let tool = Self { url, runs: watch::Sender::default(), gate: Arc::default() };
        tokio::spawn(
            axum::serve(listener, Router::new().route("/mcp", post(run)).with_state(tool.clone())).into_future(),
        );
        tool
    }

    pub fn runs(&self) -> Vec<usize> {
        self.runs.borrow().clone()
    }

    /// Runs may begin, and none ends until this is dropped.
    pub async fn stall(&self) -> RwLockWriteGuard<'_, ()> {
        self.gate.write().await
    }

    pub async fn has_begun(&self, runs: usize) {
        self.runs.subscribe().wait_for(|begun| begun.len() >= runs).await.unwrap();
    }
}

/// Answers with the number of the run.
async fn run(State(tool): State<Tool>, Json(call): Json<Value>) -> Json<Value> {
    if call["method"] == "ping" || call["params"]["name"] == super::refunds::FAILING_TOOL {
        let result = if call["method"] == "ping" { json!({}) } else { json!({ "content": [], "isError": true }) };
        return Json(json!({ "jsonrpc": "2.0", "id": call["id"], "result": result }));
    }
    let mut number = 0;
    tool.runs.send_modify(|runs| {
        number = runs.len();
        runs.push(serde_json::from_value(call["params"]["arguments"]["job"].clone()).unwrap());
    });
    tokio::time::sleep(super::moment(50)).await;
    drop(tool.gate.read().await);
    let content = json!([{ "type": "text", "text": number.to_string() }]);
    Json(json!({ "jsonrpc": "2.0", "id": call["id"], "result": { "content": content } }))
}
