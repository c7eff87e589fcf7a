//! Asking the upstream a free question, before a buyer pays up front for a call that it would turn away.

use std::time::Duration;

use bursar_host::trace;
use bursar_mcp::{Answer, Crossing};
use bursar_wire::mcp::{Reply, STATELESS_VERSION, header_text, meta};
use bytes::Bytes;
use http::{Request, Response, StatusCode};
use serde_json::{Map, Value, json};
use tokio::time::timeout;

use crate::call::Call;
use crate::own::{self, METHOD_NOT_FOUND};
use crate::tool::{self, Run};

/// What every payment that is settled first has to spare, beyond `settleMargin`.
const PATIENCE: Duration = Duration::from_secs(5);

/// Why the call would get nowhere.
pub enum Obstacle {
    Down(String),
    /// The upstream refuses the caller's session or version of MCP, in words that a client acts on.
    Refused(Box<Response<Reply>>),
}

pub async fn obstacle(call: &Call) -> Option<Obstacle> {
    let silence = |_| Some(Obstacle::Down(format!("the upstream did not answer within {PATIENCE:?}")));
    timeout(PATIENCE, trace::call("knock", knock(call))).await.unwrap_or_else(silence)
}

async fn knock(call: &Call) -> Option<Obstacle> {
    let (upstream, limits) = (&call.shop.settings.upstream, call.shop.settings.entry.limits());
    let Ok(answer) = upstream.send(question(call), Duration::MAX, &call.shop.host).await else {
        return Some(Obstacle::Down("the upstream cannot be reached".into()));
    };
    let mut answer = Answer::new(answer, limits);
    let reply = answer.response(drop).await.ok().and_then(|reply| Reply::parse(&reply).ok());
    // A server that only stumbles over this question may still run its tools.
    let has_stumbled = answer.status == StatusCode::INTERNAL_SERVER_ERROR
        || reply.as_ref().and_then(Reply::error_code) == Some(METHOD_NOT_FOUND.into());
    if answer.status.is_success() || has_stumbled {
        return None;
    }
    Some(match tool::judge(answer.status, Crossing::Mcp.back(&answer.headers), reply.ok_or_else(String::new), call) {
        Run::Answered(refusal) => Obstacle::Refused(refusal),
        Run::Down(cause) | Run::CutOff(cause) => Obstacle::Down(cause),
    })
}

/// In the call's own session and version, and with its credential.
fn question(call: &Call) -> Request<Bytes> {
    let version = call.message().meta(meta::PROTOCOL_VERSION).and_then(Value::as_str);
    let (method, params) = if version.is_some_and(|version| version >= STATELESS_VERSION) {
        let repeat = |key: &str| Some((key.to_owned(), call.message().meta(key)?.clone()));
        let keys = [meta::PROTOCOL_VERSION, meta::CLIENT_CAPABILITIES, meta::CLIENT_INFO];
        ("server/discover", json!({ "_meta": keys.into_iter().filter_map(repeat).collect::<Map<_, _>>() }))
    } else {
        ("ping", json!({}))
    };
    let mut request = call.beside(own::request(&own::unguessable_id(&call.shop.host), method, &params));
    request.headers_mut().insert("mcp-method", header_text(method));
    request
}
