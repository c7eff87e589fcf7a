//! Sending a response from a detached task, which keeps running if the caller disconnects.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use axum::body::Body;
use bursar_host::Host;
use bursar_host::memory::{self, AnswerBuffer};
use bytes::Bytes;
use http::header::{CACHE_CONTROL, CONTENT_TYPE};
use http::{HeaderMap, HeaderValue, Response};
use http_body::{Frame, SizeHint};
use parking_lot::Mutex;
use tokio::sync::{Notify, mpsc, oneshot};
use tokio::time::Instant;

/// Runs `work` detached, and returns the HTTP response as soon as the work begins one.
///
/// If the work ends without [`Responder::finish`], the connection is broken off, because the outcome is unknown and
/// any status could be false.
pub async fn respond<Work>(host: &Host, work: impl FnOnce(Responder) -> Work) -> Response<Body>
where
    Work: Future<Output = ()> + Send + 'static,
{
    let (head_sender, head) = oneshot::channel();
    let (sender, parts) = mpsc::unbounded_channel();
    let backlog = Arc::<Backlog>::default();
    let mut body = Outgoing { parts, backlog: backlog.clone(), last: None, length: None, ended: false };
    let responder = Responder {
        head: Some(head_sender),
        stream_headers: HeaderMap::new(),
        parts: sender,
        backlog,
        has_stalled: false,
        is_plain: false,
    };
    host.tasks.detach(memory::follow(work(responder)));
    let head = head.await.unwrap_or_default();
    head.map(|length| {
        body.length = length;
        Body::new(body)
    })
}

/// Sends one response: as plain JSON if nothing has to be sent early, and otherwise as an event stream.
pub struct Responder {
    /// The head, with the body's length if it is known. Taken when it is sent.
    head: Option<oneshot::Sender<Response<Option<u64>>>>,
    stream_headers: HeaderMap,
    parts: mpsc::UnboundedSender<Part>,
    backlog: Arc<Backlog>,
    has_stalled: bool,
    /// Whether the body that has begun is plain bytes, and not an event stream.
    is_plain: bool,
}

/// How an answer ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Delivery {
    /// The open connection took the last byte. HTTP cannot say whether the caller then read it.
    Completed,
    /// The caller hung up, or stopped reading.
    Abandoned,
}

impl Responder {
    /// The headers to send should the answer become a stream.
    pub fn stream_headers(&mut self) -> &mut HeaderMap {
        &mut self.stream_headers
    }

    /// Makes the answer a stream, if it is not one yet.
    pub(super) fn begin_stream(&mut self) {
        if let Some(sender) = self.head.take() {
            let _ = sender.send(stream_head(std::mem::take(&mut self.stream_headers)));
        }
    }

    /// Sends a JSON-RPC message ahead of the response. The first makes the answer a stream.
    ///
    /// It never waits, so a slow caller cannot hold up a payment: one who is too far behind misses the message.
    pub fn interim(&mut self, message: &[u8]) {
        self.begin_stream();
        if self.backlog.has_room() {
            self.enqueue(as_event(message));
        }
    }

    /// Sends a head, with the [`Responder::stream_headers`], for a body of plain bytes that follows piece by piece.
    pub fn begin_body(&mut self, mut head: Response<()>, length: Option<u64>) {
        if let Some(sender) = self.head.take() {
            head.headers_mut().extend(std::mem::take(&mut self.stream_headers));
            self.is_plain = true;
            let _ = sender.send(head.map(|()| length));
        }
    }

    /// Sends a piece of that body at the caller's pace. False if the caller has gone or stalled, and gets no more of it.
    pub async fn send_piece(&mut self, piece: Bytes) -> bool {
        self.wait_for_room().await;
        !self.has_stalled && self.enqueue(piece)
    }

    /// Whether such a body has begun, so that nothing can follow but the rest of it.
    pub fn has_begun_body(&self) -> bool {
        self.is_plain
    }

    fn enqueue(&self, bytes: Bytes) -> bool {
        self.backlog.bytes.fetch_add(bytes.len(), Relaxed);
        self.parts.send(Part::Interim(AnswerBuffer::for_copy(bytes.len() + PART_BYTES), bytes)).is_ok()
    }

    /// Waits until the backlog has room for another message. After one timeout it never waits for this caller again.
    pub async fn wait_for_room(&mut self) {
        while !self.backlog.has_room() && !self.has_stalled {
            let _waiting = Waiting::begin(&self.backlog);
            tokio::select! {
                biased;
                () = self.parts.closed() => return,
                () = self.backlog.shrunk.notified() => {}
                () = tokio::time::sleep(DELIVERY_TIMEOUT) => self.has_stalled = true,
            }
        }
    }

    /// Whether status and headers have gone, so that only a JSON-RPC message can follow.
    pub fn is_streaming(&self) -> bool {
        self.head.is_none()
    }

    /// Tells how long the work has waited for the caller to read, so far.
    pub fn time_waited(&self) -> impl Fn() -> Duration + Send + Sync + use<> {
        let backlog = self.backlog.clone();
        move || {
            let (ended, since) = *backlog.waited.lock();
            ended + since.map_or(Duration::ZERO, |since| since.elapsed())
        }
    }

    /// Resolves when the caller hangs up.
    pub fn abandoned(&self) -> impl Future<Output = ()> + Send + use<> {
        let parts = self.parts.clone();
        async move { parts.closed().await }
    }

    /// Sends the response, as JSON unless it says otherwise. Once the head has gone, only its body is sent: as the last
    /// event, or the last piece.
    pub async fn finish(self, response: Response<Bytes>) -> Delivery {
        let (mut head, mut content) = response.into_parts();
        let mut is_head_all = false;
        match self.head {
            Some(sender) => {
                if !content.is_empty() {
                    head.headers.entry(CONTENT_TYPE).or_insert(HeaderValue::from_static("application/json"));
                }
                let is_sent = sender.send(Response::from_parts(head, Some(content.len() as u64))).is_ok();
                is_head_all = is_sent && content.is_empty();
            }
            // A body with a piece missing must be broken off, and not ended.
            None if self.is_plain && self.has_stalled => return Delivery::Abandoned,
            None if self.is_plain => {}
            None => content = as_event(&content),
        }
        let (taken_sender, taken) = oneshot::channel();
        let _ = self.parts.send(Part::Last(content, taken_sender));
        // A connection never asks for a body that is empty.
        if is_head_all {
            return Delivery::Completed;
        }
        match tokio::time::timeout(DELIVERY_TIMEOUT, taken).await {
            Ok(Ok(())) => Delivery::Completed,
            _ => Delivery::Abandoned,
        }
    }
}

const MAX_BACKLOG_BYTES: usize = 1 << 20;
/// What a message in the backlog takes beyond its own bytes.
const PART_BYTES: usize = 128;
const DELIVERY_TIMEOUT: Duration = Duration::from_secs(60);

/// The connection buffers whatever it is given, so a large response goes in slices. That shows whether the caller
/// is reading.
const SLICE_BYTES: usize = 64 << 10;

/// The interim messages that the connection has yet to take.
#[derive(Default)]
struct Backlog {
    bytes: AtomicUsize,
    shrunk: Notify,
    /// The length of the waits for room that have ended, and when the present one began.
    waited: Mutex<(Duration, Option<Instant>)>,
}

/// One wait for room, which ends when this is dropped.
struct Waiting<'a>(&'a Backlog);

impl<'a> Waiting<'a> {
    fn begin(backlog: &'a Backlog) -> Self {
        backlog.waited.lock().1 = Some(Instant::now());
        Self(backlog)
    }
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        let (ended, since) = &mut *self.0.waited.lock();
        *ended += since.take().map_or(Duration::ZERO, |since| since.elapsed());
    }
}

impl Backlog {
    fn has_room(&self) -> bool {
        self.bytes.load(Relaxed) < MAX_BACKLOG_BYTES
    }
}

enum Part {
    Interim(AnswerBuffer, Bytes),
    Last(Bytes, oneshot::Sender<()>),
}

/// An interim message, which is charged until the connection has written it.
struct Unsent {
    event: Bytes,
    _buffer: AnswerBuffer,
}

impl AsRef<[u8]> for Unsent {
    fn as_ref(&self) -> &[u8] {
        &self.event
    }
}

/// The response's body. The connection drops it when the caller hangs up, which closes the channel.
struct Outgoing {
    parts: mpsc::UnboundedReceiver<Part>,
    backlog: Arc<Backlog>,
    last: Option<(Bytes, oneshot::Sender<()>)>,
    length: Option<u64>,
    ended: bool,
}

impl http_body::Body for Outgoing {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        let data = |bytes| Poll::Ready(Some(Ok(Frame::data(bytes))));
        if self.ended {
            return Poll::Ready(None);
        }
        let (mut rest, taken) = match self.last.take() {
            Some(last) => last,
            None => match ready!(self.parts.poll_recv(context)) {
                Some(Part::Last(content, taken)) => (content, taken),
                Some(Part::Interim(buffer, event)) => {
                    self.backlog.bytes.fetch_sub(event.len(), Relaxed);
                    self.backlog.shrunk.notify_one();
                    self.length = self.length.map(|left| left.saturating_sub(event.len() as u64));
                    return data(Bytes::from_owner(Unsent { event, _buffer: buffer }));
                }
                None => return Poll::Ready(Some(Err(io::Error::other("the work ended without an answer")))),
            },
        };
        let slice = rest.split_to(rest.len().min(SLICE_BYTES));
        self.length = self.length.map(|_| rest.len() as u64);
        self.ended = rest.is_empty();
        if self.ended {
            let _ = taken.send(());
        } else {
            self.last = Some((rest, taken));
        }
        data(slice)
    }

    fn is_end_stream(&self) -> bool {
        self.ended
    }

    fn size_hint(&self) -> SizeHint {
        self.length.map(SizeHint::with_exact).unwrap_or_default()
    }
}

fn stream_head(mut headers: HeaderMap) -> Response<Option<u64>> {
    headers.insert(CONTENT_TYPE, HeaderValue::from_static("text/event-stream"));
    headers.insert(CACHE_CONTROL, HeaderValue::from_static("private, no-store"));
    headers.insert("x-accel-buffering", HeaderValue::from_static("no"));
    let mut head = Response::new(None);
    *head.headers_mut() = headers;
    head
}

/// An event with no id, so that the stream cannot be resumed. In JSON a line break is only ever white space.
pub fn as_event(message: &[u8]) -> Bytes {
    const START: &[u8] = b"event: message\ndata: ";
    let mut event = Vec::with_capacity(START.len() + message.len() + 2);
    event.extend(START);
    event.extend(message.iter().map(|&byte| if matches!(byte, b'\n' | b'\r') { b' ' } else { byte }));
    event.extend(b"\n\n");
    event.into()
}
