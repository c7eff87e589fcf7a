//! Refusing a post that another site made the browser send.
//!
//! `SameSite` cookies are not enough, since they count another port or a sibling host as the same site. Forms that need a
//! session also carry its form token, for browsers that send neither `Sec-Fetch-Site` nor `Origin`.

use axum::extract::{Request, State};
use axum::middleware::Next;
use axum::response::Response;
use http::header::{HOST, ORIGIN};
use http::{HeaderMap, StatusCode};

use crate::console::ErrorPage;
use crate::{Admin, Settings};

pub(crate) async fn refuse(State(admin): State<Admin>, request: Request, next: Next) -> Result<Response, ErrorPage> {
    if request.method().is_safe() || is_same_origin(request.headers(), &admin.settings()) {
        Ok(next.run(request).await)
    } else {
        Err(refusal(&admin))
    }
}

pub(super) fn refusal(admin: &Admin) -> ErrorPage {
    admin.record_refusal("CROSS_SITE");
    let advice = "This form did not come from the console as you are signed in now, so nothing was done. \
                  Open the page again and retry.";
    ErrorPage::new(StatusCode::FORBIDDEN, advice)
}

fn is_same_origin(headers: &HeaderMap, settings: &Settings) -> bool {
    if let Some(relation) = headers.get("sec-fetch-site") {
        return relation == "same-origin";
    }
    let Some(origin) = headers.get(ORIGIN) else { return true };
    let scheme = if settings.is_secure() { "https" } else { "http" };
    let asked = headers.get(HOST).and_then(|host| Some(format!("{scheme}://{}", host.to_str().ok()?)));
    asked.into_iter().chain(settings.public_url.as_ref().map(|url| url.site())).any(|own| *origin == own)
}
