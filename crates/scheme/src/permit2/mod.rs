//! `exact` and `upto` through Permit2, which draws on an allowance that the payer has given it.
//!
//! The payer signs a [`Permit`] whose spender is one of x402's two [`Proxy`] contracts. The proxy pays only the payee
//! in the permit's witness.

pub mod abi;
mod allowance;
mod permit;
mod proxy;
mod settle;

pub use abi::ADDRESS;
pub use allowance::Allowance;
pub use permit::Permit;
pub use proxy::Proxy;
pub use settle::SettleCall;
