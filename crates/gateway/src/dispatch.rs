//! A call after entry: it is witnessed, and then passed on free, bought, or joined to an earlier purchase.

use bursar_mcp::client::needs_reconnect;
use bursar_receipt::{Code, Refusal};

use crate::agent_connection::AgentConnection;
use crate::call::AgentCall;
use crate::purchase::{UnpaidAnswer, witness};
use crate::refusal::refused_by;
use crate::refusal_limit::AskedAs;
use crate::state::GatewayState;
use crate::unless;

impl GatewayState {
    /// Answers one call, with at most one payment. It runs detached, so it outlives an agent that hangs up.
    pub async fn answer(&self, call: &AgentCall, mut connection: AgentConnection) {
        while let Some(approved) = self.answer_once(call, connection).await {
            connection = approved;
        }
    }

    async fn answer_once(&self, call: &AgentCall, mut connection: AgentConnection) -> Option<AgentConnection> {
        // 2. Witness. No money is committed yet, so a closed connection cancels the call, as it would at the vendor.
        let closed = connection.closed();
        let witnessing =
            async { witness(call, self.screen(call).await?, &self.settings, &self.host, Some(&mut connection)).await };
        let unpaid = unless(closed, witnessing).await?;
        self.dispatch(unpaid, call, connection).await
    }

    /// Passes on what was free, and buys what has a price. Where there is neither, the call may be a retry.
    ///
    /// It gives the connection back if the call has waited, for a person's approval or for its turn, and is to start again.
    pub async fn dispatch(
        &self,
        unpaid: Result<UnpaidAnswer, Refusal>,
        call: &AgentCall,
        mut connection: AgentConnection,
    ) -> Option<AgentConnection> {
        if let (true, Some(buyer), Some(identity)) =
            (has_no_result_or_terms(&unpaid), &self.buyer, &call.admitted.caller)
        {
            connection = Box::pin(buyer.rejoin(call, identity, unpaid.as_ref().err(), connection)).await?;
        }
        match unpaid {
            Ok(UnpaidAnswer::Free(response) | UnpaidAnswer::Declined(response)) => {
                _ = connection.finish(response).await
            }
            Ok(UnpaidAnswer::Download(mut download)) => _ = connection.stream(&mut download).await,
            Ok(UnpaidAnswer::Priced(witnessed)) => match self.buyer_for(&call.admitted) {
                Ok((buyer, identity)) => {
                    let refused = buyer.buy(call, &identity, &witnessed, connection).await?;
                    return self.refuse_or_wait(refused, &[call]).await;
                }
                Err(rejection) => _ = connection.finish(rejection.into()).await,
            },
            Err(mut refusal) => {
                // Screening has counted its own refusals.
                if let (Code::UnsupportedTerms, Some(buyer)) = (refusal.code, &self.buyer) {
                    refusal = buyer.limit_refusal(call, AskedAs::Call, refusal);
                }
                connection.refuse(refusal.into(), call.summary(), &self.host).await
            }
        }
        None
    }
}

/// Whether the vendor gave neither a result nor terms, so that an earlier purchase should be looked for. Errors that
/// the agent must fix first, such as an expired session, do not count.
fn has_no_result_or_terms(unpaid: &Result<UnpaidAnswer, Refusal>) -> bool {
    match unpaid {
        Ok(UnpaidAnswer::Free(_) | UnpaidAnswer::Priced(_)) => false,
        Ok(UnpaidAnswer::Declined(answer)) => !needs_reconnect(answer),
        Ok(UnpaidAnswer::Download(download)) => !download.head.status().is_success(),
        Err(refusal) => match refusal.code {
            Code::Unavailable | Code::UnsupportedTerms | Code::RateLimited => true,
            Code::Frozen => false,
            // A deny rule, or any refusal to buy the handshake.
            code => matches!(refused_by(code), "authority" | "signer"),
        },
    }
}
