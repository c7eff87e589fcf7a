//! Telling the authority how far an attempt got.

use alloy_primitives::B256;
use bursar_receipt::{Action, Outcome, Report, SLOW_ANSWER_MS};

use super::authorize::Permitted;
use crate::buyer::Buyer;
use crate::call::AgentCall;
use crate::memory::JoinableOffer;

impl Buyer {
    /// Reports on an attempt. Returns the number of attempts at the purchase, if the authority answered.
    pub(super) async fn report(&self, call: &AgentCall, permitted: &Permitted, report: Report) -> Option<u32> {
        self.remember_offer(permitted, report.outcome);
        // An identical call must wait for an urgent report. A delivery is not urgent if the call has a key, or if it
        // was a quick first attempt: the authority then decides the same with or without the report.
        let is_young = permitted.permit.attempt == 1 && call.wait.elapsed_ms(&self.host) < SLOW_ANSWER_MS / 2;
        let is_urgent = report.outcome != Outcome::Delivered || !(is_young || permitted.idempotency_key.is_some());
        self.memory.reports.submit(report, is_urgent, &permitted.permit.action, &self.peers, &self.host).await
    }

    /// Remembers the attempt's offer, if after this outcome a retry could join the purchase.
    fn remember_offer(&self, permitted: &Permitted, outcome: Outcome) {
        let Permitted { permit, binding, idempotency_key, .. } = permitted;
        if outcome == Outcome::NeverSent || (outcome == Outcome::Delivered && idempotency_key.is_none()) {
            return;
        }
        let Action { principal, request, .. } = &permit.action;
        let offer = JoinableOffer::new(&permit.echo, *binding);
        self.memory.joinable.put(principal, request, idempotency_key.as_deref(), offer);
    }
}

/// The payment's transaction: the one on chain if the authority has seen it, and otherwise the last that the vendor
/// reported.
pub fn known_transaction(permitted: &Permitted, reported: Option<B256>) -> Option<B256> {
    match &permitted.permit.earlier {
        Some(earlier) if earlier.settled => earlier.transaction.or(reported),
        Some(earlier) => reported.or(earlier.transaction),
        None => reported,
    }
}
