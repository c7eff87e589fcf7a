//! What a buyer asks for: a request to an MCP server, or to a plain HTTP API.

use std::sync::Arc;

use bursar_mcp::{Admitted, Arrival, HeaderFilter};
use bursar_wire::mcp::Message;
use sha2::{Digest as _, Sha256};

use crate::api::ApiCall;
use crate::binding::Binding;
use crate::claim::Digest;
use crate::price::PriceInput;
use crate::server::McpServer;

pub enum Call {
    /// The message itself is in the admitted request.
    Mcp(Arc<McpServer>, Binding),
    Api(Box<ApiCall>),
}

impl Call {
    pub fn binding(&self) -> Binding {
        match self {
            Self::Mcp(_, binding) => *binding,
            Self::Api(_) => Binding::Http,
        }
    }

    /// What makes two requests the same call.
    pub fn digest(&self, admitted: &Admitted) -> Digest {
        let server = match self {
            Self::Mcp(server, _) => server,
            Self::Api(call) => return call.digest(),
        };
        let message = message_of(admitted);
        let params = message.params_digest(&HeaderFilter::Mcp.for_upstream(&admitted.headers)).0;
        // A prompt can have the same name and arguments as a tool, and so can another server's tool.
        let method = if message.tool().is_some() { "" } else { message.method().unwrap_or_default() };
        match server.qualified(method) {
            scope if scope.is_empty() => params,
            scope => Sha256::new_with_prefix(params).chain_update(scope).finalize().into(),
        }
    }

    /// What a metered charge can read of it.
    pub fn price_input<'a>(&'a self, arrival: &'a Arrival, sale_name: &'a str) -> PriceInput<'a> {
        match self {
            Self::Mcp(server, _) => {
                PriceInput::of_message(arrival, &server.name, message_of(arrival).tool().unwrap_or(sale_name))
            }
            Self::Api(call) => call.price_input(arrival),
        }
    }
}

/// For a request to an MCP server that does not pass free.
pub fn message_of(arrival: &Arrival) -> &Message {
    arrival.message.as_ref().expect("only a message has a price")
}
