//! The upstream's own description of its tools, read in whichever era of MCP it speaks.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use bursar_host::Host;
use bursar_mcp::{Answer, Limits, Upstream};
use bursar_wire::excerpt;
use bursar_wire::mcp::{Reply, SESSION_HEADER, STATELESS_VERSION, header_text, initialized};
use bytes::Bytes;
use http::{HeaderMap, Method, Request};
use serde_json::{Value, json};
use tokio::time::timeout;

use crate::own;

const PATIENCE: Duration = Duration::from_secs(30);
const MAX_PAGES: usize = 100;
const VERSION: &str = "mcp-protocol-version";

/// By name.
pub type Tools = BTreeMap<String, Arc<Tool>>;

pub struct Tool {
    /// Within the 500 characters that facilitators accept.
    pub description: Option<String>,
    pub input_schema: Value,
}

struct Conversation<'a> {
    upstream: &'a Upstream,
    limits: &'a Limits,
    host: &'a Host,
    /// The version and the session, once there has been a handshake.
    agreed: Option<HeaderMap>,
}

pub async fn list(upstream: &Upstream, limits: &Limits, host: &Host) -> Result<Tools, String> {
    let mut conversation = Conversation { upstream, limits, host, agreed: None };
    let listing = async {
        if let Ok(tools) = conversation.pages().await {
            return Ok(tools);
        }
        conversation.shake_hands().await?;
        let tools = conversation.pages().await;
        conversation.hang_up().await;
        tools
    };
    timeout(PATIENCE, listing).await.map_err(|_| format!("it took more than {PATIENCE:?}"))?
}

impl Conversation<'_> {
    async fn pages(&self) -> Result<Tools, String> {
        let (mut tools, mut params) = (Tools::new(), json!({}));
        for _ in 0..MAX_PAGES {
            let params_of_era = if self.agreed.is_some() { params } else { own::stateless(params) };
            let (_, page) = self.ask("tools/list", &params_of_era).await?;
            tools.extend(page["tools"].as_array().ok_or("its list has no `tools`")?.iter().filter_map(read));
            let Some(cursor) = page["nextCursor"].as_str() else { return Ok(tools) };
            params = json!({ "cursor": cursor });
        }
        Err(format!("its list has more than {MAX_PAGES} pages"))
    }

    async fn shake_hands(&mut self) -> Result<(), String> {
        self.agreed = Some(HeaderMap::new());
        let (headers, result) = self.ask("initialize", &own::introduction()).await?;
        let mut agreed = HeaderMap::new();
        agreed.insert(VERSION, header_text(result["protocolVersion"].as_str().ok_or("it names no version of MCP")?));
        if let Some(session) = headers.get(SESSION_HEADER) {
            agreed.insert(SESSION_HEADER, session.clone());
        }
        self.agreed = Some(agreed);
        self.send(self.request(initialized().to_string().into())).await.map(drop)
    }

    async fn hang_up(&self) {
        let mut request = self.request(Bytes::new());
        *request.method_mut() = Method::DELETE;
        if request.headers().contains_key(SESSION_HEADER) {
            let _ = self.send(request).await;
        }
    }

    async fn ask(&self, method: &str, params: &Value) -> Result<(HeaderMap, Value), String> {
        let mut request = self.request(own::request(&own::unguessable_id(self.host), method, params));
        if self.agreed.is_none() {
            request.headers_mut().insert(VERSION, header_text(STATELESS_VERSION));
            request.headers_mut().insert("mcp-method", header_text(method));
        }
        let mut answer = self.send(request).await?;
        let reply = answer.response(drop).await.map_err(|error| error.to_string())?;
        let result = Reply::parse(&reply).ok().as_ref().and_then(own::result);
        let result = result.ok_or_else(|| format!("it answered `{method}` with {} and no result", answer.status))?;
        Ok((answer.headers, result))
    }

    fn request(&self, body: Bytes) -> Request<Bytes> {
        let mut request = self.upstream.own_request(body);
        request.headers_mut().extend(self.agreed.clone().unwrap_or_default());
        request
    }

    async fn send(&self, request: Request<Bytes>) -> Result<Answer, String> {
        let answer = self.upstream.send(request, PATIENCE, self.host).await.map_err(|error| error.to_string())?;
        Ok(Answer::new(answer, self.limits))
    }
}

fn read(tool: &Value) -> Option<(String, Arc<Tool>)> {
    let description =
        tool["description"].as_str().filter(|text| !text.is_empty()).map(|text| excerpt(text, 499).into());
    let input_schema = Some(&tool["inputSchema"]).filter(|schema| schema.is_object())?.clone();
    Some((tool["name"].as_str()?.into(), Tool { description, input_schema }.into()))
}
