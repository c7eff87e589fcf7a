//! The session of a client of MCP 2025-11-25 or earlier.
//!
//! Over HTTP a client is told when the server has forgotten its session, and opens another. Over stdio it cannot be
//! told, so its `initialize` is kept here to open the next one with.

use std::sync::Arc;

use bursar_wire::json::Object;
use bursar_wire::mcp::{Message, RELAYED_PYTHON_SDK, SESSION_HEADER, initialized};
use bytes::Bytes;
use http::header::USER_AGENT;
use http::{HeaderMap, HeaderValue, Method};
use tokio::sync::{Mutex, watch};

use super::failure::Failure;
use super::gateway::Gateway;
use super::output::warn;

pub(super) const VERSION_HEADER: &str = "mcp-protocol-version";
/// What the Python SDK calls itself in `initialize`, under `openai-agents` too.
const PYTHON_SDK_NAME: &str = "mcp";

/// The current session, if the client has opened one.
#[derive(Default)]
pub(super) struct Sessions {
    current: watch::Sender<Option<Session>>,
    /// Lets one of the requests that find the session lost open the next.
    renewing: Mutex<()>,
}

#[derive(Clone)]
pub(super) struct Session {
    /// The client's `initialize`. Each session has an `Arc` of its own, which tells it from the next.
    hello: Arc<Message>,
    /// A server need not give one.
    id: Option<HeaderValue>,
    version: Option<HeaderValue>,
    pub phase: Phase,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Phase {
    /// `notifications/initialized` is still to come.
    Opening,
    Open,
    /// The server has forgotten it.
    Lost,
}

impl Session {
    /// The session that an answer to `hello` with these headers opens.
    pub(super) fn new(hello: &Message, headers: &HeaderMap) -> Self {
        let id = headers.get(SESSION_HEADER).cloned();
        Self { hello: Arc::new(hello.clone()), id, version: None, phase: Phase::Opening }
    }

    /// The same with the version that the `response` to `initialize` chose. `None` if that is an error.
    pub(super) fn agreed(self, response: &Bytes) -> Option<Self> {
        let version = Object::parse(response).ok()?.object("result")?.read::<String>("protocolVersion");
        Some(Self { version: version.and_then(|version| version.try_into().ok()), ..self })
    }

    pub(super) fn has_id(&self) -> bool {
        self.id.is_some()
    }

    /// The headers that each of its messages carries.
    pub(super) fn headers(&self) -> HeaderMap {
        let mut headers = HeaderMap::new();
        for (name, value) in [(SESSION_HEADER, &self.id), (VERSION_HEADER, &self.version)] {
            if let Some(value) = value {
                headers.insert(name, value.clone());
            }
        }
        if self.hello.param("clientInfo").is_some_and(|client| client["name"] == PYTHON_SDK_NAME) {
            headers.insert(USER_AGENT, HeaderValue::from_static(RELAYED_PYTHON_SDK));
        }
        headers
    }
}

impl Sessions {
    pub(super) fn current(&self) -> Option<Session> {
        self.current.borrow().clone()
    }

    pub(super) fn watch(&self) -> watch::Receiver<Option<Session>> {
        self.current.subscribe()
    }

    pub(super) fn replace(&self, session: Option<Session>) {
        self.current.send_replace(session);
    }

    /// Does nothing if another session has taken its place.
    pub(super) fn set_phase(&self, session: &Session, phase: Phase) {
        self.current.send_if_modified(|current| {
            let same = current.as_mut().filter(|current| Arc::ptr_eq(&current.hello, &session.hello));
            same.is_some_and(|current| std::mem::replace(&mut current.phase, phase) != phase)
        });
    }

    /// The session to send a request in. If the current one is lost, this opens another.
    pub(super) async fn usable(&self, gateway: &Gateway) -> Result<Option<Session>, Failure> {
        let _renewing = self.renewing.lock().await;
        if let Some(lost) = self.current().filter(|session| session.phase == Phase::Lost) {
            let opened = open(&lost.hello, gateway).await;
            self.replace(Some(opened.map_err(|failure| failure.before_sending("opening a new session"))?));
            warn("the server had ended the session, so a new one is open");
        }
        Ok(self.current())
    }
}

/// Repeats the client's handshake, and shows the client none of it.
async fn open(hello: &Message, gateway: &Gateway) -> Result<Session, Failure> {
    let mut exchange = gateway.send(Method::POST, HeaderMap::new(), hello.bytes().clone()).await?;
    let response = exchange.last().await?;
    let session = Session::new(hello, exchange.headers()).agreed(&response);
    let session = session.ok_or_else(|| exchange.explain(&response))?;
    gateway.deliver(Method::POST, session.headers(), initialized().to_string().into()).await?;
    Ok(Session { phase: Phase::Open, ..session })
}
