//! Reports and controls through another machine's admin API.

use std::time::Duration;

use axum::body::Body;
use bursar_admin::{BooksError, Control};
use bursar_config::{ExposeSecret, HttpUrl, SecretString};
use bursar_host::{CallError, Client, body};
use bytes::Bytes;
use http::header::AUTHORIZATION;
use http::{Request, StatusCode};
use serde_json::Value;

pub(crate) struct RemoteBooks {
    pub(super) url: HttpUrl,
    pub(super) token: Option<SecretString>,
    pub(super) client: Client,
}

pub(crate) const PATIENCE: Duration = Duration::from_secs(60);
/// A report that has no pages comes whole, and a budget may have millions of keys.
const MAX_REPORT_BYTES: usize = 1 << 30;

impl RemoteBooks {
    pub(super) async fn report(&self, name: &str, filter: &str) -> Result<Vec<Value>, BooksError> {
        let answer = self.get(&format!("api/{name}"), filter).await?;
        let unreadable =
            |cause: String| BooksError::Unavailable(format!("cannot read the answer of {}: {cause}", self.url.site()));
        let json = body::read_within(answer, MAX_REPORT_BYTES, PATIENCE).await;
        serde_json::from_slice(&json.map_err(|error| unreadable(error.to_string()))?)
            .map_err(|error| unreadable(format!("{error}; is it an admin listener?")))
    }

    pub(super) async fn control(&self, control: &Control) -> Result<Vec<Value>, BooksError> {
        let url = self.url.with_path(&format!("api/{}", control.name()));
        let answer = self.client.post_json(url.as_str(), self.token.as_ref(), control, PATIENCE).await;
        answer.map_err(|error| match error {
            error if error.may_have_been_sent() && !matches!(error, CallError::Status(..)) => {
                BooksError::Unavailable(format!("{}; it may have been done all the same", self.explain(error)))
            }
            error => self.explain(error),
        })
    }

    /// The export as it arrives, since it may be of any length.
    pub(crate) async fn evidence(&self, filter: &str) -> Result<Body, BooksError> {
        self.get("api/audit/export", filter).await
    }

    async fn get(&self, path: &str, filter: &str) -> Result<Body, BooksError> {
        let mut request = Request::get(format!("{}?{filter}", self.url.with_path(path)));
        if let Some(token) = &self.token {
            request = request.header(AUTHORIZATION, format!("Bearer {}", token.expose_secret()));
        }
        let request = request.body(Bytes::new());
        let request = request.map_err(|_| BooksError::Invalid("the token has characters that no token has".into()))?;
        let answer = self.client.send(request, PATIENCE).await.map_err(|error| self.explain(error.into()))?;
        match answer.status() {
            StatusCode::OK => Ok(answer.into_body()),
            status => {
                let said = body::read_within(answer.into_body(), 1 << 16, PATIENCE).await.unwrap_or_default();
                Err(self.explain(CallError::Status(status, said)))
            }
        }
    }

    fn explain(&self, error: CallError) -> BooksError {
        let site = self.url.site();
        let CallError::Status(status, body) = error else {
            return BooksError::Unavailable(format!("cannot ask {site}: {error}"));
        };
        let body: Value = serde_json::from_slice(&body).unwrap_or_default();
        match (status, body["error"]["message"].as_str().map(str::to_owned)) {
            (StatusCode::UNAUTHORIZED, _) => BooksError::Forbidden(format!(
                "{site} wants the token of one of its `admin.users`: pass --token, or set BURSAR_ADMIN_TOKEN"
            )),
            (StatusCode::BAD_REQUEST, Some(message)) => BooksError::Invalid(message),
            (StatusCode::FORBIDDEN, Some(message)) => BooksError::Forbidden(message),
            (StatusCode::NOT_FOUND, Some(message)) => BooksError::Unknown(message),
            (StatusCode::CONFLICT, Some(message)) => BooksError::Conflict(message),
            (_, message) => {
                let message = message.as_deref().unwrap_or("is it an admin listener?");
                BooksError::Unavailable(format!("{site} answered {status}: {message}"))
            }
        }
    }
}
