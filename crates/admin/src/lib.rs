//! The operators' API. It imports no role: what it shows comes through [`Books`].

mod config;

use std::sync::Arc;

use async_trait::async_trait;
use axum::extract::{Path, RawQuery, State};
use axum::response::{IntoResponse, Json, Response};
use axum::{Router, routing::get};
use bursar_edge::{Host, health};
pub use config::{Config, Role, Settings, User};
use http::{StatusCode, header::CACHE_CONTROL};
use serde_json::{Value, json};

/// The roles' records.
#[async_trait]
pub trait Books: Send + Sync {
    /// The rows of the report called `name`. `filter` is a URL's query.
    async fn report(&self, name: &str, filter: &str) -> Result<Vec<Value>, ReportError>;

    /// Whether the records can be read now.
    async fn ready(&self) -> Result<(), String>;
}

/// Why there are no rows.
#[derive(Debug, thiserror::Error)]
pub enum ReportError {
    /// There is no such report, or its role is not configured here.
    #[error("{0}")]
    Unknown(String),
    /// The filter cannot be read.
    #[error("{0}")]
    Filter(String),
    /// The database or the chain does not answer.
    #[error("{0}")]
    Unavailable(String),
}

/// `GET /api/REPORT?FILTER` for the configured users, and the health routes for anyone.
pub fn router(settings: &Settings, books: Arc<dyn Books>, host: &Host) -> Router {
    let api = Router::new().route("/api/{report}", get(report)).with_state(books.clone());
    settings.users.guard(api, "admin", host).merge(health(move || {
        let books = books.clone();
        async move { books.ready().await }
    }))
}

async fn report(State(books): State<Arc<dyn Books>>, Path(name): Path<String>, RawQuery(filter): RawQuery) -> Response {
    let error = match books.report(&name, &filter.unwrap_or_default()).await {
        Ok(rows) => return ([(CACHE_CONTROL, "no-store")], Json(rows)).into_response(),
        Err(error) => error,
    };
    let status = match error {
        ReportError::Unknown(_) => StatusCode::NOT_FOUND,
        ReportError::Filter(_) => StatusCode::BAD_REQUEST,
        ReportError::Unavailable(_) => StatusCode::SERVICE_UNAVAILABLE,
    };
    (status, Json(json!({ "error": { "message": error.to_string() } }))).into_response()
}
