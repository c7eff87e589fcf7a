//! Listening, health, metrics, draining, and what the client can say about a failed request.

use std::sync::Arc;
use std::time::Duration;

use axum::{Router, routing};
use bursar_host::{BindError, Host, Listener, Socket, body, health};
use bursar_mcp::{Delivery, Responder, respond};
use bursar_testkit::mcp::MockMcp;
use bytes::Bytes;
use http::{Request, Response, StatusCode};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Notify;

use crate::fixture::{TIMEOUT, closed_port, get, resolved, serve, text};

#[tokio::test]
async fn a_listener_is_on_loopback_by_default_and_a_taken_port_is_named() {
    let first = resolved(|problems| Socket::resolve(None, 0, None, problems)).listen().await.unwrap();
    assert!(first.address().ip().is_loopback());
    let second = Listener::bind(first.address()).await;
    assert!(matches!(second, Err(BindError::InUse(address)) if address == first.address()));
}

#[tokio::test]
async fn a_role_that_is_not_ready_is_still_healthy_and_says_why() {
    let host = Host::system();
    let url = serve(health(async || Err("the store is down".to_owned())), None, &host).await;
    assert_eq!(get(&host.client, &format!("{url}/healthz")).await.unwrap().status(), StatusCode::OK);
    let readiness = get(&host.client, &format!("{url}/readyz")).await.unwrap();
    assert_eq!((readiness.status().as_u16(), text(&readiness)), (503, "not ready: the store is down\n"));
}

#[tokio::test]
async fn metrics_count_refusals_and_paid_calls_by_label() {
    let host = Host::system();
    let url = serve(host.metrics.router(), None, &host).await;
    host.metrics.refused("paywall", "REPLAY");
    host.sibling().metrics.refused("paywall", "REPLAY");
    host.metrics.paid("gateway", "mcp");
    let scraped = get(&host.client, &format!("{url}/metrics")).await.unwrap();
    assert!(text(&scraped).contains("bursar_refusals_total{role=\"paywall\",code=\"REPLAY\"} 2\n"));
    assert!(text(&scraped).contains("bursar_paid_calls_total{role=\"gateway\",binding=\"mcp\"} 1\n"));
}

#[tokio::test(start_paused = true)]
async fn a_caller_who_never_finishes_its_headers_is_hung_up_on() {
    let url = serve(MockMcp::default().router(), None, &Host::system()).await;
    let mut caller = TcpStream::connect(url.trim_start_matches("http://")).await.unwrap();
    caller.write_all(b"POST / HTTP/1.1\r\nhost: a").await.unwrap();
    assert_eq!(caller.read_to_end(&mut Vec::new()).await.unwrap(), 0);
}

#[tokio::test]
async fn headers_that_are_too_long_or_too_many_are_refused() {
    let url = serve(MockMcp::default().router(), None, &Host::system()).await;
    for headers in [format!("a: {}", "b".repeat(1 << 20)), "a: b\r\n".repeat(200)] {
        let (mut caller, mut status) = (TcpStream::connect(url.trim_start_matches("http://")).await.unwrap(), [0; 12]);
        caller.write_all(format!("POST / HTTP/1.1\r\n{headers}").as_bytes()).await.unwrap();
        caller.read_exact(&mut status).await.unwrap();
        assert_eq!(&status, b"HTTP/1.1 431");
    }
}

#[tokio::test]
async fn a_drain_finishes_the_request_under_way() {
    let (host, begun) = (Host::system(), Arc::new(Notify::new()));
    let (tasks, signal) = (host.tasks.clone(), begun.clone());
    let slow = routing::get(async move || {
        signal.notify_one();
        tasks.draining().await;
        tokio::task::yield_now().await;
        "finished"
    });
    let url = serve(Router::new().route("/", slow), None, &host).await;
    let (answer, cut_off) = tokio::join!(get(&host.client, &url), async {
        begun.notified().await;
        host.tasks.shutdown(TIMEOUT).await
    });
    assert_eq!((text(&answer.unwrap()), cut_off), ("finished", 0));
}

#[tokio::test]
async fn a_drain_waits_for_neither_silent_connections_nor_listening_streams() {
    let host = Host::system();
    let url = serve(MockMcp::default().router(), None, &host).await;
    let _silent = TcpStream::connect(url.trim_start_matches("http://")).await.unwrap();
    let stream = host.client.send(Request::get(&url).body(Bytes::new()).unwrap(), TIMEOUT).await.unwrap();
    assert_eq!(host.tasks.shutdown(TIMEOUT).await, 0);
    assert!(body::read(stream.into_body(), 1024, TIMEOUT).await.is_ok(), "the stream ends cleanly");
}

#[tokio::test]
async fn work_sees_its_caller_hang_up_and_a_drain_lets_it_finish() {
    for streaming in [false, true] {
        let (host, (report, mut reports)) = (Host::system(), tokio::sync::mpsc::unbounded_channel());
        let (own_host, tasks) = (host.clone(), host.tasks.clone());
        let work = async move |mut responder: Responder| {
            if streaming {
                responder.interim(b"{}");
            }
            report.send(None).unwrap();
            responder.abandoned().await;
            tasks.draining().await;
            report.send(Some(responder.finish(Response::new("{}".into())).await)).unwrap();
        };
        let url = serve(Router::new().fallback(async move || respond(&own_host, work).await), None, &host).await;
        let mut caller = TcpStream::connect(url.trim_start_matches("http://")).await.unwrap();
        caller.write_all(b"POST / HTTP/1.1\r\nhost: role\r\n\r\n").await.unwrap();
        reports.recv().await.unwrap();
        drop(caller);
        assert_eq!(host.tasks.shutdown(TIMEOUT).await, 0);
        assert_eq!(reports.recv().await.unwrap(), Some(Delivery::Abandoned));
    }
}

#[tokio::test(start_paused = true)]
async fn loops_outlive_detached_work_and_work_past_the_grace_is_counted() {
    let tasks = Host::system().tasks;
    let (ask, asked) = tokio::sync::oneshot::channel();
    tasks.background(async {
        tokio::time::sleep(Duration::from_secs(5)).await;
        ask.send("answered").unwrap();
    });
    let (waiting, stuck) = (tasks.detach(asked), tasks.detach(std::future::pending::<()>()));
    assert_eq!(tasks.shutdown(Duration::from_secs(10)).await, 1);
    assert_eq!((waiting.await.unwrap(), stuck.await.unwrap()), (Some(Ok("answered")), None));
}

#[tokio::test]
async fn only_a_request_that_never_left_is_reported_as_not_sent() {
    let (client, (_port, closed)) = (Host::system().client, closed_port());
    for url in [closed.as_str(), "/relative"] {
        assert!(!get(&client, url).await.unwrap_err().may_have_been_sent());
    }

    let rude = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", rude.local_addr().unwrap());
    let (answer, _) = tokio::join!(get(&client, &url), async { rude.accept().await.unwrap().0.read_u8().await });
    assert!(answer.unwrap_err().may_have_been_sent());
}
