//! An admitted request that does not pass free.

use std::sync::Arc;

use bursar_mcp::{Admitted, Cancellation};
use bursar_wire::mcp::Message;
use bytes::Bytes;
use http::Request;
use serde_json::{Value, json};

use crate::bazaar;
use crate::binding::Binding;
use crate::inventory::Tool;
use crate::price::{Kind, Price, Quote};
use crate::seller::Seller;

pub struct BuyerRequest {
    pub seller: Arc<Seller>,
    pub admitted: Admitted,
    pub binding: Binding,
    pub id: Value,
    /// `None` if the request is refused, or is the retry of a sale whose price has since been removed.
    pub quote: Option<Arc<Quote>>,
    pub cancellation: Cancellation,
    /// Cancelled if the buyer ends the call's session.
    pub session_end: Cancellation,
    /// What the upstream says of the tool, if it is advertised.
    listed: Option<Arc<Tool>>,
}

impl BuyerRequest {
    pub fn new(seller: Arc<Seller>, admitted: Admitted, binding: Binding, quote: Option<Arc<Quote>>) -> Self {
        let is_listed = seller.settings.bazaar.is_some() && quote.as_ref().is_some_and(|quote| quote.price.is_listed);
        let name = admitted.message.as_ref().and_then(Message::tool).filter(|_| is_listed);
        let listed = name.and_then(|name| seller.shared.tools.load().as_ref()?.get(name).cloned());
        let cancellation = seller.shared.cancellations.register(&admitted);
        let session_end = seller.shared.cancellations.register_session(&admitted);
        Self {
            seller,
            id: admitted.id().unwrap_or_default(),
            admitted,
            binding,
            quote,
            cancellation,
            session_end,
            listed,
        }
    }

    pub fn message(&self) -> &Message {
        self.admitted.message.as_ref().expect("only a message has a price")
    }

    pub fn price(&self) -> Option<&Price> {
        self.quote.as_ref().map(|quote| &*quote.price)
    }

    /// The tool's name, cut to a length that suits a header, a log line and a column.
    ///
    /// Any other request is named by its method and its price's pattern, since a URI can be as private as an argument.
    pub fn tool(&self) -> String {
        let method = Kind::of(self.message()).map_or("", Kind::method);
        let name = match (self.message().tool(), &self.quote) {
            (Some(tool), _) => tool.to_owned(),
            (None, Some(quote)) => format!("{method} {}", quote.price.name),
            (None, None) => method.to_owned(),
        };
        bursar_wire::one_line(&name, 128)
    }

    /// Another message for the upstream, in this call's session and without the headers that describe the call itself.
    pub fn side_request(&self, message: Bytes) -> Request<Bytes> {
        let mut request = self.seller.settings.upstream.request(&self.admitted, message);
        let repeats = |name: &str| ["mcp-method", "mcp-name"].contains(&name) || name.starts_with("mcp-param-");
        for name in self.admitted.headers.keys().filter(|name| repeats(name.as_str())) {
            request.headers_mut().remove(name);
        }
        request
    }

    /// The `resource` of the terms, which says what is for sale.
    pub fn resource(&self) -> Value {
        let described = self.price().and_then(|price| price.description.clone());
        let described = described.or_else(|| self.listed.as_ref()?.description.clone());
        let noun = if self.message().tool().is_some() { "tool" } else { "request" };
        let mut resource = json!({
            "url": format!("{}{}", self.seller.settings.public_url, self.admitted.uri.path()),
            "description": described.unwrap_or_else(|| format!("The MCP {noun} {}", self.tool())),
            "mimeType": "application/json",
        });
        for (key, value) in self.seller.settings.bazaar.iter().flatten() {
            resource[key] = value.clone();
        }
        resource
    }

    /// The tool's name, if it is advertised.
    pub fn listed_name(&self) -> Option<&str> {
        self.message().tool().filter(|_| self.listed.is_some())
    }

    /// The `bazaar` extension, if the tool is advertised.
    pub fn declaration(&self) -> Option<Value> {
        Some(bazaar::declaration(self.message().tool()?, self.listed.as_ref()?, self.price()?))
    }

    /// Whether the buyer has cancelled the call, and its price allows that.
    pub fn is_cancelled(&self) -> bool {
        self.cancellation.token().is_cancelled() && self.price().is_some_and(|price| price.is_cancellable)
    }
}
