//! The JSON API. It takes only a named bearer token and never a cookie, so no other site can make a browser use it.

use axum::Router;
use axum::body::{Body, Bytes};
use axum::extract::{FromRequestParts, Path, RawQuery, State};
use axum::response::{AppendHeaders, IntoResponse, Json, Response};
use axum::routing::get;
use bursar_host::Metrics;
use http::StatusCode;
use http::header::{CACHE_CONTROL, CONTENT_TYPE, WWW_AUTHENTICATE, X_CONTENT_TYPE_OPTIONS};
use http::request::Parts;
use serde::Serialize;
use serde_json::{Value, json};

use crate::pager::Remainder;
use crate::{Admin, BooksError, Control, Operator};

pub(crate) fn routes() -> Router<Admin> {
    Router::new()
        .route("/api/{name}", get(report).post(control))
        .route("/api/audit/export", get(evidence))
        .route("/metrics", get(metrics))
}

/// The user whose token came with the request.
struct Bearer(Operator);

impl FromRequestParts<Admin> for Bearer {
    type Rejection = Response;

    async fn from_request_parts(request: &mut Parts, admin: &Admin) -> Result<Self, Response> {
        let settings = admin.settings();
        let Some(name) = settings.callers.identify(request) else {
            admin.refused("UNAUTHENTICATED");
            let refusal = failure(StatusCode::UNAUTHORIZED, "send the token of one of `admin.users` as a bearer token");
            return Err(([(WWW_AUTHENTICATE, "Bearer")], refusal).into_response());
        };
        Ok(Self(settings.users[name].0.clone()))
    }
}

async fn report(
    _: Bearer,
    State(admin): State<Admin>,
    Path(name): Path<String>,
    RawQuery(filter): RawQuery,
) -> Result<Response, BooksError> {
    let (books, filter) = (admin.books(), filter.unwrap_or_default());
    let rows = books.report(&name, &filter).await?;
    // The body is a bare array, so headers say what it leaves out.
    let mut headers = Vec::new();
    if let Some((remainder, probe, rows_if_whole)) = Remainder::suspected(&name, &filter, &rows)
        && books.report(&name, &probe).await?.len() > rows_if_whole
    {
        headers.push(("bursar-truncated", "true".to_owned()));
        if let Remainder::NextPage(query) = remainder {
            headers.push(("link", format!("</api/{name}?{query}>; rel=\"next\"")));
        }
    }
    Ok((AppendHeaders(headers), answer(StatusCode::OK, rows)).into_response())
}

async fn evidence(_: Bearer, State(admin): State<Admin>, RawQuery(filter): RawQuery) -> Result<Response, BooksError> {
    let lines = admin.books().evidence(&filter.unwrap_or_default()).await?;
    Ok(([(CONTENT_TYPE, "application/x-ndjson"), (CACHE_CONTROL, "no-store")], Body::from_stream(lines))
        .into_response())
}

async fn control(
    Bearer(operator): Bearer,
    State(admin): State<Admin>,
    Path(name): Path<String>,
    body: Bytes,
) -> Result<Response, BooksError> {
    let details = serde_json::from_slice::<Value>(&body);
    let details = details.map_err(|error| BooksError::Invalid(format!("the body is not JSON: {error}")))?;
    Ok(answer(StatusCode::OK, admin.control(Control::read(&name, details)?, &operator).await?))
}

async fn metrics(_: Bearer, State(admin): State<Admin>) -> impl IntoResponse {
    ([(CONTENT_TYPE, Metrics::CONTENT_TYPE)], admin.host.metrics.encode())
}

impl IntoResponse for BooksError {
    fn into_response(self) -> Response {
        failure(self.status(), &self.to_string())
    }
}

fn failure(status: StatusCode, message: &str) -> Response {
    answer(status, json!({ "error": { "message": message } }))
}

fn answer(status: StatusCode, body: impl Serialize) -> Response {
    (status, [(CACHE_CONTROL, "no-store"), (X_CONTENT_TYPE_OPTIONS, "nosniff")], Json(body)).into_response()
}
