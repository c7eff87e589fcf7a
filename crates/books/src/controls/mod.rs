//! The controls: what an approver can do.

mod approval;
mod block;
mod explain;
mod freeze;
mod refund;
mod refund_evidence;
mod transaction;

pub use approval::{Approve, Deny, Verdict};
pub use block::{Block, BlockRequest, Unblock};
pub use explain::Explain;
pub use freeze::{Freeze, FreezeRequest, Unfreeze};
pub use refund::Refund;
pub use refund_evidence::keep_recording_refunds;
