//! An upstream's event stream, compared with a simple reference parser for the SSE standard.

use std::convert::Infallible;

use axum::body::Body;
use bursar_mcp::{Answer, AnswerError, Incoming, Limits};
use bursar_wire::json::{self, DEFAULT_DEPTH};
use bytes::Bytes;
use http::Response;

use crate::runtime::RUNTIME;

/// Chunk boundaries change nothing, no message is lost or invented, and no result passes as interim.
pub fn stream(input: &[u8]) -> Option<()> {
    let (messages, is_complete) = read(input, input.len().max(1));
    for size in [1, input.len() % 13 + 2] {
        assert_eq!(read(input, size).0, messages);
    }
    for interim in messages.iter().filter(|message| !matches!(message, Incoming::Response(_))) {
        if let Ok(value) = json::parse(interim.bytes(), DEFAULT_DEPTH) {
            assert!(value.get("result").is_none() && value.get("error").is_none());
        }
    }
    let expected = reference_parse(str::from_utf8(input).ok()?);
    let given: Vec<_> = messages.iter().map(Incoming::bytes).collect();
    assert_eq!(given, Vec::from_iter(expected.iter().take(if is_complete { usize::MAX } else { given.len() })));
    if !is_complete {
        let refused = json::parse(expected[given.len()].as_bytes(), DEFAULT_DEPTH).unwrap_or_default();
        assert!(!refused["method"].is_string(), "a good message was refused");
    }
    (is_complete && !messages.is_empty()).then_some(())
}

/// The messages, and whether the stream was read to its end.
fn read(input: &[u8], chunk_bytes: usize) -> (Vec<Incoming>, bool) {
    let chunks = input.chunks(chunk_bytes).map(|chunk| Ok::<_, Infallible>(Bytes::copy_from_slice(chunk)));
    let body = Body::from_stream(futures_util::stream::iter(Vec::from_iter(chunks)));
    let response = Response::builder().header("content-type", "text/event-stream").body(body).expect("a response");
    RUNTIME.block_on(async {
        let (mut answer, mut messages) = (Answer::new(response, &Limits::default()), Vec::new());
        loop {
            match answer.next().await {
                Ok(message) => messages.push(message),
                Err(error) => return (messages, matches!(error, AnswerError::Ended)),
            }
        }
    })
}

/// The data of each finished `message` event that has any.
fn reference_parse(stream: &str) -> Vec<String> {
    let stream = stream.strip_prefix('\u{feff}').unwrap_or(stream).replace("\r\n", "\n").replace('\r', "\n");
    let (mut events, mut kind, mut data) = (Vec::new(), "", Vec::new());
    for line in stream.split_inclusive('\n').filter_map(|line| line.strip_suffix('\n')) {
        let (field, value) = line.split_once(':').unwrap_or((line, ""));
        let value = value.strip_prefix(' ').unwrap_or(value);
        match field {
            "data" => data.push(value),
            "event" => kind = value,
            _ if line.is_empty() => {
                events.extend(Some(data.join("\n")).filter(|data| !data.is_empty() && ["", "message"].contains(&kind)));
                (kind, data) = ("", Vec::new());
            }
            _ => {}
        }
    }
    events
}
