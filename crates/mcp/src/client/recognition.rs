//! Finds out whether a URL is an MCP server's. It sends nothing but MCP's handshake and ping.

use std::time::Duration;

use bursar_host::{Host, SendError, body};
use bursar_wire::x402::Challenge;
use bursar_wire::{json, one_line};
use http::StatusCode;
use serde_json::Value;
use tokio::time::timeout;

use super::error::ClientError;
use super::http_client::Client;
use super::messages::METHOD_NOT_FOUND;
use crate::{Limits, Unusable, Upstream};

/// For all the requests together.
const TIMEOUT: Duration = Duration::from_secs(10);
/// An answer to a ping is far shorter.
const MAX_PING_ANSWER_BYTES: usize = 16 << 10;

/// What a server's answers show it to be.
#[derive(Debug)]
pub enum Recognized {
    /// An MCP server, of either era.
    Mcp,
    /// An MCP server that answers 401.
    ProtectedMcp,
    /// Something that does not speak MCP at this URL. It answered the handshake with this status.
    NotMcp(StatusCode),
    /// It answers 401, as either kind may.
    WantsCredential,
    /// It asks for payment first, as either kind may. These are its terms, if they can be read.
    WantsPayment(Option<Box<Challenge>>),
    /// It redirects to this address, which is safe to quote.
    Redirect(String),
    /// It gave no answer that tells. This says why, as a clause.
    Unknown(String),
}

/// Tries the handshake, with the upstream's own credential, and ends any session that it opens.
pub async fn recognize(upstream: &Upstream, host: &Host) -> Recognized {
    let is_silent = |_| Recognized::Unknown(format!("it did not answer within {TIMEOUT:?}"));
    timeout(TIMEOUT, shake_hands(upstream, host)).await.unwrap_or_else(is_silent)
}

async fn shake_hands(upstream: &Upstream, host: &Host) -> Recognized {
    let limits = Limits::default();
    let client = Client::new(upstream, &limits, host);
    let error = match client.connect().await {
        Ok(connection) => {
            client.disconnect(&connection).await;
            return Recognized::Mcp;
        }
        Err(error) => error,
    };
    match error {
        ClientError::Unreachable(SendError::NotSent(why) | SendError::MaybeSent(why)) => {
            Recognized::Unknown(format!("it does not answer ({})", one_line(&why, 300)))
        }
        ClientError::Unusable(Unusable::Redirect(address)) => Recognized::Redirect(address),
        ClientError::PaymentRequired(terms) => Recognized::WantsPayment(terms.ok()),
        ClientError::Unauthorized(challenge) => {
            // MCP has a server name its OAuth metadata there. Few other APIs do.
            let names_metadata = challenge.is_some_and(|it| it.contains("resource_metadata"));
            match names_metadata || answers_ping(upstream, host).await {
                true => Recognized::ProtectedMcp,
                false => Recognized::WantsCredential,
            }
        }
        // Any API may have a `result` in its answers.
        ClientError::UnknownVersion(version) if version == "null" => Recognized::NotMcp(StatusCode::OK),
        ClientError::UnknownVersion(_) => Recognized::Mcp,
        ClientError::NoResult { .. } if answers_ping(upstream, host).await => Recognized::Mcp,
        ClientError::NoResult { status, .. } if !could_be_either(status) => Recognized::NotMcp(status),
        error => Recognized::Unknown(error.to_string()),
    }
}

/// Whether it accepts or refuses a ping in JSON-RPC. An API that is JSON-RPC and not MCP does not know the method.
async fn answers_ping(upstream: &Upstream, host: &Host) -> bool {
    let Ok(answer) = upstream.send(upstream.ping(), TIMEOUT, host).await else { return false };
    let body = body::read_within(answer.into_body(), MAX_PING_ANSWER_BYTES, TIMEOUT).await.unwrap_or_default();
    let reply: Value = json::read(&body).unwrap_or_default();
    let is_refusal = reply["error"]["code"].as_i64().is_some_and(|code| code != i64::from(METHOD_NOT_FOUND));
    reply["jsonrpc"] == "2.0" && (reply["result"].is_object() || is_refusal)
}

/// These come from a proxy, a firewall or a crash, whatever the server speaks.
fn could_be_either(status: StatusCode) -> bool {
    matches!(status.as_u16(), 403 | 408 | 421 | 429 | 500 | 502..)
}
