//! What the ledger makes of one call.

use bursar_receipt::Earlier;

use crate::ask::Denial;
use crate::purchase::Purchase;

/// What the ledger made of one call.
pub enum Ruling {
    Reserved(NewHold),
    Joined(Box<Purchase>, Earlier),
    /// With the end of the wait for a person, if this denial begins one.
    Denied(Denial, Option<u64>),
}

pub struct NewHold {
    pub wallet: i64,
    pub purchase: Box<Purchase>,
    /// The approval that it used up.
    pub approval: Option<String>,
}
