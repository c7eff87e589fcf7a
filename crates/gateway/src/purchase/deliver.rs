//! Step 6: give the agent its result, keep it if a retry may want it, and report to the authority.

use alloy_primitives::B256;
use bursar_edge::Delivery;
use bursar_receipt::{Code, Outcome, Report};
use bursar_wire::excerpt;
use bursar_wire::mcp::{Ending, meta};
use http::header::CACHE_CONTROL;
use http::{HeaderName, HeaderValue, Response};
use serde_json::{Value, json};

use super::authorize::Permitted;
use super::conclude::known_transaction;
use super::{Buyer, no_response};
use crate::ROLE;
use crate::call::Call;
use crate::line::Line;
use crate::memory::{Bought, Goods};
use crate::plain::Download;

/// In the answer to a plain HTTP request: what `_meta["bursar/payment"]` is in a tool's result.
const PAYMENT_HEADER: HeaderName = HeaderName::from_static("bursar-payment");

/// What a payment got.
pub enum Obtained {
    Held(Bought),
    /// An answer that is still arriving, and the transaction that its vendor claims.
    Flowing(Box<Download>, Option<B256>),
}

impl Obtained {
    /// Whether it is a finished result, and not an error.
    pub fn is_complete(&self) -> bool {
        match self {
            Self::Held(Bought { goods: Goods::Reply(_, reply), .. }) => reply.ending() == Ending::Complete,
            Self::Held(Bought { goods: Goods::Page(page), .. }) => !page.status().is_client_error(),
            Self::Flowing(..) => true,
        }
    }
}

impl Buyer {
    pub(super) async fn deliver(&self, call: &Call, permitted: &Permitted, obtained: Obtained, line: Line) {
        let (Obtained::Held(Bought { transaction, .. }) | Obtained::Flowing(_, transaction)) = &obtained;
        let transaction = known_transaction(permitted, *transaction);
        let (paid, report) =
            (statement(call, permitted, transaction), |it| Report { transaction, ..permitted.report(it) });
        let outcome = match obtained {
            Obtained::Held(bought) => {
                let response = response(&bought.goods, &paid, line.id());
                let delivery = line.finish(response).await;
                self.keep(permitted, Some(bought), delivery);
                report(outcome_of(delivery))
            }
            Obtained::Flowing(mut download, _) => {
                download.head.headers_mut().insert(PAYMENT_HEADER, header(&paid));
                let delivery = line.pour(&mut download).await;
                let ending = match download.fault() {
                    Some(fault) => {
                        let (reason, code) = (Some(no_response(&fault.clone().into())), Some(Code::OutcomeUnknown));
                        Report { reason, code, ..report(Outcome::Unknown) }
                    }
                    None => report(outcome_of(delivery)),
                };
                // Told before the rest is read, so that a retry joins this purchase and waits for it.
                if delivery == Delivery::Abandoned {
                    self.report(permitted, ending.clone()).await;
                }
                let rest = tokio::time::timeout_at(permitted.deadline, download.whole()).await;
                self.keep(permitted, rest.ok().flatten().map(|page| Bought::of_page(page, transaction)), delivery);
                ending
            }
        };
        let payment = &permitted.permit.action.payment;
        tracing::info!(
            role = ROLE,
            agent = call.about().agent,
            target = call.target.name,
            tool = &*excerpt(call.name(), 128),
            receipt = %permitted.permit.receipt_id,
            attempt = permitted.permit.attempt,
            amount_units = %payment.amount,
            network = %payment.network,
            transaction = transaction.map(tracing::field::display),
            outcome = %outcome.outcome,
            "bought"
        );
        self.report(permitted, outcome).await;
    }

    /// `bought` is `None` for a download that broke off or was too large to copy.
    fn keep(&self, permitted: &Permitted, bought: Option<Bought>, delivery: Delivery) {
        let (id, kept) = (permitted.permit.receipt_id, &self.memory.kept);
        // A connection that took the last byte may still have lost it, and a key lets the agent ask again.
        if delivery == Delivery::Completed && permitted.idempotency_key.is_none() {
            return kept.forget(id);
        }
        let dropped = match bought {
            Some(bought) => kept.keep(id, bought, delivery, self.limits.stored_results.0, self.payments.kept_bytes),
            None => (delivery == Delivery::Abandoned).into(),
        };
        (0..dropped).for_each(|_| self.host.metrics.event(ROLE, "kept_result_dropped"));
    }
}

fn outcome_of(delivery: Delivery) -> Outcome {
    if delivery == Delivery::Completed { Outcome::Delivered } else { Outcome::Undelivered }
}

/// What the agent is told that it paid. Through the catalogue it is also told whom.
fn statement(call: &Call, permitted: &Permitted, transaction: Option<B256>) -> Value {
    let payment = &permitted.permit.action.payment;
    let mut paid = json!({
        "receiptId": permitted.permit.receipt_id,
        "amount": payment.amount.to_string(),
        "asset": payment.asset.to_string(),
        "network": payment.network,
        "payTo": payment.pay_to.to_string(),
        "transaction": transaction,
    });
    if call.passage().is_some() {
        (paid["target"], paid["tool"]) = (json!(call.target.name), json!(call.name()));
    }
    paid
}

fn response(goods: &Goods, paid: &Value, id: Option<&Value>) -> Response<bytes::Bytes> {
    match goods {
        Goods::Page(page) => {
            let mut page = page.clone();
            page.headers_mut().insert(PAYMENT_HEADER, header(paid));
            page
        }
        Goods::Reply(status, reply) => {
            let reply = reply.clone().with_id(id.unwrap_or(&Value::Null));
            let reply = reply.with_meta(meta::PURCHASE, paid).with_error_data(meta::PURCHASE, paid);
            let mut response = Response::new(reply.to_bytes());
            *response.status_mut() = *status;
            response.headers_mut().insert(CACHE_CONTROL, HeaderValue::from_static("private, no-store"));
            response
        }
    }
}

fn header(paid: &Value) -> HeaderValue {
    paid.to_string().try_into().expect("ids, numbers and addresses are ASCII")
}
