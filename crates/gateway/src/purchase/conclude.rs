//! Step 6: give the agent its result, or say truthfully why there is none, and report to the authority.

use alloy_primitives::B256;
use bursar_edge::Delivery;
use bursar_receipt::{Code, Earlier, Outcome, Refusal, Report};
use bursar_wire::excerpt;
use bursar_wire::mcp::meta;
use http::header::CACHE_CONTROL;
use http::{HeaderValue, Response};
use serde_json::json;

use super::Buyer;
use super::authorize::Permitted;
use crate::ROLE;
use crate::call::Call;
use crate::line::Line;
use crate::memory::Bought;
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
    pub(super) async fn deliver(&self, call: &Call, permitted: &Permitted, bought: Bought, line: Line) {
        let (id, payment) = (permitted.permit.receipt_id, &permitted.permit.action.payment);
        let transaction = known_transaction(permitted, bought.transaction);
        let paid = json!({
            "receiptId": id,
            "amount": payment.amount.to_string(),
            "asset": payment.asset.to_string(),
            "network": payment.network,
            "payTo": payment.pay_to.to_string(),
            "transaction": transaction,
        });
        let reply = bought.reply.clone().with_id(call.id()).with_meta(meta::PURCHASE, &paid);
        let mut response = Response::new(reply.to_bytes());
        response.headers_mut().insert(CACHE_CONTROL, HeaderValue::from_static("private, no-store"));
        let delivery = line.finish(response).await;

        // A connection that took the last byte may still have lost it, and a key lets the agent ask again.
        if delivery == Delivery::Completed && !permitted.has_key {
            self.memory.kept.forget(id);
        } else {
            let lifetime = self.entry.limits().stored_results.0;
            for _ in 0..self.memory.kept.keep(id, bought, delivery, lifetime, self.payments.kept_bytes) {
                self.host.metrics.event(ROLE, "kept_result_dropped");
            }
        }
        let outcome = if delivery == Delivery::Completed { Outcome::Delivered } else { Outcome::Undelivered };
        tracing::info!(
            role = ROLE,
            agent = call.subject(),
            target = call.target.name,
            tool = &*excerpt(call.tool(), 128),
            receipt = %id,
            attempt = permitted.permit.attempt,
            amount_units = %payment.amount,
            network = %payment.network,
            transaction = transaction.map(tracing::field::display),
            %outcome,
            "bought"
        );
        self.report(permitted, outcome, None, transaction).await;
    }

    pub(super) async fn explain(&self, call: &Call, permitted: &Permitted, failure: Failure, line: Line) {
        let Failure { outcome, refusal, transaction } = failure;
        let cause = match refusal.code {
            Code::OutcomeUnknown | Code::Unavailable => refusal.message.trim_end_matches(NOTHING_PAID).to_owned(),
            _ => refusal.to_string().trim_end_matches('.').to_owned(),
        };
        // First, or an agent that retries at once would start a second purchase.
        self.report(permitted, outcome, Some(cause.clone()), transaction).await;

        let transaction = known_transaction(permitted, transaction);
        let refusal = match (outcome, permitted.history()) {
            (Outcome::NeverSent, Outcome::NeverSent) => refusal,
            _ => unknown(outcome, &cause, permitted.permit.earlier.as_ref(), transaction, permitted.has_key),
        };
        self.refuse(call, Refused { refusal, receipt_id: Some(permitted.permit.receipt_id), transaction }, line).await;
    }

    pub(super) async fn refuse(&self, call: &Call, refused: Refused, line: Line) {
        line.finish(refused.answer(call, &self.host)).await;
    }

    pub(super) async fn report(
        &self,
        permitted: &Permitted,
        outcome: Outcome,
        reason: Option<String>,
        transaction: Option<B256>,
    ) {
        let permit = &permitted.permit;
        let report = Report { reason, transaction, ..Report::of(permit, outcome) };
        self.memory.reports.file(report, &permit.action, &self.peers, &self.host).await;
    }
}

/// The chain's word if the authority has it, and otherwise the vendor's latest.
fn known_transaction(permitted: &Permitted, claimed: Option<B256>) -> Option<B256> {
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
    has_key: bool,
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
    let how = if has_key { "with the same idempotency key" } else { "unchanged within ten minutes" };
    let advice = format!("Repeating the call {how} cannot pay twice, and returns the result if it can be had.");
    Refusal::new(Code::OutcomeUnknown, format!("{story} {money}{transaction}. {advice}"))
}
