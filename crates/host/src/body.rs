//! Reads a body within limits on its size and on time.

use std::time::Duration;

use axum::body::{Body, HttpBody};
use bytes::Bytes;
use http::HeaderMap;
use http::header::CONTENT_TYPE;
use http_body_util::BodyExt;
use tokio::time::timeout;

use crate::memory::AnswerBuffer;

/// The most that a connection buffers in each direction, and so the longest head of a request or of an answer.
pub(crate) const BUFFER_BYTES: usize = 64 << 10;

/// Why a body could not be read.
#[derive(Debug, Clone, thiserror::Error)]
pub enum ReadError {
    /// It is longer than this many bytes.
    #[error("the body is over the limit of {0} bytes")]
    TooLarge(usize),
    /// It did not arrive in this time.
    #[error("the body did not arrive within {0:?}")]
    TimedOut(Duration),
    /// The connection failed before its end.
    #[error("the body was cut off: {0}")]
    Broken(String),
}

impl ReadError {
    /// For an answer that [gave its room up](AnswerBuffer::unless_stalled).
    pub fn stalled() -> Self {
        Self::Broken("it stalled while other answers waited for room in `bytesInFlight`".into())
    }
}

/// Reads at most `limit` bytes, and gives up if the sender is silent for `idle`.
pub async fn read(body: Body, limit: usize, idle: Duration) -> Result<Bytes, ReadError> {
    read_into(body, limit, idle, None).await
}

/// The same for an answer, which is read only as fast as `buffer` finds room for it.
pub async fn read_answer(
    body: Body,
    limit: usize,
    idle: Duration,
    buffer: &mut AnswerBuffer,
) -> Result<Bytes, ReadError> {
    read_into(body, limit, idle, Some(buffer)).await
}

/// Reads at most `limit` bytes, all of which must arrive within `within`.
pub async fn read_within(body: Body, limit: usize, within: Duration) -> Result<Bytes, ReadError> {
    timeout(within, read(body, limit, Duration::MAX)).await.map_err(|_| ReadError::TimedOut(within))?
}

/// The next piece of a body, or `None` at its end.
pub async fn next_chunk(body: &mut Body, idle: Duration) -> Result<Option<Bytes>, ReadError> {
    let frame = timeout(idle, body.frame()).await.map_err(|_| ReadError::TimedOut(idle))?;
    let frame = frame.transpose().map_err(|error| ReadError::Broken(error.to_string()))?;
    // Trailers are the last frame, and nothing here reads them.
    Ok(frame.and_then(|frame| frame.into_data().ok()))
}

/// The same for an answer of which `buffer` holds the earlier pieces.
pub async fn next_answer_chunk(
    body: &mut Body,
    idle: Duration,
    buffer: &mut AnswerBuffer,
) -> Result<Option<Bytes>, ReadError> {
    buffer.unless_stalled(next_chunk(body, idle)).await.ok_or_else(ReadError::stalled)?
}

async fn read_into(
    mut body: Body,
    limit: usize,
    idle: Duration,
    mut buffer: Option<&mut AnswerBuffer>,
) -> Result<Bytes, ReadError> {
    check_declared_length(&body, limit)?;
    let most = body.size_hint().upper().map_or(limit, |declared| limit.min(declared.try_into().unwrap_or(limit)));
    let mut whole = Vec::new();
    loop {
        let chunk = match &mut buffer {
            Some(buffer) => next_answer_chunk(&mut body, idle, buffer).await?,
            None => next_chunk(&mut body, idle).await?,
        };
        let Some(chunk) = chunk else { return Ok(whole.into()) };
        let length = whole.len() + chunk.len();
        if length > limit {
            return Err(ReadError::TooLarge(limit));
        }
        if let Some(buffer) = &mut buffer {
            buffer.grow_to(length).await;
        }
        if whole.is_empty() && body.is_end_stream() {
            return Ok(chunk);
        }
        // It doubles as the bytes come, but never past what the body can be.
        if length > whole.capacity() {
            whole.reserve_exact(most.min(length.next_power_of_two()).max(length) - whole.len());
        }
        whole.extend_from_slice(&chunk);
    }
}

fn check_declared_length(body: &Body, limit: usize) -> Result<(), ReadError> {
    if body.size_hint().lower() > limit as u64 { Err(ReadError::TooLarge(limit)) } else { Ok(()) }
}

/// Whether these are the headers of a stream of server-sent events.
pub fn is_event_stream(headers: &HeaderMap) -> bool {
    let media_type = headers.get(CONTENT_TYPE).and_then(|value| value.to_str().ok()?.split(';').next());
    media_type.is_some_and(|media_type| media_type.trim().eq_ignore_ascii_case("text/event-stream"))
}
