//! Carrying requests to an upstream and its answers back.

mod answer;
mod backend_auth;
mod cancellation;
mod depth;
pub(crate) mod headers;
mod listing;
pub mod oauth;
mod responder;
mod upstream;

use http::HeaderMap;
use http::header::CONTENT_TYPE;

pub use answer::{Answer, AnswerError, Incoming};
pub use backend_auth::{BackendAuth, BackendAuthConfig, KeyConfig, Location};
pub use cancellation::{Cancellation, Cancellations};
pub use depth::nests_deeper;
pub use headers::Crossing;
pub use responder::{Delivery, Responder, as_event, respond};
pub use upstream::Upstream;

/// Whether these are the headers of a stream of server-sent events.
pub fn is_event_stream(headers: &HeaderMap) -> bool {
    let media_type = headers.get(CONTENT_TYPE).and_then(|value| value.to_str().ok()?.split(';').next());
    media_type.is_some_and(|media_type| media_type.trim().eq_ignore_ascii_case("text/event-stream"))
}
