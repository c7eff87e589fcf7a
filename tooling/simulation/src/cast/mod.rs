//! Everyone who is not Bursar, and the things that they buy and sell.

pub mod agent;
pub mod buyer;
pub mod liar;
pub mod tools;
pub mod vendor;

use alloy_primitives::Address;
use std::time::Duration;

use bytes::Bytes;
use http::{Request, Response, StatusCode, header::CONTENT_TYPE, request::Builder};
use serde_json::{Value, json};

use crate::{
    chain::token::{ASSET, SELLER, VENDOR},
    cluster::Role,
    letter::{Item, Site},
    plan::{DEAREST_UNITS, VALIDITY_SECONDS},
    world::World,
};

/// One of the gateway's targets.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shop {
    /// Bursar's paywall, in the MCP binding.
    Paywall,
    /// The same, in the HTTP binding.
    Paywall402,
    /// A vendor that runs its tool each time it sees a payment.
    Naive,
    /// A vendor that advertises `payment-identifier`.
    Modern,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tool {
    Cheap,
    Dear,
    Upfront,
}

impl Shop {
    pub const ALL: [Self; 4] = [Self::Paywall, Self::Paywall402, Self::Naive, Self::Modern];

    pub fn name(self) -> &'static str {
        ["paywall", "paywall402", "naive", "modern"][self as usize]
    }

    pub fn url(self) -> String {
        let site = if self.is_paywall() { Site::Role(Role::Paywall) } else { Site::Vendor };
        site.url(["/mcp", "/mcp/402", "/naive", "/modern"][self as usize])
    }

    pub fn payee(self) -> Address {
        if self.is_paywall() { SELLER } else { VENDOR }
    }

    pub fn is_paywall(self) -> bool {
        matches!(self, Self::Paywall | Self::Paywall402)
    }
}

impl Tool {
    pub const ALL: [Self; 3] = [Self::Cheap, Self::Dear, Self::Upfront];

    pub fn name(self) -> &'static str {
        ["cheap", "dear", "upfront"][self as usize]
    }

    pub fn price_units(self) -> u128 {
        [503, DEAREST_UNITS, 1009][self as usize]
    }

    pub fn settles_first(self) -> bool {
        self == Self::Upfront
    }
}

/// How long a job's tool runs.
fn working_time(world: &World, job: usize) -> Duration {
    if world.facts.lock().jobs[job].is_slow { world.dice.millis(3000..12_000) } else { world.dice.any_span(11) }
}

/// An element of `accepts`.
fn offer(shop: Shop, tool: Tool) -> Value {
    json!({
        "scheme": "exact",
        "network": ASSET.network,
        "amount": tool.price_units().to_string(),
        "asset": ASSET.address,
        "payTo": shop.payee(),
        "maxTimeoutSeconds": VALIDITY_SECONDS,
        "extra": {"name": ASSET.name, "version": ASSET.version},
    })
}

fn tool_call(request: Builder, tool: Tool, item: Item, meta: Value) -> Request<Bytes> {
    let params = json!({"name": tool.name(), "arguments": item, "_meta": meta});
    let body = json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params});
    let request =
        request.header(CONTENT_TYPE, "application/json").header("accept", "application/json, text/event-stream");
    request.body(body.to_string().into()).expect("the headers are plain text")
}

fn tool_result(id: &Value, text: &str, is_error: bool) -> Value {
    json!({"jsonrpc": "2.0", "id": id, "result": {"content": [{"type": "text", "text": text}], "isError": is_error}})
}

fn json_answer(status: StatusCode, body: &Value) -> Response<Bytes> {
    let answer = Response::builder().status(status).header(CONTENT_TYPE, "application/json");
    answer.body(body.to_string().into()).expect("the headers are plain text")
}
