//! Step 6 with no result: say truthfully why there is none, and report to the authority.

use alloy_primitives::B256;
use bursar_receipt::{Code, Earlier, JOIN_WINDOW_SECONDS, Outcome, Refusal, Report};

use super::Buyer;
use super::authorize::Permitted;
use crate::call::Call;
use crate::line::Line;
use crate::refusal::{NOTHING_PAID, Refused};

/// How an attempt ended without a result.
pub struct Failure {
    /// What this attempt did, leaving earlier ones aside.
    pub outcome: Outcome,
    pub refusal: Refusal,
    pub transaction: Option<B256>,
}

impl From<Refusal> for Failure {
    fn from(refusal: Refusal) -> Self {
        Self { outcome: Outcome::NeverSent, refusal, transaction: None }
    }
}

impl Buyer {
    pub(super) async fn explain(&self, call: &Call, permitted: &Permitted, failure: Failure, line: Line) {
        let Failure { outcome, refusal, transaction } = failure;
        let cause = match refusal.code {
            Code::OutcomeUnknown | Code::Unavailable => refusal.message.trim_end_matches(NOTHING_PAID).to_owned(),
            _ => refusal.to_string().trim_end_matches('.').to_owned(),
        };
        // First, or an agent that retries at once would start a second purchase.
        let (reason, code) = (Some(cause.clone()), Some(refusal.code));
        self.report(permitted, Report { reason, code, transaction, ..permitted.report(outcome) }).await;

        let transaction = known_transaction(permitted, transaction);
        let refusal = match (outcome, permitted.history()) {
            (Outcome::NeverSent, Outcome::NeverSent) => refusal,
            _ => {
                let advice = advice(permitted, self.host.clock.seconds());
                unknown(outcome, &cause, permitted.permit.earlier.as_ref(), transaction, &advice)
            }
        };
        let refused = Refused { refusal, receipt_id: Some(permitted.permit.receipt_id), transaction };
        line.refuse(refused, call.about(), &self.host).await;
    }

    pub(super) async fn report(&self, permitted: &Permitted, report: Report) {
        self.remember(permitted, report.outcome);
        self.memory.reports.file(report, &permitted.permit.action, &self.peers, &self.host).await;
    }
}

/// The chain's word if the authority has it, and otherwise the vendor's latest.
pub fn known_transaction(permitted: &Permitted, claimed: Option<B256>) -> Option<B256> {
    match &permitted.permit.earlier {
        Some(earlier) if earlier.settled => earlier.transaction.or(claimed),
        Some(earlier) => claimed.or(earlier.transaction),
        None => claimed,
    }
}

/// Once a payment has left, in this attempt or an earlier one, no answer may suggest that it failed.
fn unknown(
    outcome: Outcome,
    cause: &str,
    earlier: Option<&Earlier>,
    transaction: Option<B256>,
    advice: &str,
) -> Refusal {
    let story = match earlier.filter(|_| outcome == Outcome::NeverSent) {
        None => format!("The payment was sent and no result came. {cause}."),
        Some(Earlier { outcome: Outcome::Delivered, .. }) => {
            format!("This call was paid for before, and the gateway no longer holds its result. {cause}.")
        }
        Some(Earlier { reason, .. }) => {
            let reason = reason.as_ref().map(|reason| format!(" {reason}.")).unwrap_or_default();
            format!("An earlier try may have sent this call's payment, and its result is not here.{reason} {cause}.")
        }
    };
    let money = match earlier {
        Some(Earlier { settled: true, .. }) => "The chain shows that money has moved",
        _ => "Money may have moved",
    };
    let transaction = transaction.map(|hash| format!(" (transaction {hash})")).unwrap_or_default();
    Refusal::new(Code::OutcomeUnknown, format!("{story} {money}{transaction}. {advice}"))
}

/// The time in which a call with no key joins runs from the start of the purchase, and a slow vendor uses it up.
fn advice(permitted: &Permitted, now_seconds: u64) -> String {
    let age_seconds = now_seconds.saturating_sub(permitted.permit.receipt_id.made_at());
    let how = match JOIN_WINDOW_SECONDS.saturating_sub(age_seconds) {
        _ if permitted.idempotency_key.is_some() => "with the same idempotency key".to_owned(),
        0 => return "Repeating the call now would be a second purchase. Tell an operator.".to_owned(),
        1 => "unchanged within 1 second".to_owned(),
        left => format!("unchanged within {left} seconds"),
    };
    format!("Repeating the call {how} cannot pay twice, and returns the result if it can be had.")
}
