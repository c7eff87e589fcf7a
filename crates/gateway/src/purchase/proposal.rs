//! Describing a call to the authority.

use bursar_config::ExposeSecret;
use bursar_money::Address;
use bursar_receipt::{CallOrigin, Echo, Proposal, Terms};

use crate::buyer::Buyer;
use crate::call::AgentCall;
use crate::enforcement::Agent;
use crate::wait::is_hasty;

impl Buyer {
    /// The call as the authority is shown it, with nothing yet about a payment but the terms.
    pub fn proposal(&self, call: &AgentCall, agent: Agent, terms: Terms) -> Proposal {
        let headers = call.forwarded_headers();
        let headers =
            headers.iter().map(|(name, value)| (name.to_string(), String::from_utf8_lossy(value.as_bytes()).into()));
        Proposal {
            token: agent.identity.token().expose_secret().to_owned(),
            target: call.target.name.clone(),
            url: call
                .api_request()
                .map_or_else(|| call.target.upstream.url().to_string(), |api_request| api_request.url.to_string()),
            http_method: call.api_request().map(|api_request| api_request.parsed.method.clone()),
            body: call.body(),
            headers: headers.collect(),
            task: agent.task.map(str::to_owned),
            idempotency_key: call.idempotency_key(),
            payer: Address::ZERO,
            terms,
            echo: Echo::default(),
            selection: None,
            deadline_seconds: 0,
            sender: self.sender(call),
            objection: None,
            last_signed: None,
        }
    }

    pub(super) fn sender(&self, call: &AgentCall) -> CallOrigin {
        let (gateway, waited_ms) = (self.memory.heartbeats.gateway, call.wait.elapsed_ms(&self.host));
        CallOrigin {
            gateway,
            waited_ms,
            gives_up_silently: call.wait.gives_up_silently,
            is_hasty: is_hasty(&call.admitted),
            has_waited_for_turn: self.has_waited_for_turn(call),
            awaited_approval: call.awaited_approval(),
        }
    }
}
