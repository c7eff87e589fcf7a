//! Entry.
#![allow(dead_code)]

mod access;
mod authentication;
mod origin;
mod rejection;
mod resource;

pub use access::{AccessRules, Item};
pub use authentication::{AuthenticationConfig, Mode};
pub use rejection::{REFUSAL_HEADER, Rejection};
