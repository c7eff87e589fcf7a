//! `bursar call` for a plain HTTP API: one request, whose answer goes to standard output.

use std::io::{self, IsTerminal, Write};
use std::time::Duration;

use anyhow::{Context, anyhow, bail};
use axum::body::Body;
use bursar_config::HttpUrl;
use bursar_gateway::read_402;
use bursar_host::{REFUSAL_HEADER, SendError, body};
use bursar_mcp::Quoter;
use bursar_wire::plain::METHODS;
use bursar_wire::{json, one_line};
use bytes::Bytes;
use futures_util::StreamExt;
use http::header::{ACCEPT, CONTENT_TYPE, LOCATION, WWW_AUTHENTICATE};
use http::{HeaderValue, Method, Response, StatusCode};
use serde_json::Value;

use super::payment::{describe_payment, price};
use crate::client::McpServer;
use crate::failure::mistake;
use crate::terminal::{escape_text, write_chunk};

/// An error's body is only quoted, so a long or slow one is left unread.
const ERROR_BYTES: usize = 64 << 10;
const ERROR_TIMEOUT: Duration = Duration::from_secs(5);

// What `call` sends to a plain HTTP API. A doc comment here would become the command's help.
#[derive(clap::Args)]
pub(super) struct RequestArgs {
    /// The method for a plain HTTP API: GET by default, or POST with --body
    #[arg(short = 'X', long, value_parser = read_method, conflicts_with_all = ["tool", "json"])]
    method: Option<Method>,
    /// The body for a plain HTTP API
    #[arg(short = 'd', long, value_name = "TEXT", conflicts_with_all = ["tool", "json"])]
    body: Option<String>,
    /// The body's content type
    #[arg(long, value_name = "TYPE", default_value = "application/json", requires = "body")]
    content_type: HeaderValue,
}

impl RequestArgs {
    /// Below `/http/`, a gateway would pass MCP's handshake on to an API, and pay for it.
    pub fn is_for_api(&self, url: &HttpUrl) -> bool {
        url.path().starts_with("/http/") || self.method.is_some() || self.body.is_some()
    }

    pub async fn send(&self, server: &McpServer, idempotency_key: Option<&str>) -> anyhow::Result<()> {
        let mut request = server.client()?.post(self.body.clone().map(Bytes::from).unwrap_or_default());
        *request.method_mut() =
            self.method.clone().unwrap_or(if self.body.is_some() { Method::POST } else { Method::GET });
        let key = idempotency_key.map(HeaderValue::try_from).transpose();
        let headers = request.headers_mut();
        headers.remove(CONTENT_TYPE);
        headers.insert(ACCEPT, HeaderValue::from_static("*/*"));
        headers.extend(self.body.as_ref().map(|_| (CONTENT_TYPE, self.content_type.clone())));
        if let Some(key) = key.map_err(|_| mistake("the idempotency key must be one line of text"))? {
            headers.insert("idempotency-key", key);
        }

        let (address, limits) = (server.address(), server.limits());
        let answer = server.send(request, limits.upstream_idle()).await.map_err(|error| match error {
            SendError::NotSent(why) => {
                anyhow!("nothing answers at {address}: {why}; check the address, and that `bursar serve` runs")
            }
            SendError::MaybeSent(why) => anyhow!("{address} gave no answer, and may have acted on the request: {why}"),
        })?;
        let payment = answer.headers().get("bursar-payment").and_then(|it| json::read::<Value>(it.as_bytes()).ok());
        let has_failed = answer.status().as_u16() >= 400;
        let outcome = if has_failed { explain(answer, server).await } else { print(answer).await };
        payment.inspect(|payment| eprintln!("{}", describe_payment(payment, has_failed)));
        outcome
    }
}

/// A terminal gets the body as escaped text, and anything else gets its bytes.
async fn print(answer: Response<Body>) -> anyhow::Result<()> {
    if let Some(address) = answer.headers().get(LOCATION) {
        eprintln!(
            "{}, with the location {}",
            answer.status(),
            one_line(&String::from_utf8_lossy(address.as_bytes()), 1000)
        );
    }
    let (mut chunks, is_terminal) = (answer.into_body().into_data_stream(), io::stdout().is_terminal());
    let mut unwritten = Vec::new();
    while let Some(chunk) = chunks.next().await {
        unwritten.extend_from_slice(&chunk.context("the answer broke off")?);
        // A character may be split between two chunks.
        let cut = unwritten.utf8_chunks().last().filter(|_| is_terminal).map_or(0, |last| last.invalid().len());
        let whole: Vec<_> = unwritten.drain(..unwritten.len() - cut).collect();
        write_chunk(if is_terminal { escape_text(&String::from_utf8_lossy(&whole)).into_bytes() } else { whole });
    }
    if is_terminal {
        write_chunk(format!("{}\n", String::from_utf8_lossy(&unwritten)));
    }
    io::stdout().flush().context("cannot write the output")
}

/// Always an error, which says what the answer's status means.
async fn explain(answer: Response<Body>, server: &McpServer) -> anyhow::Result<()> {
    let (status, headers, quoter) = (answer.status(), answer.headers().clone(), Quoter::of(&answer));
    let header = |name: &str| headers.get(name).and_then(|value| value.to_str().ok());
    if status == StatusCode::PAYMENT_REQUIRED {
        let terms = read_402(answer, &server.limits()).await.map(|challenge| price(&challenge.terms));
        bail!("this request costs {}; make it through a gateway, which pays", terms.unwrap_or_else(|_| "money".into()));
    }
    if status == StatusCode::UNAUTHORIZED {
        bail!(server.explain_401(header(WWW_AUTHENTICATE.as_str())));
    }
    let body = body::read_within(answer.into_body(), ERROR_BYTES, ERROR_TIMEOUT).await.unwrap_or_default();
    let refusal: Value = json::read(&body).unwrap_or_default();
    if let Some((code, message)) = header(REFUSAL_HEADER.as_str()).zip(refusal["error"]["message"].as_str()) {
        bail!("{}", one_line(&format!("{code}: {message}"), 1000));
    }
    let said = quoter.reason(&headers, &body).map(|said| format!(" and says \"{said}\"")).unwrap_or_default();
    bail!("{} answers {status}{said}", server.address())
}

pub(crate) fn read_method(text: &str) -> Result<Method, String> {
    let known = METHODS.into_iter().find(|method| method.eq_ignore_ascii_case(text));
    known.and_then(|method| method.parse().ok()).ok_or_else(|| format!("expected one of {}", METHODS.join(", ")))
}
