//! What a tool does after its sale was called unserved, because its instance had lost the lease.

use bursar_store::{StoreError, params};
use bytes::Bytes;

use super::notice::Notice;
use super::{Claim, Event, Progress, State, Tables, refunds};

impl Tables<'_, '_> {
    /// Applies `event` to an unserved sale as if it were still being served, unless it has had a refund. That is read in this
    /// transaction, so a late result and a refund exclude each other. Returns the sale as it then stands.
    pub(super) fn resume_unserved(
        &mut self,
        id: i64,
        event: Event,
        owner: i64,
        result: Option<Bytes>,
    ) -> Result<Option<Claim>, StoreError> {
        let Some(sale) = self.by_id(id)? else { return Ok(None) };
        // Even a refund that was withdrawn has deleted the parts of the result that had arrived, as pruning does.
        let is_open = sale.progress.state == State::Unserved && sale.progress.due_ms.is_some();
        if !is_open || !refunds::find(self.tx, "sale = $1", &params![id])?.is_empty() {
            return Ok(Some(sale));
        }
        let serving = Progress { state: State::Serving, ..sale.progress.clone() };
        if let Some(next) = serving.after(event, &sale.order, self.now_ms, &self.timing)
            && self.advance(&sale, &next, owner, result)?
            && next.state == State::Settled
        {
            self.notices.push(Notice::ServedLate { sale: id });
        }
        self.by_id(id)
    }
}
