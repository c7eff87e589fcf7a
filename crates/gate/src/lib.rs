//! Spending policy: facts in, decision out. No I/O, no key, no signing primitive.
//!
//! A [`PolicyConfig`] is the policy file as written, and resolves to a [`Policy`]. [`Policy::decide`] answers a
//! [`Purchase`] with a [`Denial`], or with a [`Permit`] that lists the budgets to charge. The gate keeps no totals:
//! whether those budgets have room is the ledger's question.

mod budget;
mod config;
mod decision;
mod explain;
mod history;
mod policy;
mod version;
mod window;

pub use budget::{Budget, Charge};
pub use config::PolicyConfig;
pub use decision::{Call, Denial, DenialCode, Permit, Purchase};
pub use explain::{Effect, RuleTrace};
pub use history::{Known, PastPurchase, UNATTRIBUTED};
pub use policy::{Ceiling, Policy};
pub use window::Window;
