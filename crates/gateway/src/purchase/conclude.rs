//! Step 6 with no result: say truthfully why there is none, and report to the authority.

use alloy_primitives::B256;
use bursar_mcp::Delivery;
use bursar_receipt::{Code, Earlier, Outcome, Refusal, Report, SLOW_ANSWER_MS, Told, UNREAD_SECONDS};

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
    /// Whether the vendor refused the payment, as against being down, slow or in passing trouble.
    pub is_refused: bool,
}

impl From<Refusal> for Failure {
    fn from(refusal: Refusal) -> Self {
        Self { outcome: Outcome::NeverSent, refusal, transaction: None, is_refused: false }
    }
}

impl Buyer {
    pub(super) async fn explain(&self, call: &Call, permitted: &Permitted, failure: Failure, line: Line) {
        let Failure { outcome, refusal, transaction, is_refused } = failure;
        let cause = match refusal.code {
            Code::OutcomeUnknown | Code::Unavailable => refusal.message.trim_end_matches(NOTHING_PAID).to_owned(),
            _ => refusal.to_string().trim_end_matches('.').to_owned(),
        };
        // First, or an agent that retries at once would start a second purchase.
        let (reason, code) = (Some(cause.clone()), Some(refusal.code));
        self.report(call, permitted, Report { reason, code, transaction, ..permitted.report(outcome) }).await;

        let transaction = known_transaction(permitted, transaction);
        let pace = || if call.wait.may_have_ended(&self.host) { Told::Slowly } else { Told::Promptly };
        let told = is_final(permitted, is_refused).then(pace);
        let refusal = match (outcome, permitted.history()) {
            (Outcome::NeverSent, Outcome::NeverSent) => refusal,
            _ => {
                let advice = advice(permitted, told, self.host.clock.seconds());
                unknown(outcome, &cause, permitted.permit.earlier.as_ref(), transaction, &advice)
            }
        };
        let refused = Refused { refusal, receipt_id: Some(permitted.permit.receipt_id), transaction };
        let response = refused.answer(call.about(), line.id(), &self.host);
        if line.finish(response).await == Delivery::Completed && told.is_some() {
            self.report(call, permitted, Report { told: Some(pace()), ..permitted.report(outcome) }).await;
        }
    }

    /// Gives the number of attempts at the purchase, if the authority answered.
    pub(super) async fn report(&self, call: &Call, permitted: &Permitted, report: Report) -> Option<u32> {
        self.remember(permitted, report.outcome);
        // While a first attempt is young, an identical call is a new purchase whether or not its delivery is known.
        let is_young = permitted.permit.attempt == 1 && call.wait.elapsed_ms(&self.host) < SLOW_ANSWER_MS / 2;
        let is_urgent = report.outcome != Outcome::Delivered || !(is_young || permitted.idempotency_key.is_some());
        self.memory.reports.file(report, is_urgent, &permitted.permit.action, &self.peers, &self.host).await
    }
}

/// Whether a purchase with no key is known to be paid, and its result cannot be had. The agent is then told so once.
fn is_final(permitted: &Permitted, is_refused: bool) -> bool {
    // A vendor that knows retries may still have the result, until it refuses the payment.
    let may_yet_come = permitted.vendor_recognises_retries() && !is_refused;
    let is_paid = permitted.is_settled() || permitted.history() == Outcome::Unread;
    permitted.idempotency_key.is_none() && is_paid && !may_yet_come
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
        Some(Earlier { outcome: Outcome::Unread | Outcome::Delivered, .. }) => {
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

fn advice(permitted: &Permitted, told: Option<Told>, now_seconds: u64) -> String {
    if let Some(told) = told {
        let age = permitted.age_seconds(now_seconds);
        let when = if told == Told::Promptly { "now".into() } else { format!("in {UNREAD_SECONDS} s") };
        return format!(
            "An identical call was paid for {age} s ago, and its result cannot be had. This try was not charged. \
             Repeating the call {when} is a new purchase, and pays again."
        );
    }
    let how = if permitted.idempotency_key.is_some() { "with the same idempotency key" } else { "unchanged" };
    format!("Repeating the call {how} cannot pay twice, and returns the result if it can be had.")
}
