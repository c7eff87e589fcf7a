//! Plain HTTP APIs, at `/http/NAME/…`: how a request is read and priced, and what of its answer a buyer gets.

mod answer;
mod arguments;
mod call;
mod routes;
mod sending;
mod settings;

pub use self::answer::{ApiAnswer, PART_BYTES, Parts};
pub use self::call::ApiCall;
pub use self::routes::Routes;
pub use self::sending::{Sender, Sent};
pub use self::settings::{Api, CONDITIONAL_HEADERS};
