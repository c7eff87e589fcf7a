//! Who gets in, what they may do and what pages show, against real databases.
#![allow(clippy::unwrap_used, reason = "in a test, a panic is the report")]

mod api;
mod attention;
mod budgets;
mod buyer;
mod closing;
mod compare;
mod config;
mod customers;
mod forms;
mod journal;
mod limits;
mod names;
mod oidc;
mod pages;
mod periods;
mod repeats;
mod server;
mod sessions;
mod statement;
mod troubles;
