//! Reports from another machine's admin API.

use std::time::Duration;

use bursar_admin::BooksError;
use bursar_config::{HttpUrl, SecretString};
use bursar_edge::{CallError, Client};
use http::StatusCode;
use serde_json::Value;

pub(super) struct RemoteBooks {
    pub(super) url: HttpUrl,
    pub(super) token: Option<SecretString>,
    pub(super) client: Client,
}

impl RemoteBooks {
    pub(super) async fn report(&self, name: &str, filter: &str) -> Result<Vec<Value>, BooksError> {
        let url = format!("{}?{filter}", self.url.with_path(&format!("api/{name}")));
        let site = self.url.site();
        self.client.get_json(&url, self.token.as_ref(), Duration::from_secs(60)).await.map_err(|error| {
            BooksError::Unavailable(match error {
                CallError::Status(StatusCode::UNAUTHORIZED, _) => {
                    format!(
                        "{site} wants the token of one of its `admin.users`: pass --token, or set BURSAR_ADMIN_TOKEN"
                    )
                }
                CallError::Status(status, body) => {
                    let body: Value = serde_json::from_slice(&body).unwrap_or_default();
                    format!(
                        "{site} answered {status}: {}",
                        body["error"]["message"].as_str().unwrap_or("is it an admin listener?")
                    )
                }
                error => format!("cannot ask {site}: {error}"),
            })
        })
    }
}
