//! Slows down clients that ignore `Retry-After`.
//!
//! A loop sends its next call as soon as it has an answer, so however cheap a refusal is, enough loops take all of the
//! processor. An answer that is held back costs only its connection.

use std::time::Duration;

use axum::Router;
use axum::middleware::map_response;
use axum::response::Response;
use bursar_config::Rate;
use bursar_host::{REFUSAL_HEADER, RateLimiter};
use bursar_receipt::Code;

/// How many `RATE_LIMITED` answers leave at once. Each further one waits for [`DELAY`].
const PROMPT: Rate = Rate::new(50, 1);
const DELAY: Duration = Duration::from_millis(250);

/// The same routes, with their `RATE_LIMITED` answers paced. No other answer ever waits.
pub fn paced(routes: Router) -> Router {
    let answers = RateLimiter::default();
    routes.layer(map_response(move |response: Response| {
        let is_limited =
            response.headers().get(REFUSAL_HEADER).is_some_and(|code| code == <&str>::from(Code::RateLimited));
        let must_wait = is_limited && answers.take(&(), PROMPT).is_err();
        async move {
            if must_wait {
                tokio::time::sleep(DELAY).await;
            }
            response
        }
    }))
}
