//! Pinging the upstream before a payment is settled first, so that a buyer does not pay for a call that cannot run.

use std::time::Duration;

use bursar_host::{trace, undecoded_encoding};
use bursar_mcp::HeaderFilter;
use bursar_mcp::client::{Client, METHOD_NOT_FOUND};
use bursar_wire::mcp::Reply;
use http::StatusCode;
use tokio::time::timeout;

use crate::call::Call;
use crate::claim::Flow;
use crate::request::BuyerRequest;
use crate::run::{Answer, Failure, Run};
use crate::server::McpServer;
use crate::tool;

/// Every payment that is settled first stays valid for at least this long beyond `settleMargin`.
const TIMEOUT: Duration = Duration::from_secs(5);

/// Why the upstream would not run the call.
pub enum PingFailure {
    /// It is down, for this reason.
    Down(String),
    /// It refuses the caller's session or version of MCP. The client needs this response to recover.
    Refused(Answer),
}

/// Pings in the call's own session and version, and with its credential. `None` means that the call may go ahead.
pub async fn ping_upstream(request: &BuyerRequest) -> Option<PingFailure> {
    let timed_out = |_| Some(PingFailure::Down(format!("the upstream did not answer within {TIMEOUT:?}")));
    timeout(TIMEOUT, trace::call("ping", ping(request))).await.unwrap_or_else(timed_out)
}

async fn ping(request: &BuyerRequest) -> Option<PingFailure> {
    let settings = &request.seller.settings;
    let McpServer { name, upstream, .. } = match &request.call {
        Call::Mcp(server, _) => &**server,
        Call::Api(call) => {
            let pinged = call.api.ping(TIMEOUT, &request.seller.host).await;
            request.seller.shared.upstream_outages.note(&call.api.name, pinged.is_ok());
            return pinged.err().map(|_| PingFailure::Down("the upstream cannot be reached".into()));
        }
    };
    let client = Client::on_behalf_of(&request.admitted, upstream, settings.entry.limits(), &request.seller.host);
    let sent = client.ping(&request.admitted).await;
    request.seller.note_upstream(name, sent.as_ref().ok().map(|answer| answer.status));
    let Ok(mut answer) = sent else {
        return Some(PingFailure::Down("the upstream cannot be reached".into()));
    };
    if undecoded_encoding(&answer.headers).is_some() {
        return Some(PingFailure::Down("the upstream answers in an encoding that cannot be read".into()));
    }
    let reply = answer.response(drop).await.ok().and_then(|reply| Reply::parse(&reply).ok());
    // A server that does not implement the ping may still run its tools.
    let is_unsupported = answer.status == StatusCode::INTERNAL_SERVER_ERROR
        || reply.as_ref().and_then(Reply::error_code) == Some(METHOD_NOT_FOUND.into());
    if answer.status.is_success() || is_unsupported {
        return None;
    }
    let headers = HeaderFilter::Mcp.for_caller(&answer.headers);
    Some(match tool::classify_answer(answer.status, headers, reply.ok_or_else(String::new), request, Flow::First) {
        Run::Succeeded(refusal) | Run::Failed(Failure { answer: refusal, .. }) => PingFailure::Refused(refusal),
        Run::Down(cause) | Run::CutOff(cause) => PingFailure::Down(cause),
    })
}
