//! Deciding nothing new while the ledger's disk is nearly full, so that reports, captures and freezes still fit.

use bursar_receipt::{Code, Refusal};
use bursar_store::Room;

use crate::Authority;
use crate::checked_proposal::CheckedProposal;
use crate::ledger::purchases::{Candidates, Match};
use crate::ledger::spent_keys;

impl Authority {
    /// Passes a call on if there is room to record its decision. A retry needs less, since it may fetch what was paid for.
    pub(crate) async fn require_room(&self, checked: CheckedProposal) -> Result<CheckedProposal, Refusal> {
        let Err(obstacle) = self.store.check_room().await else { return Ok(checked) };
        let look_up = self.read_ledger(move |tx| {
            let mut candidates = Candidates::load(tx, &[checked.retry])?;
            let may_have_paid = candidates.retried_by(checked.retry).any(|purchase| purchase.may_have_paid())
                || !spent_keys::among(tx, [checked.retry.key].into_iter())?.is_empty();
            let joins = matches!(candidates.join(&checked), Match::Retry(..));
            Ok(((joins && tx.room()?.is_none_or(Room::allows_retries)).then_some(checked), may_have_paid))
        });
        let (retry, may_have_paid) = look_up.await?;
        retry.ok_or_else(|| {
            let earlier = if may_have_paid { " An earlier try at this call may have paid for it." } else { "" };
            let message = format!(
                "The authority cannot record a decision: {obstacle}. This attempt paid nothing.{earlier} Tell an operator."
            );
            Refusal::new(Code::Unavailable, message)
        })
    }
}
