//! CEL expressions over the facts of a call: access rules, spending rules, budget keys and prices.
//!
//! An [`Expression`] is compiled and checked when the configuration loads, then evaluated against [`Facts`].

mod analysis;
mod environment;
mod error;
mod expression;
mod facts;

pub use error::{CompileError, EvalError};
pub use expression::{Expression, Purpose};
pub use facts::{Facts, PaymentFacts, agent_name};
