//! Step 4: have the payment signed, and serialise the paid request.

use alloy_primitives::U256;
use bursar_edge::Host;
use bursar_receipt::{Code, Permit, Refusal, Signature};
use bursar_wire::Authorization;
use bursar_wire::mcp::{Edit, meta};
use bursar_wire::x402::{Binding, Payment, header, v1};
use bytes::Bytes;
use http::Request;
use serde_json::Value;

use super::Buyer;
use super::authorize::Permitted;
use crate::call::Call;
use crate::client::fresh_id;

/// Adds the payment that `permit` describes to a tool call. The result must still pass the enforcement point.
pub fn paid_request(unpaid: Request<Edit>, binding: Binding, permit: &Permit, signature: &Signature) -> Request<Bytes> {
    let payment = payment(permit, signature);
    let in_meta = match binding {
        Binding::Http => return with_header(unpaid.map(Edit::finish), &payment),
        Binding::Mcp => payment,
        Binding::Cloudflare => String::from_utf8_lossy(header::encode(&payment).as_bytes()).into(),
    };
    unpaid.map(|call| call.with_meta(meta::PAYMENT, &in_meta).finish())
}

/// The offer, resource and extensions are echoed from the permit, so a join repeats the first attempt's payment.
fn payment(permit: &Permit, signature: &Signature) -> Value {
    let Permit { receipt_id, action, echo, .. } = permit;
    let authorization = Authorization {
        from: action.payment.payer,
        to: action.payment.pay_to,
        value: U256::from(action.payment.amount),
        valid_after: U256::from(action.payment.valid_after),
        valid_before: U256::from(action.payment.valid_before),
        nonce: receipt_id.nonce(action.digest()),
    };
    if v1::is_offer(&echo.offer) {
        return v1::Payment::write(&echo.offer, &authorization, signature.0.as_slice());
    }
    let (resource, extensions) = (echo.resource.as_ref(), echo.extensions.as_ref());
    Payment::write(
        &echo.offer,
        resource,
        extensions,
        &authorization,
        signature.0.as_slice(),
        &receipt_id.payment_identifier(),
    )
}

fn with_header(mut request: Request<Bytes>, payment: &Value) -> Request<Bytes> {
    let name = if payment["x402Version"] == v1::VERSION { header::X_PAYMENT } else { header::PAYMENT_SIGNATURE };
    let mut value = header::encode(payment);
    value.set_sensitive(true);
    request.headers_mut().insert(name, value);
    request
}

/// A permitted payment with its signature.
pub struct Signed<'a> {
    permitted: &'a Permitted,
    signature: Signature,
}

impl Buyer {
    pub(super) async fn sign<'a>(&self, permitted: &'a Permitted) -> Result<Signed<'a>, Refusal> {
        let signature = self.peers.sign(permitted.permit.grant.clone()).await.inspect_err(|refusal| {
            // It is down, or has perhaps been given another key.
            if matches!(refusal.code, Code::Unavailable | Code::GrantInvalid) {
                self.memory.wallet.forget();
            }
        })?;
        permitted.note_signature(signature.digest());
        Ok(Signed { permitted, signature })
    }
}

impl Signed<'_> {
    pub fn into_request(self, call: &Call, host: &Host) -> Request<Bytes> {
        let Permitted { permit, binding, .. } = self.permitted;
        if call.errand().is_some() {
            return with_header(call.unpaid_request(), &payment(permit, &self.signature));
        }
        // A session may use an id once, and the unpaid call has used the agent's. Nor can the agent cancel this one.
        let unpaid = call.tool_request().map(|call| call.with_id(&fresh_id(host).into()));
        paid_request(unpaid, *binding, permit, &self.signature)
    }
}
