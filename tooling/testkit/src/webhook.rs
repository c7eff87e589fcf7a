//! A receiver of notifications.

use std::sync::{Arc, Mutex};

use axum::routing::post;
use axum::{Json, Router};
use serde_json::Value;

use crate::loopback;

/// Accepts every message, and keeps it.
pub struct Receiver {
    url: String,
    heard: Arc<Mutex<Vec<Value>>>,
}

impl Receiver {
    /// Listens on a free loopback port.
    pub async fn start() -> Self {
        let ((listener, url), heard) = (loopback::listen().await, Arc::<Mutex<Vec<Value>>>::default());
        let log = heard.clone();
        let hear = async move |Json(body): Json<Value>| log.lock().expect("no holder panics").push(body);
        tokio::spawn(axum::serve(listener, Router::new().route("/", post(hear))).into_future());
        Self { url, heard }
    }

    /// An entry of `webhooks` that leads here. `more` is further members of it.
    pub fn yaml(&self, more: &str) -> String {
        format!("{{name: team, url: '{}', secret: sixteen-bytes-or-more, {more}}}", self.url)
    }

    /// The bodies that have come since the last call.
    pub fn take(&self) -> Vec<Value> {
        std::mem::take(&mut self.heard.lock().expect("no holder panics"))
    }
}
