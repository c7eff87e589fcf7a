//! The way back to the agent, and the two ways in which an agent stops listening.
//!
//! Under MCP 2026-07-28, and over plain HTTP, it closes the connection. In earlier versions it sends
//! `notifications/cancelled`, and may leave the connection open while ignoring whatever comes on it.

mod bridge;
mod outlet;

use bursar_host::Host;
use bursar_mcp::{Arrival, Cancellation, Cancellations, Delivery, HeaderFilter, Incoming, Responder};
use bytes::Bytes;
use futures_util::future::Either;
use http::{HeaderMap, Response};
use serde_json::Value;

use crate::plain::Download;
use crate::refusal::{About, Refused};
pub use bridge::Bridge;
pub use outlet::{Outlet, respond_plainly};

pub struct Line {
    way: Way,
    cancellation: Cancellation,
}

enum Way {
    Mcp { responder: Responder, id: Value, bridge: Option<Bridge> },
    Plain(Outlet),
}

impl Line {
    /// The line for a tool call. It has a `bridge` if the gateway, and not the vendor, is the agent's MCP server.
    pub fn mcp(call: &Arrival, responder: Responder, bridge: Option<Bridge>, calls: &Cancellations) -> Self {
        let way = Way::Mcp { responder, id: call.id().unwrap_or_default(), bridge };
        Self { way, cancellation: calls.register(call) }
    }

    pub fn plain(outlet: Outlet) -> Self {
        Self { way: Way::Plain(outlet), cancellation: Cancellation::default() }
    }

    /// The id of the agent's request, if that is JSON-RPC.
    pub fn id(&self) -> Option<&Value> {
        if let Way::Mcp { id, .. } = &self.way { Some(id) } else { None }
    }

    /// Passes on a message that the vendor sent ahead of its response, in an answer with these headers.
    pub async fn interim(&mut self, message: &Incoming, headers: &HeaderMap) {
        let Way::Mcp { responder, bridge, .. } = &mut self.way else { return };
        if !responder.is_streaming() && bridge.is_none() {
            *responder.stream_headers() = HeaderFilter::Mcp.for_caller(headers);
        }
        responder.wait_for_room().await;
        responder.interim(message.bytes());
    }

    /// Resolves when the connection closes.
    pub fn closed(&self) -> impl Future<Output = ()> + Send + use<> {
        match &self.way {
            Way::Mcp { responder, .. } => Either::Left(responder.abandoned()),
            Way::Plain(outlet) => Either::Right(outlet.closed()),
        }
    }

    /// Resolves when the agent stops listening, in either way.
    pub fn gone(&self) -> impl Future<Output = ()> + Send + use<> {
        let (closed, cancelled) = (self.closed(), self.cancellation.token().clone());
        async move {
            cancelled.run_until_cancelled(closed).await;
        }
    }

    pub async fn finish(self, response: Response<Bytes>) -> Delivery {
        let delivery = match self.way {
            Way::Mcp { responder, id, bridge: Some(bridge) } => responder.finish(bridge.adapt(response, &id)).await,
            Way::Mcp { responder, .. } => responder.finish(response).await,
            Way::Plain(outlet) => outlet.pour(&mut Download::held(response)).await,
        };
        if self.cancellation.token().is_cancelled() { Delivery::Abandoned } else { delivery }
    }

    /// Streams the answer to a plain HTTP request.
    pub async fn pour(self, download: &mut Download) -> Delivery {
        let Way::Plain(outlet) = self.way else { unreachable!("only a plain HTTP request has a download") };
        outlet.pour(download).await
    }

    pub async fn refuse(self, refused: Refused, about: About<'_>, host: &Host) {
        let response = refused.answer(about, self.id(), host);
        self.finish(response).await;
    }
}
