//! Passing on a request that costs nothing.

use std::sync::Arc;

use axum::body::Body;
use axum::response::{IntoResponse, Response};
use bursar_host::body::next_chunk;
use bursar_host::{SendError, trace};
use bursar_mcp::{Admitted, Rejection};
use futures_util::stream;
use http::{HeaderMap, Method, StatusCode};

use crate::api::{ApiAnswer, ApiCall, Sender, Sent};
use crate::names::ROLE;
use crate::seller::Seller;
use crate::server::McpServer;
use crate::{free, listing};

impl Seller {
    pub(crate) async fn pass_to_server(
        self: &Arc<Self>,
        server: &Arc<McpServer>,
        admitted: &Admitted,
    ) -> Result<Response, Rejection> {
        // The upstream knows a priced call by another id, so the sale tells it.
        if server.state.cancellations.cancel(admitted) {
            return Ok(StatusCode::ACCEPTED.into_response());
        }
        if admitted.method == Method::DELETE {
            server.state.cancellations.end_session(admitted);
        }
        self.settings.entry.count_relayed(admitted, &self.host)?;
        self.note_departure(admitted).await;
        let answer = if admitted.rpc_method() == Some("tools/list") {
            let (seller, own) = (self.clone(), server.clone());
            server
                .upstream
                .relay_listing(admitted, &self.host, move |tool| listing::add_price(tool, &own, &seller))
                .await
        } else {
            server.upstream.relay(admitted, &self.host).await
        };
        self.note_upstream(&server.name, answer.as_ref().ok().map(Response::status));
        let answer = answer?;
        if admitted.message.as_ref().is_some_and(|message| server.catalogue.returns_content(message)) {
            return Ok(answer);
        }
        Ok(free::only_mcp(answer, admitted, server, self.settings.entry.limits()).await)
    }

    /// The answer is streamed, and may be of any size.
    pub(crate) async fn pass_to_api(&self, call: &ApiCall, admitted: &Admitted) -> Result<Response, Rejection> {
        let (entry, offers, host) = (&self.settings.entry, &self.settings.offers, &self.host);
        entry.keep_count(entry.rate_limits().count(&call.rated(admitted, None), host), admitted, host)?;
        let sender = Sender { admitted, sale_headers: HeaderMap::new(), offers, entry, host };
        let sent = trace::call("relay", sender.send(call)).await;
        self.note_upstream(&call.api.name, sent.as_ref().ok().map(|sent| sent.response.status()));
        let Sent { response, .. } = sent.map_err(|error| {
            if host.should_log(&("unreachable", &call.api.name)) {
                tracing::warn!(role = ROLE, api = call.api.name, %error, "cannot reach an upstream");
            }
            let reason = match error {
                SendError::NotSent(_) => "the upstream cannot be reached; try again",
                SendError::MaybeSent(_) => "the upstream gave no answer, and may have acted on the request",
            };
            admitted.unavailable(reason, host)
        })?;
        if call.api.refuses_paywall(response.status(), host) {
            return Err(admitted.unavailable(&format!("the API answered {}", response.status()), host));
        }
        // What one caller gets free may have a price for another, or be closed to them.
        let may_be_cached = admitted.caller.is_none() && call.route().is_ok_and(|route| route.price.is_none());
        let (head, idle) =
            (ApiAnswer::new(&response, &call.api, may_be_cached, host).head, entry.limits().upstream_idle());
        let pieces = stream::try_unfold(response.into_body(), move |mut body| async move {
            next_chunk(&mut body, idle).await.map(|piece| piece.map(|piece| (piece, body)))
        });
        Ok(head.map(|()| Body::from_stream(pieces)))
    }
}
