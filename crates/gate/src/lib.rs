//! Spending policy: facts in, decision out. No I/O, no key, no signing primitive.
//!
//! A [`PolicyConfig`] is the policy file as written, and resolves to a [`Policy`]. [`Policy::decide`] answers a
//! [`Purchase`] with a [`Denial`], or with a [`Permit`] that lists the budgets to charge. The gate keeps no totals:
//! the ledger checks whether those budgets have room.

mod budget;
mod condition;
mod config;
mod decision;
mod explain;
mod history;
mod policy;
mod version;
mod window;

pub use budget::Budget;
pub use config::PolicyConfig;
pub use decision::{Call, Charge, Denial, DenialCode, Permit, Purchase};
pub use explain::{Effect, RuleTrace};
pub use history::{Known, PastPurchase, UNATTRIBUTED};
pub use policy::{Ceiling, Policy};
pub use window::Window;
