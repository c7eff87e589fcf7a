//! Serving a plain HTTP API at `/http/NAME/…`, as the gateway and the paywall both do.

mod mount;
mod path;

pub use mount::Mount;
pub use path::{confined, split_name};

/// On an API's error that a paywall passes on, with the value `false`. The error is then the call's answer, and no sign
/// that a payment was lost on its way.
pub const CHARGED_HEADER: http::HeaderName = http::HeaderName::from_static("bursar-charged");
