//! A seller's statement: for each token and payee, the period's sales, refunds and gas, compared with what the chain shows.
//!
//! It is made in two steps. The books alone give the sales, the refunds and the gas. The chain is then read, which can take
//! minutes, and each of its transfers to the payee is matched with a sale or named as something else.

mod draft;
mod gas;
mod item;
mod making;
mod matching;
mod receipts;
mod refunds;
mod runs;
mod sources;
mod statement;

pub use item::{Item, Section};
pub use runs::StatementRuns;
pub(crate) use sources::{Scope, Sources};
pub use statement::{Entry, Line, SellerStatement};
