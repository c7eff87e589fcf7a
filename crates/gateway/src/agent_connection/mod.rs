//! The connection on which an agent is answered, and the two ways in which an agent stops listening.
//!
//! Under MCP 2026-07-28, and over plain HTTP, it closes the connection. In earlier versions it sends
//! `notifications/cancelled`, and may leave the connection open while ignoring whatever comes on it.

mod adapter;
mod http_responder;

use bursar_host::Host;
use bursar_mcp::{Arrival, Cancellation, Cancellations, Delivery, HeaderFilter, Incoming, Responder};
use bursar_receipt::Refusal;
use bursar_wire::mcp::Reply;
use bytes::Bytes;
use futures_util::future::Either;
use http::{HeaderMap, Response};
use serde_json::{Value, json};
use tokio::sync::oneshot;

use crate::http_api::Download;
use crate::refusal::{CallRefusal, CallSummary, allow_for_own_purchases};
pub use adapter::EraAdapter;
pub use http_responder::{HttpResponder, respond_http};

pub struct AgentConnection {
    transport: Transport,
    cancellation: Cancellation,
    /// Whether the request may also pay for a handshake or a list.
    has_own_purchases: bool,
    /// Set once the request has waited, for a person or for its turn: how many notices of progress the gateway has sent for it.
    waited: Option<u32>,
}

enum Transport {
    Mcp {
        responder: Responder,
        id: Value,
        adapter: Option<EraAdapter>,
    },
    Http(HttpResponder),
    /// The gateway itself waits for the answer, and never stops listening.
    Own {
        answer: oneshot::Sender<Response<Bytes>>,
        id: Value,
    },
}

impl AgentConnection {
    /// The connection for a tool call. It has an `adapter` if the gateway, and not the vendor, is the agent's MCP
    /// server.
    pub fn mcp(
        call: &Arrival,
        responder: Responder,
        adapter: Option<EraAdapter>,
        cancellations: &Cancellations,
    ) -> Self {
        let transport = Transport::Mcp { responder, id: call.id().unwrap_or_default(), adapter };
        Self { transport, cancellation: cancellations.register(call), has_own_purchases: false, waited: None }
    }

    pub fn http(responder: HttpResponder) -> Self {
        Self {
            transport: Transport::Http(responder),
            cancellation: Cancellation::default(),
            has_own_purchases: false,
            waited: None,
        }
    }

    /// The connection for a request of the gateway's own, and where its answer arrives. The response for a refusal has
    /// the [`Refusal`] among its extensions.
    pub fn own(request: &Arrival) -> (Self, oneshot::Receiver<Response<Bytes>>) {
        let (answer, answered) = oneshot::channel();
        let transport = Transport::Own { answer, id: request.id().unwrap_or_default() };
        (Self { transport, cancellation: Cancellation::default(), has_own_purchases: true, waited: None }, answered)
    }

    /// Says whether the request may also pay for a handshake or a list, which no refusal may then deny.
    pub fn with_own_purchases(self, has_own_purchases: bool) -> Self {
        Self { has_own_purchases, ..self }
    }

    /// The id of the agent's request, if that is JSON-RPC.
    pub fn id(&self) -> Option<&Value> {
        if let Transport::Mcp { id, .. } | Transport::Own { id, .. } = &self.transport { Some(id) } else { None }
    }

    /// Whether an agent is at the other end, and not the gateway itself.
    pub fn is_agents(&self) -> bool {
        !matches!(self.transport, Transport::Own { .. })
    }

    /// Notes that the request waits, after which its vendor may be asked again under another id.
    pub fn note_waiting(&mut self) {
        self.waited.get_or_insert(0);
    }

    /// The same, and says so if the client gave a `progress_token`.
    pub fn report_waiting(&mut self, progress_token: Option<&Value>, message: &str) {
        let sent = self.waited.get_or_insert(0);
        if let (Transport::Mcp { responder, .. }, Some(token)) = (&mut self.transport, progress_token) {
            *sent += 1;
            let params = json!({ "progressToken": token, "progress": waiting_progress(*sent), "message": message });
            let notification = json!({ "jsonrpc": "2.0", "method": "notifications/progress", "params": params });
            responder.interim(notification.to_string().as_bytes());
        }
    }

    /// Passes on a message that the vendor sent ahead of its response, in an answer with these headers.
    pub async fn interim(&mut self, message: &Incoming, headers: &HeaderMap) {
        let Transport::Mcp { responder, adapter, .. } = &mut self.transport else { return };
        if let (Incoming::Progress(progress), Some(sent @ 1..)) = (message, self.waited)
            && let Ok(progress) = bursar_wire::json::read::<Value>(progress)
            && progress["params"]["progress"].as_f64().is_some_and(|done| done <= waiting_progress(sent))
        {
            return;
        }
        if !responder.is_streaming() && adapter.is_none() {
            *responder.stream_headers() = HeaderFilter::Mcp.for_caller(headers);
        }
        responder.wait_for_room().await;
        responder.interim(message.bytes());
    }

    /// Resolves when the connection closes.
    pub fn closed(&self) -> impl Future<Output = ()> + Send + use<> {
        match &self.transport {
            Transport::Mcp { responder, .. } => Either::Left(responder.abandoned()),
            Transport::Http(responder) => Either::Right(Either::Left(responder.closed())),
            Transport::Own { .. } => Either::Right(Either::Right(std::future::pending())),
        }
    }

    /// Resolves when the agent stops listening, in either way.
    pub fn abandoned(&self) -> impl Future<Output = ()> + Send + use<> {
        let (closed, cancelled) = (self.closed(), self.cancellation.token().clone());
        async move {
            cancelled.run_until_cancelled(closed).await;
        }
    }

    pub async fn finish(self, response: Response<Bytes>) -> Delivery {
        let delivery = match self.transport {
            Transport::Mcp { responder, id, adapter: Some(adapter) } => {
                responder.finish(adapter.adapt(response, &id)).await
            }
            // The vendor was asked again under another id.
            Transport::Mcp { responder, id, .. } if self.waited.is_some() => {
                let with_id = |body: Bytes| Reply::parse(&body).map_or(body, |reply| reply.with_id(&id).to_bytes());
                responder.finish(response.map(with_id)).await
            }
            Transport::Mcp { responder, .. } => responder.finish(response).await,
            Transport::Http(responder) => responder.stream(&mut Download::buffered(response)).await,
            Transport::Own { answer, .. } => {
                answer.send(response).map_or(Delivery::Abandoned, |()| Delivery::Completed)
            }
        };
        if self.cancellation.token().is_cancelled() { Delivery::Abandoned } else { delivery }
    }

    /// Streams the answer to a plain HTTP request.
    pub async fn stream(self, download: &mut Download) -> Delivery {
        let Transport::Http(responder) = self.transport else {
            unreachable!("only a plain HTTP request has a download")
        };
        responder.stream(download).await
    }

    pub async fn refuse(self, refused: CallRefusal, call: CallSummary<'_>, host: &Host) {
        let response = self.refusal_response(refused, call, host);
        self.finish(response).await;
    }

    /// Logs and counts a refusal, and renders it for this connection.
    pub fn refusal_response(&self, mut refused: CallRefusal, call: CallSummary<'_>, host: &Host) -> Response<Bytes> {
        if self.has_own_purchases {
            refused.refusal.message = allow_for_own_purchases(&refused.refusal.message);
        }
        let Transport::Own { id, .. } = &self.transport else { return refused.answer(call, self.id(), host) };
        let refusal: Refusal = refused.refusal.clone();
        let mut response = refused.answer(call, Some(id), host);
        response.extensions_mut().insert(refusal);
        response
    }
}

/// MCP's progress must rise with each notice. A wait's stays next to nothing, so that the vendor's can follow it.
#[allow(clippy::float_arithmetic, reason = "progress is not money")]
fn waiting_progress(notices: u32) -> f64 {
    f64::from(notices) / 1e6
}
