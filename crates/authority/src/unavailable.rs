//! What an agent is told when the ledger's database fails.

use bursar_receipt::{Code, Refusal};
use bursar_store::StoreError;

use crate::ROLE;

/// The cause goes to the operator's log and not to the agent, since it can name hosts and files.
pub fn ledger_write_failed(error: StoreError) -> Refusal {
    tracing::error!(role = ROLE, %error, "cannot write the ledger");
    let state = if error == StoreError::Overloaded { "is overloaded" } else { "cannot write its ledger" };
    Refusal::new(Code::Unavailable, format!("The authority {state}, so this attempt paid nothing. Try again shortly."))
}

pub fn ledger_read_failed() -> Refusal {
    Refusal::new(Code::Unavailable, "The authority cannot read its ledger. Try again shortly.")
}
