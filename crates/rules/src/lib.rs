//! CEL expressions over the facts of a call: access rules, spending rules, budget keys and prices.
//!
//! An [`Expression`] is compiled and checked when the configuration loads, then evaluated against [`Facts`].

mod error;
mod expression;
mod facts;
mod outline;

pub use error::{CompileError, EvalError};
pub use expression::{Expression, Purpose};
pub use facts::{Facts, Payment, agent_name};
