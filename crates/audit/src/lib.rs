//! The format of evidence, and the verifier of an export. It knows nothing of the authority or its database.
//!
//! Evidence is a chain of [`Record`]s, each hashed onto the one before it and sealed now and then by a signed
//! [`Checkpoint`]. An export is a range of that chain between a signed header and trailer: see [`Manifest`].
//! [`verify`] needs only the export and public keys, and asks the chain if it is given one.

mod approver_limit;
mod cut;
mod frame;
mod lines;
mod link;
mod record;
mod sentence;
mod story;
mod vendor_refund;
mod verify;
mod wallet;

pub use approver_limit::ApproverLimit;
pub use bursar_receipt::{BudgetKey, Scope};
pub use cut::{Cut, KeptRecords, SealedCut};
pub use frame::{Carried, Manifest};
pub use link::{Checkpoint, Link};
pub use record::KeyChangeStep;
pub use record::{AlertKind, ApprovalVerdict, CardRecord, DecisionRecord, Event, Record, Refund, RefundStep, binding};
pub use sentence::paused_for;
pub use story::story;
pub use vendor_refund::{MatchMethod, VendorRefund};
pub use verify::{Audit, AuditError, Fault, Finding, Progress, Tally, verify};
pub use wallet::{Blocks, Wallet, WalletBlocks};
