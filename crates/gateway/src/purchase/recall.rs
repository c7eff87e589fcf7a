//! Asking the authority whether a call is a retry of an earlier purchase.

use bursar_config::ExposeSecret;
use bursar_identity::Identity;
use bursar_receipt::{PurchaseLookup, Refusal};

use crate::buyer::Buyer;
use crate::call::AgentCall;
use crate::refusal::unavailable;

impl Buyer {
    /// Asks the authority which of these calls, all made from one request, is a retry of an earlier purchase.
    pub(super) async fn recall(
        &self,
        calls: &[&AgentCall],
        identity: &Identity,
        only_if_paid: bool,
    ) -> Result<Option<usize>, Refusal> {
        for call in calls {
            self.memory.reports.flush_call(&identity.principal, || call.digest(), &self.peers).await?;
        }
        let (token, idempotency_key) = (identity.token().expose_secret().into(), calls[0].idempotency_key());
        let requests = calls.iter().map(|call| call.retry_identity()).collect();
        match self
            .peers
            .recall(PurchaseLookup { token, idempotency_key, requests, only_if_paid, sender: self.sender(calls[0]) })
            .await?
        {
            Some(index) if index >= calls.len() => Err(unavailable("The authority named a call that was not made")),
            index => Ok(index),
        }
    }
}
