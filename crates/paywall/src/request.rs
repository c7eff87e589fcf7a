//! An admitted request that does not pass free.

use std::sync::Arc;

use bursar_mcp::{Admitted, Cancellation, CountedCall, RateExceeded};
use serde_json::{Value, json};

use crate::bazaar::{self, routes};
use crate::call::{Call, message_of};
use crate::inventory::Tool;
use crate::price::{Kind, Price, Quote};
use crate::seller::Seller;
use crate::server::ServerState;

/// The longest path that terms repeat. They must fit a header.
const MAX_RESOURCE_PATH_BYTES: usize = 512;

pub struct BuyerRequest {
    pub seller: Arc<Seller>,
    pub admitted: Admitted,
    pub call: Call,
    /// The JSON-RPC id.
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
    pub fn new(seller: Arc<Seller>, admitted: Admitted, call: Call, quote: Option<Arc<Quote>>) -> Self {
        let (id, cancellation, session_end) =
            (admitted.id().unwrap_or_default(), Default::default(), Default::default());
        let mut request = Self { seller, admitted, call, id, quote, cancellation, session_end, listed: None };
        if let Call::Mcp(server, _) = &request.call {
            let ServerState { cancellations, tools } = &*server.state;
            let name = request.mcp_tool().filter(|_| request.listed_price().is_some());
            request.listed = name.and_then(|name| tools.load().as_ref()?.get(name).cloned());
            request.cancellation = cancellations.register(&request.admitted);
            request.session_end = cancellations.register_session(&request.admitted);
        }
        request
    }

    /// The tool's name, if this is an MCP tool's call.
    pub fn mcp_tool(&self) -> Option<&str> {
        self.admitted.message.as_ref()?.tool()
    }

    pub fn price(&self) -> Option<&Price> {
        self.quote.as_ref().map(|quote| &*quote.price)
    }

    /// What the sale is called, cut to a length that suits a header, a log line and a column.
    ///
    /// Only a tool goes by its own name. Anything else goes by its price's pattern, since a URI or a path can be as
    /// private as an argument.
    pub fn tool(&self) -> String {
        let pattern = self.price().map(|price| format!(" {}", price.name)).unwrap_or_default();
        let name = match &self.call {
            Call::Mcp(server, _) => {
                let method = Kind::of(message_of(&self.admitted)).map_or("", Kind::method);
                server.qualified(&self.mcp_tool().map_or_else(|| format!("{method}{pattern}"), String::from))
            }
            Call::Api(call) => format!("{}{pattern}", call.api.name),
        };
        bursar_wire::one_line(&name, 128)
    }

    /// Counts it against `policies.rateLimits`.
    pub fn count_call(&self, payer: Option<String>) -> Result<CountedCall, RateExceeded> {
        let (entry, host) = (&self.seller.settings.entry, &self.seller.host);
        match &self.call {
            Call::Mcp(..) => entry.count_call(&self.admitted, payer, host),
            Call::Api(call) => entry.rate_limits().count(&call.rated(&self.admitted, payer), host),
        }
    }

    /// The `resource` of the terms, which says what is for sale.
    pub fn resource(&self) -> Value {
        let mut resource = self.listed_resource();
        let path = self.admitted.uri.path();
        if path.len() <= MAX_RESOURCE_PATH_BYTES {
            resource["url"] = json!(format!("{}{path}", self.seller.settings.public_url));
        }
        resource
    }

    /// The same as the facilitator is told it, with nothing of a path that the buyer chose.
    pub fn listed_resource(&self) -> Value {
        let (settings, described) = (&self.seller.settings, self.price().and_then(|price| price.description.clone()));
        let mut resource = match &self.call {
            Call::Mcp(..) => {
                let described = described.or_else(|| self.listed.as_ref()?.description.clone());
                let noun = if self.mcp_tool().is_some() { "tool" } else { "request" };
                json!({
                    "url": format!("{}{}", settings.public_url, self.admitted.uri.path()),
                    "description": described.unwrap_or_else(|| format!("The MCP {noun} {}", self.tool())),
                    "mimeType": "application/json",
                })
            }
            Call::Api(call) => json!({
                "url": format!("{}/http/{}{}", settings.public_url, call.api.name, routes::template(call)),
                "description": described.unwrap_or_else(|| format!("The API {}", self.tool())),
                "mimeType": "",
            }),
        };
        for (key, value) in settings.bazaar.iter().flatten() {
            resource[key] = value.clone();
        }
        resource
    }

    /// What the sale is called, if it is advertised.
    pub fn listed_name(&self) -> Option<String> {
        let is_listed = match self.call {
            Call::Mcp(..) => self.listed.is_some(),
            Call::Api(_) => self.listed_price().is_some(),
        };
        is_listed.then(|| self.tool())
    }

    /// The `bazaar` extension, if it is advertised.
    pub fn declaration(&self) -> Option<Value> {
        match &self.call {
            Call::Mcp(..) => Some(bazaar::declaration(self.mcp_tool()?, self.listed.as_ref()?, self.price()?)),
            Call::Api(call) => routes::declaration(call, self.listed_price()?),
        }
    }

    fn listed_price(&self) -> Option<&Price> {
        self.price().filter(|price| price.is_listed && self.seller.settings.bazaar.is_some())
    }

    /// Whether the buyer has cancelled the call, and its price allows that.
    pub fn is_cancelled(&self) -> bool {
        self.cancellation.token().is_cancelled() && self.price().is_some_and(|price| price.is_cancellable)
    }
}
