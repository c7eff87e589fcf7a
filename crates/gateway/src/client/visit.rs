//! The gateway's own requests to a vendor: greeting it and reading its list. None is ever paid for.

use std::time::Duration;

use bursar_host::Host;
use bursar_mcp::{Admitted, Answer, AnswerError, Limits, Upstream};
use bursar_wire::json::DEFAULT_DEPTH;
use bursar_wire::mcp::{Message, SESSION_HEADER, SESSION_VERSIONS, STATELESS_VERSION, initialized};
use bursar_wire::x402::Challenge;
use bytes::Bytes;
use http::{HeaderMap, Method, Request, Response, StatusCode};
use serde_json::{Value, json};

use super::{Link, fresh_id, implementation};
use crate::purchase::{no_response, not_reached};
use crate::refusal::quoted;

const MAX_PAGES: usize = 200;
/// For a message whose answer nobody waits for.
const PATIENCE: Duration = Duration::from_secs(5);

/// A vendor, and the credential to show it. Whoever uses one bounds the time.
pub struct Visit<'a> {
    pub upstream: &'a Upstream,
    /// A POST to the vendor with no body and none of MCP's headers.
    pub blank: Request<Bytes>,
    pub limits: &'a Limits,
    pub host: &'a Host,
}

/// Why a vendor gave no result. Each is a sentence, less its full stop.
#[derive(Debug, thiserror::Error)]
pub enum Trouble {
    #[error("{0}")]
    Down(String),
    /// It has forgotten the session, or does not speak this era.
    #[error("The vendor answered {0}, and may not be an MCP server")]
    Unlinked(StatusCode),
    #[error("The vendor charges for discovery, and the gateway pays for tool calls only")]
    Charges(Option<Box<Challenge>>),
    #[error("{0}")]
    Refused(String),
    /// It was not asked.
    #[error("{0}")]
    Frozen(String),
}

impl<'a> Visit<'a> {
    /// A visit on behalf of whoever sent `request`.
    pub fn on_behalf(request: &Admitted, upstream: &'a Upstream, limits: &'a Limits, host: &'a Host) -> Self {
        let mut blank = upstream.request(request, Bytes::new());
        let is_the_agents = |name: &str| name.starts_with("mcp-") || ["payment-signature", "x-payment"].contains(&name);
        let kept = blank.headers().iter().filter(|(name, _)| !is_the_agents(name.as_str()));
        *blank.headers_mut() = kept.map(|(name, value)| (name.clone(), value.clone())).collect();
        Self { upstream, blank, limits, host }
    }

    /// Finds out which era the vendor speaks, and opens a session if it needs one.
    pub async fn greet(&self) -> Result<Link, Trouble> {
        let is_stateless =
            |versions: &Value| versions.as_array().is_some_and(|all| all.contains(&STATELESS_VERSION.into()));
        match self.ask(&Link::Stateless, "server/discover", json!({})).await {
            Ok((found, ..)) if is_stateless(&found["supportedVersions"]) => return Ok(Link::Stateless),
            Err(trouble @ Trouble::Down(_)) => return Err(trouble),
            _ => {}
        }
        let version = SESSION_VERSIONS[0];
        let hello = json!({ "protocolVersion": version, "capabilities": {}, "clientInfo": implementation() });
        let (agreed, headers, _) = self.ask(&Link::Session { version, id: None }, "initialize", hello).await?;
        let agreed = &agreed["protocolVersion"];
        // The oldest has no Streamable HTTP, but servers that do have it still name it.
        let version = SESSION_VERSIONS.into_iter().chain(["2024-11-05"]).find(|version| agreed == version);
        let unknown = || Trouble::Refused(format!("The vendor speaks MCP {}", quoted(&agreed.to_string())));
        let link = Link::Session { version: version.ok_or_else(unknown)?, id: headers.get(SESSION_HEADER).cloned() };
        self.tell(&link, initialized()).await;
        Ok(link)
    }

    /// Every page of its tools.
    pub async fn list(&self, link: &Link) -> Result<Vec<Value>, Trouble> {
        let (mut tools, mut params, mut size_bytes) = (Vec::new(), json!({}), 0);
        for _ in 0..MAX_PAGES {
            let (mut page, _, page_bytes) = self.ask(link, "tools/list", params).await?;
            size_bytes += page_bytes;
            if size_bytes > self.limits.held_result() {
                let limit = self.limits.held_result;
                return Err(Trouble::Refused(format!("The vendor's list is over `limits.heldResult` ({limit})")));
            }
            let listed = page.get_mut("tools").and_then(Value::as_array_mut);
            tools.append(listed.ok_or_else(|| Trouble::Refused("The vendor's list has no `tools`".into()))?);
            let Some(cursor) = page["nextCursor"].as_str() else { return Ok(tools) };
            params = json!({ "cursor": cursor });
        }
        Err(Trouble::Refused(format!("The vendor's list has more than {MAX_PAGES} pages")))
    }

    /// Sends a notification or a response. If it is lost, so be it.
    pub fn tell(&self, link: &Link, message: Value) -> impl Future<Output = ()> + Send + use<> {
        self.post(link, self.blank.clone().map(|_| message.to_string().into()))
    }

    /// Ends a session.
    pub fn leave(&self, link: &Link) -> impl Future<Output = ()> + Send + use<> {
        let mut request = self.blank.clone();
        *request.method_mut() = Method::DELETE;
        self.post(link, request)
    }

    /// A request of the gateway's own.
    pub fn request(&self, link: &Link, method: &'static str, params: Value) -> Request<Bytes> {
        let json = json!({ "jsonrpc": "2.0", "id": fresh_id(self.host), "method": method, "params": params });
        let message = Message::parse(json.to_string().into(), 2 * DEFAULT_DEPTH + 2).expect("it is one request");
        link.carry(self.blank.clone().map(|_| message.edit()), method, message.name()).map(|edit| edit.finish())
    }

    /// The answer, with its JSON-RPC response as the body. A 402 is [`Trouble::Charges`].
    pub async fn exchange(&self, request: Request<Bytes>) -> Result<Response<Bytes>, Trouble> {
        let sent = self.upstream.send(request, self.limits.upstream_idle(), self.host).await;
        let sent = sent.map_err(|error| {
            tracing::warn!(role = crate::ROLE, site = self.upstream.url().site(), %error, "cannot reach a vendor");
            Trouble::Down(not_reached(self.upstream, self.host).into())
        })?;
        let mut answer = Answer::new(sent, self.limits);
        let body = answer.response(drop).await.and_then(|body| AnswerError::unless_shallow(body, self.limits));
        let body = body.map_err(|error| Trouble::Refused(no_response(&error)))?;
        if answer.status == StatusCode::PAYMENT_REQUIRED {
            return Err(Trouble::Charges(Challenge::in_402(&answer.headers, &body).ok().map(Box::new)));
        }
        let mut response = Response::new(body);
        (*response.status_mut(), *response.headers_mut()) = (answer.status, answer.headers);
        Ok(response)
    }

    /// The result, the answer's headers and its size.
    async fn ask(
        &self,
        link: &Link,
        method: &'static str,
        params: Value,
    ) -> Result<(Value, HeaderMap, usize), Trouble> {
        let answer = self.exchange(self.request(link, method, params)).await?;
        if has_lost_its_link(&answer) {
            return Err(Trouble::Unlinked(answer.status()));
        }
        let (head, body) = answer.into_parts();
        let mut json: Value = serde_json::from_slice(&body).unwrap_or_default();
        if let Some(result) = json.get_mut("result").filter(|result| result.is_object() && head.status.is_success()) {
            return Ok((result.take(), head.headers, body.len()));
        }
        Err(Trouble::Refused(match json["error"]["message"].as_str() {
            _ if head.status == StatusCode::UNAUTHORIZED => crate::purchase::WANTS_CREDENTIAL.into(),
            Some(words) => format!("The vendor answered {method} with \"{}\"", quoted(words)),
            None => format!("The vendor answered {method} with {} and no result", head.status),
        }))
    }

    fn post(&self, link: &Link, mut request: Request<Bytes>) -> impl Future<Output = ()> + Send + use<> {
        link.address(request.headers_mut());
        let (upstream, host) = (self.upstream.clone(), self.host.clone());
        async move { drop(upstream.send(request, PATIENCE, &host).await) }
    }
}

/// Whether a vendor turned a request away, unrun, for its session, version or headers. MCP asks for a 404 when a
/// session has ended, and many servers give a 400.
pub fn has_lost_its_link(answer: &Response<Bytes>) -> bool {
    const ABOUT_THE_CALL: [i32; 2] = [-32602, -32021];
    [StatusCode::BAD_REQUEST, StatusCode::NOT_FOUND].contains(&answer.status()) && {
        let json: Value = serde_json::from_slice(answer.body()).unwrap_or_default();
        json["result"].is_null() && ABOUT_THE_CALL.iter().all(|code| json["error"]["code"] != *code)
    }
}
