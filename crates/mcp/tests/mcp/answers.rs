//! Reading an upstream's answer message by message, and answering a caller from detached work.

use std::convert::Infallible;

use axum::body::Body;
use bursar_host::Host;
use bursar_host::body::{self, ReadError};
use bursar_mcp::{Answer, AnswerError, Delivery, Incoming, Limits, Responder, respond};
use bytes::Bytes;
use futures_util::{Stream, StreamExt, stream};
use http::Response;
use http_body_util::BodyExt;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use tokio::sync::oneshot;

use crate::fixture::{TIMEOUT, parse};

const PROGRESS: &str = r#"{"jsonrpc":"2.0","method":"notifications/progress"}"#;
const RESULT: &str = r#"{"jsonrpc":"2.0","id":1,"result":{"text":"grüß"}}"#;

#[tokio::test]
async fn events_are_read_alike_however_they_are_cut_and_whatever_ends_their_lines() {
    let (ask, log) = (r#"{"id":7,"method":"roots/list"}"#, r#"{"method":"notifications/message"}"#);
    let events = format!(
        ": hello\n\nid: 0\nretry: 500\ndata:\n\nevent: ping\ndata: x\n\ndata: {PROGRESS}\n\n\
         event: message\ndata:{ask}\n\nid: 3\ndata: {log}\n\ndata: {RESULT}\n\n"
    );
    for ending in ["\n", "\r\n", "\r"] {
        let bytes = events.replace('\n', ending).into_bytes();
        for size in [1, 2, 7, bytes.len()] {
            let chunks: Vec<_> = bytes.chunks(size).map(Bytes::copy_from_slice).collect();
            let mut interim = Vec::new();
            let response = sse(stream::iter(chunks), "{}").response(|message| interim.push(message)).await;
            assert_eq!(response.unwrap(), RESULT, "{ending:?} in pieces of {size}");
            let (progress, log) = (Incoming::Progress(PROGRESS.into()), Incoming::Notification(log.into()));
            assert_eq!(interim, [progress, Incoming::Request(ask.into()), log]);
        }
    }
}

#[tokio::test]
async fn any_spelling_of_a_stream_cut_anywhere_gives_the_same_messages() {
    let mut rng = StdRng::seed_from_u64(1);
    for _ in 0..1000 {
        let interim = (0..rng.random_range(0..4)).map(|step| format!("{{\"method\":\"é/{step}\",\n\"data: \":\n\n1}}"));
        let sent: Vec<_> = interim.chain([RESULT.to_owned()]).collect();
        let mut lines = Vec::new();
        for message in &sent {
            lines.extend(["event: ping", "data: x", ""].map(String::from).into_iter().take(3 * rng.random_range(0..2)));
            for line in message.split('\n') {
                let noise = [":", ": data: no", "id: 7", "retry: 5", "event: message", "unknown: field"];
                lines.extend(noise.get(rng.random_range(0..12)).map(ToString::to_string));
                lines.push(format!("{}{line}", ["data:", "data: "].choose(&mut rng).unwrap()));
            }
            lines.push(String::new());
        }
        let mut text = String::from(*["", "\u{feff}"].choose(&mut rng).unwrap());
        for line in lines {
            text += &line;
            // A line feed straight after a carriage return would end the same line.
            text += ["\n", "\r\n", "\r"][rng.random_range(usize::from(text.ends_with('\r'))..3)];
        }
        let (mut rest, mut chunks) = (Bytes::from(text.clone()), Vec::new());
        while !rest.is_empty() {
            chunks.push(rest.split_to(rng.random_range(0..20).min(rest.len())));
        }

        let mut read = Vec::new();
        let response = sse(stream::iter(chunks), "{}").response(|message| read.push(message.bytes().clone())).await;
        read.extend(response);
        assert_eq!(read, sent, "{text:?}");
    }
}

#[tokio::test]
async fn a_message_with_a_result_is_never_taken_for_progress() {
    let disguised = r#"{"method":"notifications/progress","result":null}"#;
    let mut answer = sse(stream::iter([format!("data: {disguised}\n\n").into()]), "{}");
    assert_eq!(answer.next().await.unwrap(), Incoming::Response(disguised.into()));
}

#[tokio::test]
async fn a_stream_with_no_whole_response_gives_none() {
    let read = async |events: String| sse(stream::iter([events.into()]), "{}").response(drop).await;
    assert!(matches!(read(format!("data: {PROGRESS}\n\n")).await, Err(AnswerError::Ended)));
    assert!(matches!(read(format!("data: {RESULT}")).await, Err(AnswerError::Ended)));
    assert!(matches!(read("data: nonsense\n\n".into()).await, Err(AnswerError::Malformed)));
    assert!(matches!(read("data: [null, 1, 2]\n\n".into()).await, Err(AnswerError::Malformed)));
}

#[tokio::test]
async fn the_held_result_limit_stops_an_endless_message_but_not_many_small_ones() {
    let limits = "heldResult: 1 KiB";
    let endless = || stream::iter([Bytes::from("data: ")]).chain(stream::repeat(Bytes::from("x")));
    let json = Answer::new(Response::new(Body::from_stream(endless().map(Ok::<_, Infallible>))), &parse(limits));
    for mut answer in [json, sse(endless(), limits)] {
        assert!(matches!(answer.next().await, Err(AnswerError::Read(ReadError::TooLarge(1024)))));
    }
    let messages = stream::repeat(PROGRESS).take(1000).chain(stream::iter([RESULT]));
    let events = messages.map(|message| format!("data: {message}\n\n").into());
    assert_eq!(sse(events, limits).response(drop).await.unwrap(), RESULT);
}

#[tokio::test(start_paused = true)]
async fn a_silent_upstream_is_given_up_on() {
    let silence = sse(stream::pending(), "upstreamIdle: 5s").next().await;
    assert!(matches!(silence, Err(AnswerError::Read(ReadError::TimedOut(idle))) if idle.as_secs() == 5));
}

#[tokio::test]
async fn a_response_with_nothing_before_it_is_json_with_its_own_status() {
    let refusal = Response::builder().status(402).body(Bytes::from(RESULT)).unwrap();
    let (response, delivery) = run(|responder| responder.finish(refusal)).await;
    assert_eq!(
        (response.status().as_u16(), &response.headers()["content-type"]),
        (402, &"application/json".parse().unwrap())
    );
    assert_eq!(body::read(response.into_body(), 1024, TIMEOUT).await.unwrap(), RESULT);
    assert_eq!(delivery.await.unwrap(), Delivery::Completed);
}

#[tokio::test]
async fn an_interim_message_makes_a_stream_that_has_no_event_ids() {
    let (response, delivery) = run(async |mut responder| {
        responder.interim(b"{\n\nid: 1\r}");
        responder.finish(Response::new(RESULT.into())).await
    })
    .await;
    assert_eq!(response.headers()["content-type"], "text/event-stream");
    let events = body::read(response.into_body(), 1024, TIMEOUT).await.unwrap();
    assert_eq!(events, format!("event: message\ndata: {{  id: 1 }}\n\nevent: message\ndata: {RESULT}\n\n"));
    assert_eq!(delivery.await.unwrap(), Delivery::Completed);
}

#[tokio::test]
async fn a_caller_who_leaves_part_way_through_a_result_has_not_been_delivered_it() {
    let (response, delivery) = run(|responder| responder.finish(Response::new(vec![b' '; 1 << 20].into()))).await;
    response.into_body().frame().await.unwrap().unwrap();
    assert_eq!(delivery.await.unwrap(), Delivery::Abandoned);
}

#[tokio::test]
async fn work_that_ends_without_answering_breaks_the_body() {
    let (response, _) = run(async |_| Delivery::Abandoned).await;
    assert!(matches!(body::read(response.into_body(), 1024, TIMEOUT).await, Err(ReadError::Broken(_))));
}

fn sse(chunks: impl Stream<Item = Bytes> + Send + 'static, limits: &str) -> Answer {
    let head = Response::builder().header("content-type", "Text/Event-Stream; charset=utf-8");
    let response = head.body(Body::from_stream(chunks.map(Ok::<_, Infallible>))).expect("a response");
    Answer::new(response, &parse::<Limits>(limits))
}

async fn run<Work>(work: impl FnOnce(Responder) -> Work) -> (Response<Body>, oneshot::Receiver<Delivery>)
where
    Work: Future<Output = Delivery> + Send + 'static,
{
    let (report, delivery) = oneshot::channel();
    let reported = |responder| {
        let work = work(responder);
        async { report.send(work.await).unwrap_or_default() }
    };
    (respond(&Host::system(), reported).await, delivery)
}
