//! The authority's routes, for gateways in other processes.

use std::time::Duration;

use axum::{Json, Router, body::Body, extract::State, http::StatusCode, routing::post};
use bursar_edge::{body, health};
use bursar_receipt::{
    Authorize, Permit,
    routes::{AUTHORIZE, Answer, REPORT},
};
use serde::de::DeserializeOwned;

use crate::{Authority, ROLE};

const BODY_TIMEOUT: Duration = Duration::from_secs(30);

type Reply<T> = Result<Json<Answer<T>>, (StatusCode, String)>;

impl Authority {
    /// The two routes that only `callers` may use, and the health checks.
    pub fn router(&self) -> Router {
        let routes =
            Router::new().route(AUTHORIZE, post(authorize)).route(REPORT, post(report)).with_state(self.clone());
        let store = self.store.clone();
        let ready = move || {
            let store = store.clone();
            async move { store.ping().await.map_err(|_| "the ledger is unavailable".to_owned()) }
        };
        self.settings.load().callers.guard(routes, ROLE, &self.host).merge(health(ready))
    }

    async fn message<T: DeserializeOwned>(&self, body: Body) -> Result<T, (StatusCode, String)> {
        let limit = self.settings.load().request_body;
        let bytes = body::read_within(body, limit, BODY_TIMEOUT).await.map_err(|error| match error {
            body::ReadError::TooLarge(_) => (StatusCode::PAYLOAD_TOO_LARGE, format!("{error} (authority.requestBody)")),
            _ => (StatusCode::BAD_REQUEST, error.to_string()),
        })?;
        serde_json::from_slice(&bytes)
            .map_err(|error| (StatusCode::BAD_REQUEST, format!("unreadable message: {error}")))
    }
}

async fn authorize(State(authority): State<Authority>, body: Body) -> Reply<Permit> {
    let proposal = authority.message(body).await?;
    Ok(Json(authority.authorize(proposal).await.into()))
}

async fn report(State(authority): State<Authority>, body: Body) -> Reply<()> {
    let report = authority.message(body).await?;
    Ok(Json(authority.report(report).await.into()))
}
