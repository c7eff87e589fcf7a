//! Limits on the text that a proposal puts in the ledger and the log. The gateway's own are not trusted.

use bursar_receipt::{Code, Proposal, Refusal};
use bursar_wire::lengths::{LABEL, NAME, TooLong, URL, check};

/// How much is kept of the arguments of a call that is permitted, or that waits for approval.
pub const ARGUMENT_BYTES: usize = 64 << 10;
/// How much the evidence keeps of a denied call's arguments. A denial costs its agent nothing.
pub const DENIED_ARGUMENT_BYTES: usize = 4 << 10;
/// How much is kept of a reason that a gateway passes on.
pub const REASON_CHARS: usize = 500;
/// Room for the quotes of about a thousand vendors.
const SELECTION_BYTES: usize = 256 << 10;

/// Checks all but the body and the token, which are checked as they are read.
pub fn check_proposal(proposal: &Proposal) -> Result<(), TooLong> {
    let Proposal { target, url, task, idempotency_key, selection, .. } = proposal;
    check("the target's name", target, NAME)?;
    check("the URL", url, URL)?;
    check("the task", task.as_deref().unwrap_or_default(), LABEL)?;
    check("the idempotency key", idempotency_key.as_deref().unwrap_or_default(), LABEL)?;
    let Some(selection) = selection else { return Ok(()) };
    check("the route's list of quotes", serde_json::to_vec(selection).expect("it is plain data"), SELECTION_BYTES)
}

pub fn refusal(error: TooLong) -> Refusal {
    Refusal::new(Code::PolicyDenied, format!("This request cannot be paid for: {error}."))
}

/// The start of `text`, within `max_bytes`.
pub fn cut(text: &str, max_bytes: usize) -> &str {
    &text[..text.floor_char_boundary(max_bytes)]
}
