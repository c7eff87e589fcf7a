//! Carrying requests to an upstream and its answers back.

mod answer;
mod cancellation;
mod depth;
mod listing;
mod responder;
mod upstream;

pub use answer::{Answer, AnswerError, Incoming};
pub use cancellation::{Cancellation, Cancellations};
pub use depth::nests_deeper;
pub use responder::{Delivery, Responder, as_event, respond};
pub use upstream::Upstream;
