//! The controls: what an approver can do.

mod approval;
mod explain;
mod freeze;
mod refund;
mod transaction;

pub use approval::{Approve, Deny, Verdict};
pub use explain::Explain;
pub use freeze::{Freeze, FreezeRequest, Unfreeze};
pub use refund::Refund;
