//! Answering a bazaar's validator, which sends a plain GET or POST to the listed address and expects a 402 with terms.

use axum::body::Body;
use axum::extract::Request;
use bursar_mcp::Rejection;
use bursar_wire::json::{Object, Raw};
use bursar_wire::mcp::TOOLS_CALL;
use bursar_wire::x402::has_payment_header;
use http::header::ACCEPT;
use http::{HeaderMap, Method};
use serde_json::{Value, json};

use crate::binding::Binding;
use crate::inventory::Tools;
use crate::price::PriceInput;
use crate::seller::Seller;
use crate::server::McpServer;
use crate::settings::Settings;

impl Seller {
    /// Turns a validator's request into an unpaid call of a listed tool, in the binding that answers 402. The call then
    /// passes the same entry as any other. Any other request is returned as it came.
    pub(crate) async fn translate_validator(
        &self,
        server: &McpServer,
        binding: Binding,
        request: Request,
    ) -> Result<(Binding, Request), Rejection> {
        let may_be_one = self.settings.bazaar.is_some()
            && [Method::GET, Method::POST].contains(request.method())
            && !is_from_client(request.headers());
        let tools = server.state.tools.load_full().filter(|_| may_be_one);
        let Some(call) = tools.and_then(|tools| self.settings.sample_call(server, &tools)) else {
            return Ok((binding, request));
        };

        let (mut head, body) = request.into_parts();
        let (_, body) = self.settings.entry.receive_plain(Request::from_parts(head.clone(), body), &self.host).await?;
        let is_plain = |body: Object| !body.contains("jsonrpc");
        if !body.is_empty() && !Object::parse(&body).is_ok_and(is_plain) {
            return Ok((binding, Request::from_parts(head, body.into())));
        }
        head.method = Method::POST;
        Ok((Binding::Http, Request::from_parts(head, Body::from(call.to_string()))))
    }
}

impl Settings {
    /// A call of the first listed tool that has a price for its `example`, or for no arguments.
    pub(crate) fn sample_call(&self, server: &McpServer, tools: &Tools) -> Option<Value> {
        tools.keys().find_map(|name| {
            let price = self.listed_price(server, name)?;
            let arguments = Value::Object(price.example.clone().unwrap_or_default());
            let written = Raw::from(&arguments);
            let call = PriceInput { name, target: &server.name, arguments: Some(&written), ..PriceInput::default() };
            price.quote(&call, &self.offers).ok()??;
            let params = json!({ "name": name, "arguments": arguments });
            Some(json!({ "jsonrpc": "2.0", "id": 1, "method": TOOLS_CALL, "params": params }))
        })
    }
}

/// MCP has every client accept an event stream. A validator does not, and never pays.
fn is_from_client(headers: &HeaderMap) -> bool {
    let mut accepted = headers.get_all(ACCEPT).iter().filter_map(|value| value.to_str().ok());
    accepted.any(|types| types.to_ascii_lowercase().contains("text/event-stream"))
        || headers.keys().any(|name| name.as_str().starts_with("mcp-"))
        || has_payment_header(headers)
}
