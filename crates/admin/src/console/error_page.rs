//! The one place where the console's errors become a page.

use axum::response::{IntoResponse, Response};
use bursar_books::BooksError;
use bursar_store::StoreError;
use http::StatusCode;
use minijinja::context;

use super::render;

/// Why a page or a form failed.
pub(crate) struct ErrorPage {
    status: StatusCode,
    message: String,
    /// Where its button leads.
    back: String,
}

impl ErrorPage {
    pub(crate) fn new(status: StatusCode, message: impl Into<String>) -> Self {
        Self { status, message: message.into(), back: "/".into() }
    }

    pub(super) fn back_to(self, back: String) -> Self {
        Self { back, ..self }
    }
}

impl From<BooksError> for ErrorPage {
    fn from(error: BooksError) -> Self {
        Self::new(error.status(), error.to_string())
    }
}

impl From<StoreError> for ErrorPage {
    fn from(error: StoreError) -> Self {
        // Whoever asked may not be signed in, so only the log gets the cause.
        tracing::warn!(role = crate::instance::ROLE, %error, "sessions cannot be read or written");
        Self::new(StatusCode::SERVICE_UNAVAILABLE, "The console's database does not answer. Try again shortly.")
    }
}

impl From<minijinja::Error> for ErrorPage {
    fn from(error: minijinja::Error) -> Self {
        tracing::error!(role = crate::instance::ROLE, %error, "a page cannot be rendered");
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, "This page cannot be shown. The log says why.")
    }
}

impl IntoResponse for ErrorPage {
    fn into_response(self) -> Response {
        let Self { status, message, back } = self;
        let title = match status {
            StatusCode::BAD_REQUEST => "That cannot be read",
            StatusCode::FORBIDDEN => "Not allowed",
            StatusCode::NOT_FOUND => "Not found",
            StatusCode::CONFLICT => "Nothing was changed",
            _ => "Not available now",
        };
        match render("error.html", context! { title, message, back }) {
            Ok(page) => (status, page).into_response(),
            Err(_) => (status, message).into_response(),
        }
    }
}
