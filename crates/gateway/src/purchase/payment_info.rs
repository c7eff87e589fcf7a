//! A paid result as the agent gets it: with what was paid, and whether it is an earlier call's. Nothing here does I/O.

use bursar_receipt::Outcome;
use bursar_wire::mcp::{Reply, meta};
use bytes::Bytes;
use http::header::CACHE_CONTROL;
use http::{HeaderMap, HeaderName, HeaderValue, Response};
use serde_json::{Value, json};

use super::authorize::Permitted;
use crate::call::AgentCall;
use crate::memory::{ReportedSettlement, ResultBody};

/// For a plain HTTP request, these headers carry what `_meta` carries in a tool's result.
const PAYMENT_HEADER: HeaderName = HeaderName::from_static("bursar-payment");
const EARLIER_HEADER: HeaderName = HeaderName::from_static("bursar-earlier");

/// What the gateway adds to a paid result.
pub struct PaymentInfo {
    paid: Value,
    /// How long ago the purchase began, if this call joined it without an idempotency key.
    earlier_seconds: Option<u64>,
}

impl PaymentInfo {
    /// Through the catalogue, the agent is also told whom it paid.
    pub fn new(call: &AgentCall, permitted: &Permitted, reported: ReportedSettlement, now_seconds: u64) -> Self {
        let payment = &permitted.permit.action.payment;
        let mut paid = json!({
            "receiptId": permitted.permit.receipt_id,
            "amount": payment.amount.to_string(),
            "asset": payment.asset.to_string(),
            "network": payment.network,
            "payTo": payment.pay_to.to_string(),
            "transaction": reported.transaction,
        });
        if payment.is_metered() {
            let charged = reported.units.map_or(payment.amount, |units| units.min(payment.amount));
            (paid["amount"], paid["maxAmount"]) = (json!(charged.to_string()), json!(payment.amount.to_string()));
        }
        if call.own_connection().is_some() {
            (paid["target"], paid["tool"]) = (json!(call.target.name), json!(call.name()));
        }
        // A caller that sends a key asks for the very same answer, and gets it unchanged.
        let is_earlier = permitted.idempotency_key.is_none() && permitted.earlier_outcome() > Outcome::NeverSent;
        Self { paid, earlier_seconds: is_earlier.then(|| permitted.age_seconds(now_seconds)) }
    }

    pub fn response(&self, body: &ResultBody, id: Option<&Value>) -> Response<Bytes> {
        match body {
            ResultBody::Http(response) => {
                let mut response = response.clone();
                self.add_headers(response.headers_mut());
                response
            }
            ResultBody::Mcp(status, reply) => {
                let mut response =
                    Response::new(self.reply(reply.clone().with_id(id.unwrap_or(&Value::Null))).to_bytes());
                *response.status_mut() = *status;
                response.headers_mut().insert(CACHE_CONTROL, HeaderValue::from_static("private, no-store"));
                response
            }
        }
    }

    pub fn add_headers(&self, headers: &mut HeaderMap) {
        let header = |json: &Value| json.to_string().try_into().expect("ids, numbers and addresses are ASCII");
        headers.insert(PAYMENT_HEADER, header(&self.paid));
        headers.extend(self.earlier_seconds.map(|seconds| (EARLIER_HEADER, header(&earlier(seconds)))));
    }

    fn reply(&self, reply: Reply) -> Reply {
        let with = |reply: Reply, key, value: &Value| reply.with_meta(key, value).with_error_data(key, value);
        let reply = with(reply, meta::PURCHASE, &self.paid);
        let Some(seconds) = self.earlier_seconds else {
            return reply.without_meta(meta::EARLIER).without_error_data(meta::EARLIER);
        };
        // Most clients show their model no `_meta`.
        let note = format!(
            "Bursar: this is the result of an earlier, identical call, made {seconds} s ago. \
             It was not charged again. Repeat the call to buy a new result."
        );
        with_last_text(with(reply, meta::EARLIER, &earlier(seconds)), &note)
    }
}

fn earlier(age_seconds: u64) -> Value {
    json!({ "ageSeconds": age_seconds, "chargedAgain": false })
}

/// Adds text after a result's content, which stays byte for byte. An answer that has no content stays as it is.
fn with_last_text(mut reply: Reply, text: &str) -> Reply {
    if let Some(result) = reply.result_mut() {
        result.push("content", &json!({ "type": "text", "text": text }));
    }
    reply
}
