//! An upstream's answer as JSON-RPC messages, whether it came as JSON or as an event stream.

use std::borrow::Cow;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use axum::body::Body;
use bursar_config::{ByteSize, Span};
use bursar_host::body::{self, ReadError, is_event_stream};
use bursar_host::memory::{AnswerBuffer, take_turns_if_large};
use bytes::Bytes;
use futures_util::stream::{self, BoxStream, StreamExt};
use http::{HeaderMap, Response, StatusCode};
use serde::de::IgnoredAny;
use serde::{Deserialize, Deserializer};
use sse_stream::SseByteStream;

use super::nests_deeper;
use crate::Limits;

/// An answer being read. No message may exceed `heldResult`, and no silence `upstreamIdle`. It is read only
/// as fast as `bytesInFlight` has room.
pub struct Answer {
    /// The HTTP status.
    pub status: StatusCode,
    /// Every header, unfiltered.
    pub headers: HeaderMap,
    messages: BoxStream<'static, Result<Incoming, AnswerError>>,
}

/// One message of an answer, byte for byte.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Incoming {
    /// `notifications/progress`.
    Progress(Bytes),
    /// A request of the server's own, such as for sampling.
    Request(Bytes),
    /// Any other notification. A log message may well hold part of the result.
    Notification(Bytes),
    /// What ends the answer: a stream's JSON-RPC response, or the whole of any other body. The role parses it.
    Response(Bytes),
}

/// Why an answer gave no response. The request was received, so the tool may have run.
#[derive(Debug, Clone, thiserror::Error)]
pub enum AnswerError {
    /// It was too large, too slow or cut off.
    #[error("{}", describe_read_error(.0))]
    Read(#[from] ReadError),
    /// Its response nests deeper than this.
    #[error("the answer nests deeper than `limits.jsonDepth` ({0})")]
    TooDeep(u8),
    /// An event was not a JSON-RPC message.
    #[error("an event is not a JSON-RPC message")]
    Malformed,
    /// The stream closed first.
    #[error("the stream ended without a response")]
    Ended,
}

impl Incoming {
    /// The message, whatever its kind.
    pub fn bytes(&self) -> &Bytes {
        let (Self::Progress(bytes) | Self::Request(bytes) | Self::Notification(bytes) | Self::Response(bytes)) = self;
        bytes
    }
}

impl AnswerError {
    /// Refuses a response that nests deeper than `jsonDepth`. Reading an answer does not check this, because a role
    /// should keep a response that it has paid for.
    pub fn check_depth(response: Bytes, limits: &Limits) -> Result<Bytes, Self> {
        if nests_deeper(&response, limits.json_depth) { Err(Self::TooDeep(limits.json_depth)) } else { Ok(response) }
    }
}

impl Answer {
    /// Takes an answer whose head has arrived, and whose response is to be passed on to the current request's caller.
    pub fn new(answer: Response<Body>, limits: &Limits) -> Self {
        Self::read_into(AnswerBuffer::until_request_ends(), answer, limits)
    }

    /// The same for an answer that is charged to `buffer`.
    pub(crate) fn read_into(mut buffer: AnswerBuffer, answer: Response<Body>, limits: &Limits) -> Self {
        let (head, content) = answer.into_parts();
        let (limit, idle) = (limits.held_result(), limits.upstream_idle());
        let messages = if is_event_stream(&head.headers) {
            events(content, limit, idle, buffer)
        } else {
            let response = async move { body::read_answer(content, limit, idle, &mut buffer).await };
            stream::once(async move { Ok(Incoming::Response(response.await?)) }).boxed()
        };
        let messages = messages.then(async |message| {
            if let Ok(Incoming::Response(response)) = &message {
                take_turns_if_large(response.len()).await;
            }
            message
        });
        Self { status: head.status, headers: head.headers, messages: messages.boxed() }
    }

    /// The next message. Safe to cancel.
    pub async fn next(&mut self) -> Result<Incoming, AnswerError> {
        self.messages.next().await.unwrap_or(Err(AnswerError::Ended))
    }

    /// Reads up to the response, and passes each earlier message to `interim`.
    pub async fn response(&mut self, mut interim: impl FnMut(Incoming)) -> Result<Bytes, AnswerError> {
        loop {
            match self.next().await? {
                Incoming::Response(response) => return Ok(response),
                message => interim(message),
            }
        }
    }
}

fn describe_read_error(error: &ReadError) -> String {
    match error {
        ReadError::TooLarge(limit) => format!("the answer is over `limits.heldResult` ({})", ByteSize(*limit)),
        ReadError::TimedOut(idle) => format!("the upstream was silent for `limits.upstreamIdle` ({})", Span(*idle)),
        ReadError::Broken(_) => error.to_string(),
    }
}

fn events(
    content: Body,
    limit: usize,
    idle: Duration,
    buffer: AnswerBuffer,
) -> BoxStream<'static, Result<Incoming, AnswerError>> {
    // The decoder buffers an event without bound, so we count what it has been fed since its last event.
    let buffered = Arc::new(AtomicUsize::new(0));
    let source = (content, buffer, buffered.clone());
    let chunks = stream::try_unfold(source, move |(mut content, mut buffer, buffered)| async move {
        match buffered.load(Relaxed) {
            0 => buffer.clear(),
            bytes if bytes > limit => return Err(ReadError::TooLarge(limit)),
            _ => {}
        }
        let Some(chunk) = body::next_answer_chunk(&mut content, idle, &mut buffer).await? else { return Ok(None) };
        buffer.grow_to(buffered.fetch_add(chunk.len(), Relaxed) + chunk.len()).await;
        Ok(Some((chunk, (content, buffer, buffered))))
    });
    let messages = SseByteStream::new(chunks).filter_map(move |event| {
        buffered.store(0, Relaxed);
        std::future::ready(match event {
            // An event with no data only primes the stream for resumption.
            Ok(event) if matches!(event.event.as_deref(), None | Some("" | "message")) => {
                event.data.filter(|data| !data.is_empty()).map(|data| classify(data.into(), limit))
            }
            Ok(_) => None,
            Err(sse_stream::Error::Body(cause)) => {
                Some(Err(cause.downcast().map_or(AnswerError::Malformed, |cause| AnswerError::Read(*cause))))
            }
            Err(_) => Some(Err(AnswerError::Malformed)),
        })
    });
    messages.boxed()
}

fn classify(message: Bytes, limit: usize) -> Result<Incoming, AnswerError> {
    if message.len() > limit {
        return Err(ReadError::TooLarge(limit).into());
    }
    // serde would also read a struct from an array.
    let shape = serde_json::from_slice(&message).ok().filter(|_| message.trim_ascii_start().starts_with(b"{"));
    let shape: Shape = shape.ok_or(AnswerError::Malformed)?;
    let kind = match shape.method.as_deref() {
        // First, so that nothing with a result is ever passed on as interim.
        _ if shape.result || shape.error => Incoming::Response,
        Some(_) if shape.id => Incoming::Request,
        Some("notifications/progress") => Incoming::Progress,
        Some(_) => Incoming::Notification,
        None => return Err(AnswerError::Malformed),
    };
    Ok(kind(message))
}

/// Which members a message has.
#[derive(Deserialize)]
struct Shape<'a> {
    #[serde(borrow)]
    method: Option<Cow<'a, str>>,
    #[serde(default, deserialize_with = "present")]
    id: bool,
    #[serde(default, deserialize_with = "present")]
    result: bool,
    #[serde(default, deserialize_with = "present")]
    error: bool,
}

fn present<'de, D: Deserializer<'de>>(member: D) -> Result<bool, D::Error> {
    IgnoredAny::deserialize(member).map(|_| true)
}
