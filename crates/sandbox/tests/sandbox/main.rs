//! Real shells in the sandbox, each on a folder of its own that is laid out like a deployment.
#![allow(clippy::unwrap_used, reason = "in a test, a panic is the report")]

#[cfg(target_os = "linux")]
mod confinement;
#[cfg(target_os = "linux")]
mod ordinary_work;
mod refusals;
mod site;
