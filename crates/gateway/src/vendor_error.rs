//! Why one of the gateway's own requests to a vendor failed, in words for an agent.

use bursar_host::Host;
use bursar_mcp::Upstream;
use bursar_mcp::client::ClientError;

use crate::ROLE;
use crate::purchase::{WANTS_CREDENTIAL, no_response, not_reached};
use crate::refusal::quoted;

/// Why a vendor gave no result. Each holds a sentence without its full stop.
#[derive(Debug, thiserror::Error)]
pub enum VendorError {
    #[error("{0}")]
    Unavailable(String),
    /// An operator has frozen the vendor, so it was not asked.
    #[error("{0}")]
    Frozen(String),
}

impl VendorError {
    /// The cause of a failed connection may name internal addresses, so it goes to the log and not to the agent.
    pub fn new(error: ClientError, upstream: &Upstream, host: &Host) -> Self {
        Self::Unavailable(match error {
            ClientError::Unreachable(error) => {
                tracing::warn!(role = ROLE, site = upstream.url().site(), %error, "cannot reach a vendor");
                not_reached(upstream, host).into()
            }
            ClientError::Unreadable(error) => no_response(&error),
            ClientError::Unauthorized(_) => WANTS_CREDENTIAL.into(),
            ClientError::PaymentRequired(_) => {
                "The vendor charges for discovery, and the gateway pays for tool calls only".into()
            }
            ClientError::NoResult { needs_reconnect: true, status, .. } => {
                format!("The vendor answered {status}, and may not be an MCP server")
            }
            ClientError::NoResult { method, message: Some(message), .. } => {
                format!("The vendor answered {method} with \"{}\"", quoted(&message))
            }
            ClientError::NoResult { method, status, .. } => {
                format!("The vendor answered {method} with {status} and no result")
            }
            ClientError::UnknownVersion(version) => format!("The vendor speaks MCP {}", quoted(&version)),
            ClientError::MalformedList => "The vendor's list has no `tools`".into(),
            ClientError::ListTooLarge(limit) => format!("The vendor's list is over `limits.heldResult` ({limit})"),
            ClientError::TooManyPages(limit) => format!("The vendor's list has more than {limit} pages"),
        })
    }
}
