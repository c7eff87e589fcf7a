//! Watching whether the facilitator answers at all, for the trouble `FacilitatorDown`.

use std::sync::Arc;

use bytes::Bytes;
use http::Method;
use tokio::time::timeout;

use crate::outage::{PROBE_TIMEOUT, ProbeFailure};
use crate::seller::Seller;

impl Seller {
    /// Notes whether a request got a usable answer from the facilitator. A refusal is one.
    pub(crate) fn note_facilitator(&self, has_answered: bool) {
        self.shared.facilitator_outages.note(&self.settings.facilitator.name(), has_answered);
    }

    /// One round. While the facilitator answers requests, it sends nothing.
    pub(crate) async fn watch_facilitator(self: Arc<Self>) {
        let (outages, name) = (&self.shared.facilitator_outages, self.settings.facilitator.name());
        outages.keep_only(&[&name]);
        outages.check(&name, true, self.probe_facilitator()).await;
    }

    /// One that refuses the seller's account is up, and has a trouble of its own.
    async fn probe_facilitator(&self) -> Result<(), ProbeFailure> {
        let facilitator = &self.settings.facilitator;
        let asking = facilitator.ask(Method::GET, "supported", Bytes::new(), &self.host);
        let cause = match timeout(PROBE_TIMEOUT, asking).await {
            Ok(Ok(answer)) if !answer.status().is_server_error() => return Ok(()),
            Ok(Ok(answer)) => facilitator.fault_in("supported", &answer).detail,
            Ok(Err(fault)) => fault.detail,
            Err(_) => format!("no answer came within {PROBE_TIMEOUT:?}"),
        };
        let (name, cause) = (facilitator.name(), cause.trim_end_matches('.'));
        let message = format!(
            "The facilitator {name} cannot be used: {cause}. Nothing can be sold until it is back, or `facilitator.url` \
             names another."
        );
        // No call of a buyer's keeps a facilitator busy for long.
        Err(ProbeFailure { message, is_silent: false })
    }
}
