//! Who gets in and what they may do, against books that only record what they are asked.
#![allow(clippy::unwrap_used, reason = "in a test, a panic is the report")]

mod api;
mod config;
mod desk;
mod forms;
mod oidc;
mod pages;
mod sessions;
