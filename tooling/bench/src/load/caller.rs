//! One call: its request, its payment, and whether the answer is the tool's.

use std::time::Duration;

use alloy_primitives::hex;
use anyhow::Context;
use bursar_host::{Client, REFUSAL_HEADER};
use bursar_testkit::wallet::Wallet;
use bursar_wire::x402::{header, identifier};
use bytes::Bytes;
use http::{HeaderValue, Request, Response};
use serde_json::{Value, json};

use super::args::Args;

const VERSION: &str = "2026-07-28";
const TIMEOUT: Duration = Duration::from_secs(120);

pub struct Caller {
    client: Client,
    head: http::request::Parts,
    tool: String,
    text: String,
    result_bytes: usize,
    /// The seller's terms, and a wallet for each connection, if calls are to be paid for.
    paying: Option<(Value, Vec<Wallet>)>,
}

impl Caller {
    /// With `--pay`, this makes one unpaid call to learn the seller's terms.
    pub async fn new(args: &Args) -> anyhow::Result<Self> {
        let mut head = Request::post(args.url.as_str())
            .header("content-type", "application/json")
            .header("accept", "application/json, text/event-stream")
            .header("mcp-protocol-version", VERSION)
            .header("mcp-method", "tools/call")
            .header("mcp-name", &args.tool);
        if let Some(token) = &args.token {
            head = head.header("authorization", format!("Bearer {token}"));
        }
        let (head, text) = (head.body(())?.into_parts().0, "a".repeat(args.argument_bytes));
        let (client, tool, result_bytes) = (Client::system(), args.tool.clone(), args.result_bytes);
        let mut caller = Self { client, head, tool, text, result_bytes, paying: None };
        if args.pay {
            let challenge = caller.send(0).await.map_err(anyhow::Error::msg)?;
            let terms = challenge.headers().get(header::PAYMENT_REQUIRED).context("the seller gave no terms")?;
            caller.paying = Some((header::decode(terms)?, (0..args.connections).map(|_| Wallet::random()).collect()));
        }
        Ok(caller)
    }

    /// Fails with the refusal's code, or with whatever else came in place of the result.
    pub async fn call(&self, number: u64) -> Result<(), String> {
        let answer = self.send(number).await?;
        if let Some(code) = answer.headers().get(REFUSAL_HEADER) {
            return Err(String::from_utf8_lossy(code.as_bytes()).into());
        }
        let reply: Value = serde_json::from_slice(answer.body()).unwrap_or_default();
        let length = reply["result"]["content"][0]["text"].as_str().map(str::len);
        let is_result = reply["id"] == number && length == Some(self.result_bytes);
        is_result.then_some(()).ok_or_else(|| format!("{} without the result", answer.status()))
    }

    async fn send(&self, number: u64) -> Result<Response<Bytes>, String> {
        let meta = json!({
            "io.modelcontextprotocol/protocolVersion": VERSION,
            "io.modelcontextprotocol/clientCapabilities": {},
        });
        let arguments = json!({ "call": number, "text": self.text, "resultBytes": self.result_bytes });
        let params = json!({ "name": self.tool, "arguments": arguments, "_meta": meta });
        let body = json!({ "jsonrpc": "2.0", "id": number, "method": "tools/call", "params": params });
        let mut request = Request::from_parts(self.head.clone(), Bytes::from(body.to_string()));
        request.headers_mut().extend(self.payment(number).map(|payment| (header::PAYMENT_SIGNATURE, payment)));
        self.client.fetch(request, usize::MAX, TIMEOUT).await.map_err(|error| error.to_string())
    }

    /// As a careful client writes it: with the seller's words echoed, and an id if the seller takes one.
    fn payment(&self, number: u64) -> Option<HeaderValue> {
        let (terms, wallets) = self.paying.as_ref()?;
        let mut payment = wallets[number as usize % wallets.len()].pay(&terms["accepts"][0]);
        payment["resource"] = terms["resource"].clone();
        if identifier::is_advertised(terms.get("extensions")) {
            payment["extensions"] = terms["extensions"].clone();
            payment["extensions"][identifier::NAME]["info"]["id"] = hex::encode(rand::random::<[u8; 16]>()).into();
        }
        Some(header::encode(&payment))
    }
}
