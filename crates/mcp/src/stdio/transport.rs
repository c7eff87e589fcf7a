//! Answers Streamable HTTP requests of both eras from the child.
//!
//! Sessions are not kept. A session id only tells one caller's cancellations from another's, so any instance and any
//! child can serve any session.

use alloy_primitives::hex;
use async_trait::async_trait;
use axum::body::Body;
use bursar_host::{SendError, Transport};
use bursar_wire::json::Object;
use bursar_wire::mcp::{Message, Reply, SESSION_HEADER, STATELESS_VERSION, meta, versions};
use bytes::Bytes;
use futures_util::stream::{self, Stream, StreamExt, TryStreamExt};
use http::header::{CACHE_CONTROL, CONTENT_TYPE};
use http::{HeaderMap, HeaderValue, Method, Request, Response, StatusCode};
use serde_json::{Map, Value, json};
use tokio::sync::broadcast::error::RecvError;

use super::pipe::{ChildMessage, LISTS, PendingRequest};
use super::server::Server;
use super::state::{ReadyChild, Status};
use super::translate::{self, RequestContext};
use crate::client::METHOD_NOT_FOUND;
use crate::{Upstream, as_event};

const CHILD_EXITED: &str = "the upstream's process ended";

/// The only methods that reach the child. Any other could change it for every caller, or show one caller the work of
/// another.
const FORWARDED_METHODS: [&str; 8] = [
    "tools/list",
    "tools/call",
    "prompts/list",
    "prompts/get",
    "resources/list",
    "resources/read",
    "resources/templates/list",
    "completion/complete",
];

#[async_trait]
impl Transport for Server {
    async fn send(&self, request: Request<Bytes>) -> Result<Response<Body>, SendError> {
        let (head, body) = request.into_parts();
        match head.method {
            Method::GET => return Ok(events(self.changes(LISTS.into(), None).map(Ok))),
            Method::DELETE => return Ok(Response::default()),
            _ => {}
        }
        let message = Message::parse(body, u8::MAX).map_err(|error| SendError::NotSent(error.to_string()))?;
        let Some((id, method)) = message.id().zip(message.method()) else {
            self.handle_notification(&head.headers, &message);
            return Ok(with_status(StatusCode::ACCEPTED, Response::default()));
        };
        let version = message.meta(meta::PROTOCOL_VERSION).and_then(Value::as_str);
        let version = version.filter(|version| *version >= STATELESS_VERSION);
        if let Some(refusal) = message.version_refusal() {
            return Ok(with_status(StatusCode::BAD_REQUEST, json_response(refusal.to_string().into())));
        }

        let (child, context) = (
            self.ready_child().await.map_err(SendError::NotSent)?,
            RequestContext::new(&message, id, version.is_some()),
        );
        if FORWARDED_METHODS.contains(&method) {
            let write = |own_id: &str| translate::request(&message, own_id, &child.profile);
            let pending = child.pipe.request(cancellation_name(&head.headers, id), write).await;
            let pending = pending.ok_or_else(|| SendError::NotSent(CHILD_EXITED.into()))?;
            return Exchange { pending, context, child, _server: self.clone() }.answer().await;
        }
        Ok(self.answer_locally(method, &message, &context, &child))
    }
}

impl Server {
    /// The server as an upstream. It keeps the child in use.
    pub fn upstream(&self) -> Upstream {
        Upstream::with_transport(self.clone(), "http://stdio.invalid/mcp".parse().expect("it is a URL"))
    }

    /// Answers a method that is not forwarded, from what the child said in the handshake.
    fn answer_locally(
        &self,
        method: &str,
        message: &Message,
        context: &RequestContext,
        child: &ReadyChild,
    ) -> Response<Body> {
        let (profile, mut result) = (&child.profile, Object::default());
        match (method, context.is_stateless) {
            ("subscriptions/listen", true) => return self.listen(message, context, child),
            ("ping" | "logging/setLevel", false) => {}
            ("server/discover", true) => result.set("supportedVersions", &versions()),
            ("initialize", _) => {
                result.set("protocolVersion", message.agreed_version());
                result.set("serverInfo", &profile.server_info);
            }
            (_, is_stateless) => {
                let refusal = Reply::error(&context.id, METHOD_NOT_FOUND, "Method not found");
                let status = if is_stateless { StatusCode::NOT_FOUND } else { StatusCode::OK };
                return with_status(status, json_response(refusal.to_bytes()));
            }
        }
        if !result.is_empty() {
            result.set("capabilities", &profile.capabilities);
            profile.instructions.iter().for_each(|instructions| result.set("instructions", instructions));
        }
        let mut reply = Reply::complete(&context.id, result);
        // Clients of the older era check that an empty result is empty.
        if let Some(result) = reply.result_mut().filter(|_| !context.is_stateless) {
            result.remove("resultType");
        }
        let mut response = json_response(context.reply(reply, profile).to_bytes());
        if method == "initialize" {
            let session = hex::encode(child.entropy.bytes::<16>()).try_into().expect("hex digits make a header");
            response.headers_mut().insert(SESSION_HEADER, session);
        }
        response
    }

    /// Of a caller's notifications and responses only a cancellation means anything to a shared child.
    fn handle_notification(&self, headers: &HeaderMap, message: &Message) {
        if let (Some(name), Status::Up(child)) =
            (message.cancelled_id().and_then(|id| cancellation_name(headers, id)), &*self.shared.status.borrow())
        {
            child.pipe.cancel(&name);
        }
    }

    fn listen(&self, message: &Message, context: &RequestContext, child: &ReadyChild) -> Response<Body> {
        let key = |list: &str| format!("{list}ListChanged");
        let wanted = |list: &&str| message.param("notifications").is_some_and(|filter| filter[key(list)] == true);
        let lists: Vec<_> = LISTS.into_iter().filter(wanted).filter(|list| child.profile.announces(list)).collect();
        let agreed: Map<_, _> = lists.iter().map(|list| (key(list), json!(true))).collect();
        let tag = json!({ "io.modelcontextprotocol/subscriptionId": context.id });
        let params = json!({ "_meta": tag, "notifications": agreed });
        let acknowledgement = notification("notifications/subscriptions/acknowledged", &params);
        events(stream::iter([acknowledgement]).chain(self.changes(lists, Some(tag))).map(Ok))
    }

    /// A notification for each change to one of `lists`. The stream ends when a reload replaces the server, so it does
    /// not keep the old child alive.
    fn changes(&self, lists: Vec<&'static str>, tag: Option<Value>) -> impl Stream<Item = Bytes> + use<> {
        let changed = stream::unfold(self.shared.changes.subscribe(), async |mut changes| match changes.recv().await {
            Ok(list) => Some((vec![list], changes)),
            Err(RecvError::Lagged(_)) => Some((LISTS.into(), changes)),
            Err(RecvError::Closed) => None,
        });
        let params = tag.map_or(json!({}), |tag| json!({ "_meta": tag }));
        let wanted = changed.flat_map(stream::iter).filter(move |list| std::future::ready(lists.contains(list)));
        wanted.map(move |list| notification(&format!("notifications/{list}/list_changed"), &params))
    }
}

/// One request that the child is working on.
struct Exchange {
    pending: PendingRequest,
    context: RequestContext,
    child: ReadyChild,
    /// Keeps the child running until this request ends, even if a reload replaces the server.
    _server: Server,
}

impl Exchange {
    /// Answers with JSON, or with an event stream if progress comes before the reply.
    async fn answer(mut self) -> Result<Response<Body>, SendError> {
        let (first, is_last) = self.next().await.ok_or_else(|| SendError::MaybeSent(CHILD_EXITED.into()))?;
        if is_last {
            return Ok(json_response(first));
        }
        let rest = stream::unfold(Some(self), |exchange| async move {
            let mut exchange = exchange?;
            Some(match exchange.next().await {
                Some((message, is_last)) => (Ok(message), (!is_last).then_some(exchange)),
                None => (Err(CHILD_EXITED), None),
            })
        });
        Ok(events(stream::iter([Ok(first)]).chain(rest)))
    }

    async fn next(&mut self) -> Option<(Bytes, bool)> {
        loop {
            match self.pending.next().await? {
                ChildMessage::Reply(reply) => {
                    return Some((self.context.reply(reply, &self.child.profile).to_bytes(), true));
                }
                ChildMessage::Progress(params) => {
                    if let Some(progress) = self.context.progress(params) {
                        return Some((progress, false));
                    }
                }
            }
        }
    }
}

/// The name by which a cancellation finds a request. One with no session has none, since any caller could use its id.
fn cancellation_name(headers: &HeaderMap, id: &Value) -> Option<String> {
    Some(json!([headers.get(SESSION_HEADER)?.to_str().ok()?, id]).to_string())
}

fn notification(method: &str, params: &Value) -> Bytes {
    json!({ "jsonrpc": "2.0", "method": method, "params": params }).to_string().into()
}

fn json_response(message: Bytes) -> Response<Body> {
    with_content_type("application/json", message.into())
}

/// An event stream. It opens with a comment, so that the headers are sent before the first message is ready.
fn events(messages: impl Stream<Item = Result<Bytes, &'static str>> + Send + 'static) -> Response<Body> {
    let events = stream::iter([Ok(Bytes::from(":\n\n"))]).chain(messages.map_ok(|message| as_event(&message)));
    let mut response = with_content_type("text/event-stream", Body::from_stream(events));
    response.headers_mut().insert("x-accel-buffering", HeaderValue::from_static("no"));
    response
}

fn with_content_type(media_type: &'static str, body: Body) -> Response<Body> {
    let mut response = Response::new(body);
    let headers = [(CONTENT_TYPE, media_type), (CACHE_CONTROL, "no-store")];
    response.headers_mut().extend(headers.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}

fn with_status(status: StatusCode, mut response: Response<Body>) -> Response<Body> {
    *response.status_mut() = status;
    response
}
