//! An upstream that gets its tokens from a mock issuer, by a sign-in or by client credentials.
#![allow(clippy::unwrap_used)]

mod client_credentials;
mod config;
mod refresh;
mod signing_in;
mod storage;
mod world;
