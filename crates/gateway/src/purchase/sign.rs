//! Step 4: have the payment signed, and serialise the paid request.

use alloy_primitives::{U256, hex};
use bursar_edge::Host;
use bursar_receipt::{Code, Permit, Refusal, Signature};
use bursar_wire::Authorization;
use bursar_wire::mcp::{Edit, meta};
use bursar_wire::x402::{Payment, header};
use bytes::Bytes;
use http::Request;

use super::authorize::Permitted;
use super::{Binding, Buyer};
use crate::call::Call;

/// Adds the payment that `permit` describes to a tool call. The result must still pass the enforcement point.
///
/// The offer, resource and extensions are echoed from the permit, so a join repeats the first attempt's payment.
pub fn paid_request(unpaid: Request<Edit>, binding: Binding, permit: &Permit, signature: &Signature) -> Request<Bytes> {
    let Permit { receipt_id, action, echo, .. } = permit;
    let authorization = Authorization {
        from: action.payment.payer,
        to: action.payment.pay_to,
        value: U256::from(action.payment.amount),
        valid_after: U256::from(action.payment.valid_after),
        valid_before: U256::from(action.payment.valid_before),
        nonce: receipt_id.nonce(action.digest()),
    };
    let (resource, extensions, id) =
        (echo.resource.as_ref(), echo.extensions.as_ref(), receipt_id.payment_identifier());
    let payment = Payment::write(&echo.offer, resource, extensions, &authorization, signature.0.as_slice(), &id);
    match binding {
        Binding::Mcp => unpaid.map(|call| call.with_meta(meta::PAYMENT, &payment).finish()),
        Binding::Http => {
            let (mut request, mut value) = (unpaid.map(Edit::finish), header::encode(&payment));
            value.set_sensitive(true);
            request.headers_mut().insert(header::PAYMENT_SIGNATURE, value);
            request
        }
    }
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
        Ok(Signed { permitted, signature })
    }
}

impl Signed<'_> {
    pub fn into_request(self, call: &Call, host: &Host) -> Request<Bytes> {
        // A session may use an id once, and the unpaid call has used the agent's. Nor can the agent cancel this one.
        let id = format!("bursar-{}", hex::encode(host.entropy.bytes::<16>()));
        let unpaid =
            call.target.upstream.request(&call.admitted, Bytes::new()).map(|_| call.edit().with_id(&id.into()));
        paid_request(unpaid, self.permitted.binding, &self.permitted.permit, &self.signature)
    }
}
