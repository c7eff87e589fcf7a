//! `bytesInFlight`: who is refused, who gives way and who waits when a process holds all that it may.
#![allow(clippy::unwrap_used)]

use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::extract::Request;
use axum::response::{IntoResponse, Response};
use axum::{Router, routing};
use bursar_host::memory::{self, MemoryBudget};
use bursar_host::{Client, Host, Listener, body, health};
use bursar_mcp::{Answer, Limits, Responder, as_event, respond};
use bytes::Bytes;
use futures_util::future::join_all;
use futures_util::{StreamExt, stream};
use http::header::CONTENT_TYPE;
use parking_lot::Mutex;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::sync::Notify;

use crate::fixture::{TIMEOUT, get, serve, text};
use crate::proxy::{header, outcome};

const MIB: usize = 1 << 20;

/// A process with the smallest budget, in which one caller can hold about 7 MiB of bodies or 5 MiB of answers.
struct Process {
    host: Host,
    url: String,
    stranger: Client,
}

impl Process {
    /// `/echo` answers with the length of the body. `/hold` and `/listen` never answer, and only `/hold` has detached work.
    async fn start() -> Self {
        let host = small_host();
        let own = host.clone();
        let hold = async move |request| {
            let body = read(request).await;
            let work = async |mut responder: Responder| {
                responder.interim(b"{}");
                std::future::pending::<()>().await;
                drop(body);
            };
            respond(&own, work).await
        };
        let listen = async |request| {
            read(request).await;
            std::future::pending::<()>().await
        };
        let events = async |request| {
            read(request).await;
            ([(CONTENT_TYPE, "text/event-stream")], stalling(Bytes::new()))
        };
        let router = Router::new()
            .route("/echo", routing::post(async |request| read(request).await.len().to_string()))
            .route("/hold", routing::post(hold))
            .route("/listen", routing::post(listen))
            .route("/events", routing::get(events))
            .merge(health(async || Ok(())));
        Self { url: serve(router, None, &host).await, host, stranger: Client::system() }
    }

    /// Sends a request that declares `declared` bytes, and `sent` of them. An empty `agent` is anonymous.
    async fn begin(&self, path: &str, agent: &str, declared: usize, sent: usize) -> TcpStream {
        let mut caller = connect(&self.url).await;
        let head = format!("POST {path} HTTP/1.1\r\nhost: a\r\nagent: {agent}\r\ncontent-length: {declared}\r\n\r\n");
        caller.write_all(&[head.into(), vec![b'x'; sent]].concat()).await.unwrap();
        caller
    }

    async fn echo(&self, client: &Client, agent: &str, bytes: usize) -> http::Response<Bytes> {
        let request = http::Request::post(format!("{}/echo", self.url)).header("agent", agent);
        client.fetch(request.body(vec![b'x'; bytes].into()).unwrap(), MIB, TIMEOUT).await.unwrap()
    }

    async fn holds(&self, bytes: usize) {
        eventually(async || self.host.memory.used_bytes() >= bytes).await;
    }

    async fn refuses(&self, agent: &str) {
        eventually(async || !self.echo(&self.stranger, agent, 0).await.status().is_success()).await;
    }

    async fn is_healthy(&self) -> bool {
        get(&self.stranger, &format!("{}/healthz", self.url)).await.unwrap().status().is_success()
    }
}

fn small_host() -> Host {
    rlimit::increase_nofile_limit(8192).unwrap();
    Host { memory: MemoryBudget::new(MemoryBudget::MIN_BYTES), ..Host::system() }
}

async fn read(request: Request) -> Bytes {
    let (head, content) = request.into_parts();
    if let Some(agent) = head.headers.get("agent").filter(|agent| !agent.is_empty()) {
        memory::identify(agent.to_str().unwrap());
    }
    body::read(content, 16 * MIB, Duration::MAX).await.unwrap_or_default()
}

/// A body that begins with `start` and never goes on.
fn stalling(start: Bytes) -> Body {
    Body::from_stream(stream::iter([Ok::<_, String>(start)]).chain(stream::pending()))
}

async fn connect(url: &str) -> TcpStream {
    TcpStream::connect(url.trim_start_matches("http://")).await.unwrap()
}

async fn rest_of(mut caller: TcpStream) -> String {
    let mut answer = Vec::new();
    let _ = caller.read_to_end(&mut answer).await;
    String::from_utf8_lossy(&answer).into()
}

async fn eventually(holds: impl AsyncFn() -> bool) {
    let waiting = async {
        while !holds().await {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    };
    tokio::time::timeout(TIMEOUT, waiting).await.expect("the condition never held");
}

/// A server of another process, whose every answer is a result of `bytes`.
async fn upstream(bytes: usize, as_stream: bool) -> String {
    let result = format!(r#"{{"result":"{}"}}"#, "x".repeat(bytes - 13));
    let answer =
        if as_stream { ("text/event-stream", as_event(result.as_bytes())) } else { ("text/json", result.into()) };
    let answer = ([(CONTENT_TYPE, answer.0)], answer.1);
    serve(Router::new().fallback(async move || answer.clone()), None, &Host::system()).await
}

/// A role that holds the whole of its upstream's answer before it passes that on. It notes the most that was in use.
async fn holding_role(
    role: &'static str,
    upstream: String,
    is_paid: bool,
    host: &Host,
    peak: Arc<Mutex<usize>>,
) -> String {
    let own = host.clone();
    let relay = async move || -> Response<Body> {
        let host = own.clone();
        if role == "gateway" {
            memory::identify("alice");
        }
        if memory::charge(0).is_err() {
            return http::StatusCode::SERVICE_UNAVAILABLE.into_response();
        }
        respond(&own, async move |responder| {
            if is_paid {
                memory::expect_paid_answer();
            }
            let sent = host.client.send(http::Request::get(upstream).body(Bytes::new()).unwrap(), Duration::MAX).await;
            let result = Answer::new(sent.unwrap(), &Limits::default()).response(drop).await.unwrap();
            let most = host.memory.used_bytes().max(*peak.lock());
            *peak.lock() = most;
            responder.finish(http::Response::new(result)).await;
        })
        .await
    };
    let listener = Listener::bind(([127, 0, 0, 1], 0).into()).await.unwrap().for_role(role);
    let url = listener.url();
    listener.serve(Router::new().fallback(relay), host);
    url
}

/// A role that buys from the vendor in the path, and answers with the length of the result or why there is none.
/// `/stalled` and `/unpaid` send 6 MiB and stop. Any other vendor sends as many bytes as the query says.
async fn buying_role(host: &Host, as_stream: bool) -> String {
    let buy = async move |request: Request| {
        let (vendor, bytes) = (request.uri().path().to_owned(), request.uri().query().map(|it| it.parse().unwrap()));
        read(request).await;
        if vendor != "/unpaid" {
            memory::expect_paid_answer_from(&vendor);
        }
        let answer = match bytes {
            Some(bytes) => Response::new(Body::from(vec![b'x'; bytes])),
            None => {
                let media_type = if as_stream { "text/event-stream" } else { "text/json" };
                ([(CONTENT_TYPE, media_type)], stalling(vec![b'x'; 6 * MIB].into())).into_response()
            }
        };
        let result = Answer::new(answer, &Limits::default()).response(drop).await;
        result.map_or_else(|error| error.to_string(), |result| result.len().to_string())
    };
    serve(Router::new().fallback(buy), None, host).await
}

fn buy(url: &str, path: &str) -> tokio::task::JoinHandle<String> {
    buy_as("alice", url, path)
}

fn buy_as(agent: &str, url: &str, path: &str) -> tokio::task::JoinHandle<String> {
    let request = http::Request::get(format!("{url}{path}")).header("agent", agent).body(Bytes::new()).unwrap();
    tokio::spawn(async { text(&Client::system().fetch(request, MIB, 2 * TIMEOUT).await.unwrap()).to_string() })
}

#[tokio::test]
async fn a_vendor_that_stalls_many_answers_keeps_no_other_vendors_result_from_its_agent() {
    join_all([false, true].map(async |as_stream| {
        let host = small_host();
        let url = buying_role(&host, as_stream).await;
        let stalled: Vec<_> = (0..8).map(|_| buy(&url, "/stalled")).collect();
        eventually(async || host.memory.used_bytes() >= 12 * MIB + 8 * (64 << 10) + (192 << 10)).await;
        assert_eq!(buy(&url, "/honest?200000").await.unwrap(), "200000");
        assert!(!stalled.iter().any(|answer| answer.is_finished()), "a small answer waits for nobody");

        assert_eq!(buy(&url, "/honest?7000000").await.unwrap(), "7000000");
        eventually(async || stalled.iter().any(|answer| answer.is_finished())).await;
        let (ended, open): (Vec<_>, Vec<_>) = stalled.into_iter().partition(|answer| answer.is_finished());
        assert!(open.len() >= 4, "vendors take turns");
        for answer in ended {
            assert!(answer.await.unwrap().contains("stalled while other answers waited for room in `bytesInFlight`"));
        }
    }))
    .await;
}

#[tokio::test]
async fn two_agents_at_a_stalled_vendor_keep_no_result_from_a_third() {
    let host = small_host();
    let url = buying_role(&host, false).await;
    let stalled: Vec<_> = ["a", "b"].repeat(8).into_iter().map(|agent| buy_as(agent, &url, "/stalled")).collect();
    eventually(async || host.memory.used_bytes() >= 24 * MIB + 15 * (96 << 10)).await;
    assert_eq!(buy(&url, "/honest?7000000").await.unwrap(), "7000000");
    assert!(stalled.iter().filter(|answer| !answer.is_finished()).count() >= 8, "agents take turns");
}

#[tokio::test]
async fn a_stalled_unpaid_answer_gives_way_and_a_paid_one_does_not_give_way_to_it() {
    let host = small_host();
    let url = buying_role(&host, false).await;
    let paid = buy(&url, "/stalled");
    eventually(async || host.memory.used_bytes() >= 12 * MIB).await;
    let unpaid = buy(&url, "/unpaid");
    eventually(async || host.memory.used_bytes() >= 24 * MIB).await;
    assert_eq!(buy(&url, "/unpaid?7000000").await.unwrap(), "7000000");
    assert!(unpaid.await.unwrap().contains("stalled") && !paid.is_finished());
}

#[tokio::test]
async fn endless_streams_leave_room_for_other_requests() {
    let (process, mut open) = (Process::start().await, Vec::new());
    for agent in ["a", "b", "c"] {
        loop {
            let request = http::Request::get(format!("{}/events", process.url)).header("agent", agent);
            let answer = process.stranger.send(request.body(Bytes::new()).unwrap(), TIMEOUT).await.unwrap();
            if !answer.status().is_success() {
                assert_eq!(answer.status(), 429);
                break;
            }
            open.push(answer);
        }
    }
    assert!(open.len() > 100 && process.host.memory.used_bytes() < 17 * MIB, "{}", open.len());
    for agent in ["a", "other", ""] {
        assert_eq!(text(&process.echo(&process.stranger, agent, MIB).await), "1048576");
    }
}

#[tokio::test]
async fn a_siblings_idle_connections_are_not_charged() {
    let host = small_host();
    let own = host.memory.clone();
    // This request is never admitted, so its own connection counts as idle.
    let url = serve(Router::new().fallback(async move || own.used_bytes().to_string()), None, &host).await;
    assert_eq!(text(&get(&host.client, &url).await.unwrap()), "0");
    assert_eq!(text(&get(&Client::system(), &url).await.unwrap()), "81920");
}

#[tokio::test]
async fn a_connection_in_use_is_not_evicted_and_is_told_to_close_when_others_wait() {
    const ASK: &[u8] = b"GET /healthz HTTP/1.1\r\nhost: a\r\n\r\n";
    let process = Process::start().await;
    // The clock moves only when the test moves it.
    tokio::time::pause();
    let (release, held) = std::sync::mpsc::channel::<()>();
    let _holding_the_clock = tokio::task::spawn_blocking(move || held.recv());
    let ask = async |caller: &mut TcpStream| {
        let mut answer = [0; 1024];
        caller.write_all(ASK).await.unwrap();
        let length = caller.read(&mut answer).await.unwrap();
        String::from_utf8_lossy(&answer[..length]).into_owned()
    };
    let mut pooled = connect(&process.url).await;
    ask(&mut pooled).await;
    tokio::time::advance(Duration::from_secs(10)).await;
    ask(&mut pooled).await;
    let mut others = Vec::new();
    for _ in 0..170 {
        others.push(connect(&process.url).await);
    }
    loop {
        let answer = ask(&mut pooled).await;
        assert!(answer.starts_with("HTTP/1.1 200"), "{answer}");
        if answer.contains("connection: close") {
            break;
        }
    }
    assert!(!process.host.metrics.encode().contains("connection_evicted"));
    drop(release);
}

#[tokio::test]
async fn the_sibling_secret_for_localhost_goes_only_to_the_processs_own_listener() {
    let host = small_host();
    let own = host.memory.clone();
    let show = async move |request: Request| format!("{:?} {}", request.headers()["host"], own.used_bytes());
    let url = serve(Router::new().fallback(show), None, &host).await;
    let port: u16 = url.rsplit(':').next().unwrap().parse().unwrap();
    // It would never answer. A machine without IPv6 has no such address to take.
    let _squatter = tokio::net::TcpListener::bind(("::1", port)).await;
    let answer = get(&host.client, &format!("http://localhost:{port}/")).await.unwrap();
    assert_eq!(text(&answer), format!("\"localhost:{port}\" 0"));
}

#[tokio::test]
async fn a_length_that_is_declared_and_never_sent_holds_nothing() {
    let process = Process::start().await;
    let _silent = join_all((0..20).map(|_| process.begin("/echo", "", 16 * MIB, 0))).await;
    process.holds(20 * (96 << 10)).await;
    assert_eq!(text(&process.echo(&process.stranger, "", 4 * MIB).await), "4194304");
    assert!(process.host.memory.used_bytes() < 16 * MIB);
}

#[tokio::test]
async fn a_stalled_body_gives_way_to_one_that_is_moving_and_is_told_why() {
    let process = Process::start().await;
    let stalled = process.begin("/echo", "", 6 * MIB, 6 * MIB - 10).await;
    process.holds(18 * MIB).await;
    assert_eq!(text(&process.echo(&process.stranger, "", 100).await), "100");
    eventually(async || text(&process.echo(&process.stranger, "", 4 * MIB).await) == "4194304").await;
    let refusal = rest_of(stalled).await;
    assert!(refusal.starts_with("HTTP/1.1 503") && refusal.contains("`bytesInFlight`"), "{refusal}");
}

#[tokio::test]
async fn a_body_is_charged_to_its_agent_for_as_long_as_its_detached_work_lives() {
    let process = Process::start().await;
    let mut hog = process.begin("/hold", "hog", 6 * MIB, 6 * MIB).await;
    hog.read_exact(&mut [0]).await.unwrap();
    drop(hog);
    let refusal = process.echo(&process.stranger, "hog", 2 * MIB).await;
    assert_eq!((outcome(&refusal), header(&refusal, "retry-after")), ((429, "RATE_LIMITED"), "1"));
    assert!(text(&refusal).contains("`bytesInFlight`"));
    assert_eq!(text(&process.echo(&process.stranger, "hog", 100).await), "100");
    assert_eq!(text(&process.echo(&process.stranger, "other", 2 * MIB).await), "2097152");

    process.host.tasks.kill();
    eventually(async || process.host.memory.used_bytes() == 0).await;
}

#[tokio::test]
async fn open_calls_are_bounded_and_leave_room_for_others_for_siblings_and_for_health_checks() {
    let (process, mut open) = (Process::start().await, Vec::new());
    for agent in ["hog", ""] {
        for _ in 0..if agent.is_empty() { 100 } else { 260 } {
            open.push(process.begin("/hold", agent, 1, 1).await);
        }
        process.refuses(agent).await;
    }
    assert_eq!(text(&process.echo(&process.stranger, "other", 100).await), "100");
    assert_eq!(text(&process.echo(&process.host.client, "", 8 * MIB).await), "8388608");
    assert!(process.is_healthy().await);

    let forged = http::Request::post(format!("{}/echo", process.url)).header("bursar-sibling", "0".repeat(32));
    let forged = process.stranger.fetch(forged.body(vec![0; 8 * MIB].into()).unwrap(), MIB, TIMEOUT).await.unwrap();
    assert_eq!(outcome(&forged), (503, "UNAVAILABLE"));
}

#[tokio::test]
async fn a_strangers_oldest_open_request_gives_way_to_a_new_one_unless_it_has_detached_work() {
    let process = Process::start().await;
    let mut paying = process.begin("/hold", "", 1, 1).await;
    paying.read_exact(&mut [0]).await.unwrap();
    let oldest = process.begin("/listen", "", 1, 1).await;
    process.holds(2 * (96 << 10)).await;
    let mut open = Vec::new();
    for _ in 0..260 {
        open.push(process.begin("/listen", "", 1, 1).await);
    }
    let newcomers = async {
        loop {
            open.push(process.begin("/listen", "", 1, 1).await);
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
    };
    tokio::select! {
        answer = rest_of(oldest) => assert_eq!(answer, ""),
        () = newcomers => {}
    }
    while paying.try_read(&mut [0]).is_ok_and(|read| read > 0) {}
    assert_eq!(paying.try_read(&mut [0]).unwrap_err().kind(), std::io::ErrorKind::WouldBlock);
    eventually(async || text(&process.echo(&process.stranger, "", 100).await) == "100").await;
}

#[tokio::test]
async fn connections_that_send_no_request_are_bounded_and_give_way_to_new_ones() {
    let (process, mut idle) = (Process::start().await, Vec::new());
    for _ in 0..300 {
        let mut caller = connect(&process.url).await;
        caller.write_all(b"POST /echo HTTP/1.1\r\nhost").await.unwrap();
        idle.push(caller);
    }
    assert!(process.is_healthy().await);
    assert!(process.host.memory.used_bytes() <= 16 * MIB);
    assert!(process.host.metrics.encode().contains("connection_evicted"));
}

#[tokio::test]
async fn paid_answers_far_past_the_budget_all_arrive_through_two_roles_of_one_process() {
    for as_stream in [false, true] {
        let (host, peak, stranger) = (small_host(), Arc::<Mutex<usize>>::default(), Client::system());
        let paywall = holding_role("paywall", upstream(6 * MIB, as_stream).await, true, &host, peak.clone()).await;
        let gateway = holding_role("gateway", paywall, true, &host.sibling(), peak.clone()).await;
        for answer in join_all((0..16).map(|_| get(&stranger, &gateway))).await {
            assert_eq!(answer.unwrap().body().len(), 6 * MIB);
        }
        // Unbounded, the two roles would be charged 384 MiB.
        assert!(*peak.lock() < 64 * MIB, "{peak:?}");
        eventually(async || host.memory.used_bytes() < 4 * MIB).await;
    }
}

#[tokio::test]
async fn a_caller_who_does_not_read_its_answer_gives_way_to_one_that_waits() {
    let host = small_host();
    let url = holding_role("paywall", upstream(15 * MIB, false).await, true, &host, Arc::default()).await;
    let mut hog = connect(&url).await;
    hog.write_all(b"GET / HTTP/1.1\r\nhost: a\r\n\r\n").await.unwrap();
    hog.read_exact(&mut [0]).await.unwrap();
    let waiting = tokio::spawn(async move {
        let request = http::Request::get(url).body(Bytes::new()).unwrap();
        Client::system().fetch(request, 16 * MIB, Duration::from_secs(3000)).await.unwrap()
    });
    eventually(async || host.memory.used_bytes() > 30 * MIB + (190 << 10)).await;
    // The clock is moved again and again, since the hog's socket takes a while to fill.
    for step in 0.. {
        if host.metrics.encode().contains("connection_evicted") {
            break;
        }
        assert!(step < 12, "a stranger is not given the minute that an agent has");
        tokio::time::sleep(Duration::from_millis(200)).await;
        tokio::time::pause();
        tokio::time::advance(Duration::from_secs(4)).await;
        tokio::time::resume();
    }
    assert_eq!(waiting.await.unwrap().body().len(), 15 * MIB);
    assert!(rest_of(hog).await.len() < 15 * MIB);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn work_on_large_bodies_holds_up_no_other_request() {
    let (release, blocked) = std::sync::mpsc::channel::<()>();
    let (blocked, begun, host) = (Arc::new(Mutex::new(blocked)), Arc::new(Notify::new()), Host::system());
    let signal = begun.clone();
    let parse = async move |request| {
        read(request).await;
        signal.notify_one();
        let _ = blocked.lock().recv_timeout(2 * TIMEOUT);
    };
    let router = Router::new().route("/parse", routing::post(parse)).merge(health(async || Ok(())));
    let process = Process { url: serve(router, None, &host).await, host, stranger: Client::system() };
    let _parsing = join_all((0..8).map(|_| process.begin("/parse", "", MIB, MIB))).await;
    begun.notified().await;
    assert!(process.is_healthy().await);
    drop(release);
}
