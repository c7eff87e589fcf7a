//! The bodies of a request and of its response, as the memory budget sees them.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use axum::body::Body;
use bytes::Bytes;
use hyper::body::{Body as HttpBody, Frame, Incoming, SizeHint};

use crate::memory::RequestMemory;

/// The work on a body of this size takes turns at the processor.
const LARGE_BYTES: usize = 64 << 10;

/// Charges for a body as it arrives, so a length that is declared and never sent costs nothing. Without room it stays
/// pending, and the listener refuses the request.
pub(super) struct RequestBody {
    body: Incoming,
    memory: Arc<RequestMemory>,
    body_bytes: usize,
    state: State,
}

enum State {
    /// Nothing is charged until the role reads it, by when the role has said who the caller is.
    Unread,
    Arriving,
    Ended,
    Refused,
}

/// A request's time on its connection, which ends when the last of its response has been written.
pub(super) struct Exchange(pub Arc<RequestMemory>);

/// Keeps the request's charge for as long as the connection holds any of the response.
pub(super) struct ResponseBody {
    pub body: Body,
    pub exchange: Arc<Exchange>,
}

impl RequestBody {
    pub fn new(body: Incoming, memory: Arc<RequestMemory>) -> Self {
        Self { body, memory, body_bytes: 0, state: State::Unread }
    }

    fn receive(&mut self, bytes: usize, is_last: bool) -> Poll<()> {
        if self.memory.receive(bytes, is_last) {
            return Poll::Ready(());
        }
        self.state = State::Refused;
        Poll::Pending
    }
}

impl HttpBody for RequestBody {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        match self.state {
            State::Unread => {
                self.state = State::Arriving;
                ready!(self.receive(0, false));
            }
            State::Arriving => {}
            State::Ended => return Poll::Ready(None),
            State::Refused => return Poll::Pending,
        }
        // Trailers are the last frame, and no role reads them.
        let frame = ready!(Pin::new(&mut self.body).poll_frame(context)).transpose()?;
        if let Some(data) = frame.and_then(|frame| frame.into_data().ok()) {
            let is_last = self.body.is_end_stream();
            ready!(self.receive(data.len(), is_last));
            self.body_bytes += data.len();
            return Poll::Ready(Some(Ok(Frame::data(data))));
        }
        ready!(self.receive(0, true));
        self.state = State::Ended;
        if self.body_bytes > LARGE_BYTES && self.memory.take_turns() {
            context.waker().wake_by_ref();
            return Poll::Pending;
        }
        Poll::Ready(None)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream() && self.body_bytes <= LARGE_BYTES
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

impl Drop for Exchange {
    fn drop(&mut self) {
        self.0.leave_connection();
    }
}

impl Drop for ResponseBody {
    fn drop(&mut self) {
        self.exchange.0.response_ended();
    }
}

impl HttpBody for ResponseBody {
    type Data = Bytes;
    type Error = axum::Error;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<Option<Result<Frame<Bytes>, axum::Error>>> {
        let polled = Pin::new(&mut self.body).poll_frame(context);
        polled.map_ok(|frame| {
            frame.map_data(|data| {
                self.exchange.0.frame_queued();
                Bytes::from_owner(Unsent { data, exchange: self.exchange.clone() })
            })
        })
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

/// A part of the response, which the connection drops when it has written it.
struct Unsent {
    data: Bytes,
    exchange: Arc<Exchange>,
}

impl AsRef<[u8]> for Unsent {
    fn as_ref(&self) -> &[u8] {
        &self.data
    }
}

impl Drop for Unsent {
    fn drop(&mut self) {
        self.exchange.0.frame_sent();
    }
}
