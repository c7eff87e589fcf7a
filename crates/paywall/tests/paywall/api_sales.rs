//! A sale of a plain HTTP request keeps every promise that a tool's does.

use std::convert::Infallible;
use std::sync::Arc;

use axum::body::Body;
use axum::response::IntoResponse;
use bursar_chain::B256;
use bursar_paywall::report::State;
use bursar_store::params;
use bursar_testkit::facilitator::Settle;
use bytes::Bytes;
use futures_util::future::join_all;
use futures_util::{StreamExt, stream};
use http::StatusCode;
use parking_lot::Mutex;
use serde_json::json;
use tokio::sync::mpsc;

use crate::api::{Got, Shop, ask};
use crate::reply::{bare, identified};
use crate::world::{PRICE, SECRET, closed_port, eventually};

async fn shop() -> Shop {
    Shop::new(
        json!({ "* /today/*": "$0.02", "GET /live": { "amount": "$0.02", "settle": "first" }, "GET /health": "free" }),
    )
    .await
}

/// No two of its mebibytes are alike, and it is not UTF-8.
fn binary(length: usize) -> Bytes {
    let block: Vec<u8> = (0..65_537_u32).map(|index| (index.wrapping_mul(2_654_435_761) >> 24) as u8).collect();
    Bytes::from(block.repeat(length / block.len() + 1)).slice(..length)
}

fn chunked(bytes: &Bytes) -> Body {
    let pieces: Vec<_> = bytes.chunks(100_000).map(|piece| Ok::<_, Infallible>(bytes.slice_ref(piece))).collect();
    Body::from_stream(stream::iter(pieces))
}

async fn stored_bytes(shop: &Shop) -> (i64, i64) {
    let sql = "SELECT (SELECT bytes FROM paywall_stored), (SELECT COUNT(*) FROM paywall_result_parts)";
    shop.world
        .store
        .read(|tx| tx.query_one(sql, params![]).and_then(|row| Ok((row.get(0)?, row.get(1)?))))
        .await
        .unwrap()
}

#[tokio::test]
async fn a_request_is_sold_with_its_query_body_status_and_headers() {
    let shop = shop().await;
    let headers = [
        ("content-type", "text/csv"),
        ("x-total-count", "7"),
        ("cache-control", "public, max-age=60"),
        ("cdn-cache-control", "max-age=60"),
        ("set-cookie", "a=b"),
        ("bursar-refusal", "REPLAY"),
    ];
    shop.api.answers(move |_| (StatusCode::CREATED, headers, SECRET));
    let call = ask("POST /today/new%20york?unit=c")
        .json(json!({ "a": 1 }))
        .header("if-match", "\"1\"")
        .header("cookie", "c=d");

    let challenge = shop.send(&call).await;
    let terms = challenge.decoded("payment-required").unwrap();
    assert_eq!((challenge.status, challenge.text()), (402, &*terms.to_string()));
    assert_eq!(terms["resource"]["url"], "http://127.0.0.1:4021/http/weather/today/new%20york");
    assert_eq!(shop.runs_and_takings(), (0, 0));

    let got = shop.buy(&call).await;
    assert_eq!((got.status, &**got.bought()), (201, SECRET.as_bytes()));
    assert_eq!(headers.map(|(name, _)| got.header(name)), ["text/csv", "7", "private, no-store", "", "", ""]);
    let seen = &shop.api.received()[0];
    assert_eq!((seen.method().as_str(), &*seen.uri().to_string()), ("POST", "/v2/today/new%20york?unit=c"));
    assert_eq!((&seen.body()[..], &seen.headers()["if-match"]), (&br#"{"a":1}"#[..], &"\"1\"".parse().unwrap()));
    assert!(["payment-signature", "cookie"].iter().all(|name| !seen.headers().contains_key(*name)));
    assert_eq!(shop.runs_and_takings(), (1, PRICE));
    assert_eq!(shop.world.sales().await[0].tool, "weather * /today/*");
    assert!(!shop.world.facilitator.settlements()[0].to_string().contains("york"));
}

#[tokio::test]
async fn one_payment_runs_one_request_once_and_only_its_buyer_gets_the_answer() {
    let shop = shop().await;
    let call = ask("POST /today/oslo?a=1").json(json!(1));
    let payment = shop.payment(&call).await;
    let copies = join_all((0..12).map(|_| shop.begin(&call.paying(&payment)))).await;
    assert!(copies.iter().flatten().any(|got| got.status == 200));
    assert!(copies.iter().flatten().all(|got| [200, 503].contains(&got.status)));

    assert_eq!(shop.send(&call.paying(&payment)).await.bought(), SECRET);
    let others = [
        call.paying(&bare(&payment)),
        ask("PUT /today/oslo?a=1").json(json!(1)).paying(&payment),
        ask("POST /today/bergen?a=1").json(json!(1)).paying(&payment),
        ask("POST /today/oslo?a=2").json(json!(1)).paying(&payment),
        ask("POST /today/oslo?a=1").json(json!(2)).paying(&payment),
        call.header("range", "bytes=0-1").paying(&payment),
    ];
    for other in others {
        let got = shop.send(&other).await;
        assert_eq!(got.refusal(), (409, "REPLAY"));
        assert!(got.text().starts_with(r#"{"error":{"code":"REPLAY""#) && !got.text().contains(SECRET));
    }
    assert_eq!(shop.runs_and_takings(), (1, PRICE));
}

#[tokio::test]
async fn a_buyer_who_hangs_up_and_pays_afresh_is_charged_once_even_with_a_new_boundary() {
    let shop = shop().await;
    let upload = |boundary: &str, text: &str| {
        let body =
            format!("--{boundary}\r\nContent-Disposition: form-data; name=\"f\"\r\n\r\n{text}\r\n--{boundary}--\r\n");
        ask("POST /today/oslo").body(&format!("multipart/form-data; boundary={boundary}"), body)
    };
    shop.api.is_held.send_replace(true);
    let first = shop.begin(&shop.paid(&upload("0123456789abcdef", "a")).await);
    shop.api.wait_for_runs(1).await;
    first.abort();
    first.await.unwrap_err();
    shop.api.is_held.send_replace(false);
    eventually(async || (shop.world.unresolved().await == [State::Settled]).then_some(())).await;

    assert_eq!(shop.buy(&upload("0123456789abcdef", "b")).await.header("bursar-collected"), "");
    let again = shop.buy(&upload("fedcba9876543210", "a")).await;
    assert_eq!(again.bought(), SECRET);
    assert!(again.header("bursar-collected").contains(r#""charged":false"#));
    assert_eq!(shop.runs_and_takings(), (2, 2 * PRICE));
}

#[tokio::test]
async fn a_false_success_leaves_revenue_and_gets_no_second_answer_out() {
    let shop = shop().await;
    let (world, call) = (&shop.world, ask("GET /today/oslo"));
    world.facilitator.settles(Settle::Pretend(B256::repeat_byte(7)));
    let first = call.paying(&identified(shop.payment(&call).await, "a"));
    shop.send(&first).await.bought();
    world.skip(70);
    world.reaches(State::Unpaid).await;
    assert_eq!(shop.send(&first).await.refusal(), (402, "SETTLEMENT_FAILED"));

    let second = shop.begin(&shop.paid(&call).await);
    world.reaches(State::Unknown).await;
    world.skip(70);
    assert!(!second.await.unwrap().text().contains(SECRET));
    assert_eq!((world.revenue().await, shop.runs_and_takings().1), ((0, 0), 0));
}

#[tokio::test]
async fn a_false_failure_still_delivers_and_a_retry_at_another_instance_gets_the_same_answer() {
    let mut shop = shop().await;
    let name = http::HeaderValue::from_bytes(b"attachment; filename=\"bl\xe5.bin\"").unwrap();
    let sent = name.clone();
    shop.api.answers(move |_| (StatusCode::ACCEPTED, [("content-disposition", sent.clone())], binary(70_000)));
    shop.world.facilitator.settles(Settle::AndReportFailure);
    let paid = shop.paid(&ask("GET /today/oslo")).await;
    for _ in 0..2 {
        let got = shop.send(&paid).await;
        assert!(got.bought() == &binary(70_000));
        assert_eq!((got.status, &got.headers["content-disposition"]), (202, &name));
        shop.paywall = shop.world.start().await;
    }
    assert_eq!(shop.runs_and_takings(), (1, PRICE));
}

#[tokio::test]
async fn an_error_status_is_passed_on_and_costs_nothing() {
    let shop = shop().await;
    for status in [400, 401, 403, 404, 409, 422, 429, 500, 502, 503, 504] {
        shop.api.answers(move |_| (StatusCode::from_u16(status).unwrap(), "no such city"));
        let got = shop.buy(&ask("GET /today/atlantis")).await;
        assert_eq!((got.status, got.text(), got.decoded("payment-response")), (status, "no such city", None));
        assert_eq!(got.header("bursar-charged"), "false");
    }
    shop.api.answers(|_| (StatusCode::PAYMENT_REQUIRED, "pay the API"));
    assert_eq!(shop.buy(&ask("GET /today/oslo")).await.refusal(), (503, "UNAVAILABLE"));
    assert_eq!((shop.runs_and_takings(), shop.world.facilitator.settlements().len()), ((12, 0), 0));
}

#[tokio::test]
async fn a_payment_that_is_sent_again_after_a_500_repeats_a_read_and_never_a_write() {
    let shop = shop().await;
    shop.api.answers(|_| StatusCode::INTERNAL_SERVER_ERROR);
    let (read, write) = (shop.paid(&ask("GET /today/oslo")).await, shop.paid(&ask("POST /today/oslo")).await);
    assert_eq!((shop.send(&read).await.status, shop.send(&write).await.status), (500, 500));
    shop.api.answers(|_| SECRET);
    assert_eq!(shop.send(&write).await.refusal(), (402, "INTERRUPTED"));
    assert_eq!(shop.send(&read).await.bought(), SECRET);
    assert_eq!(shop.runs_and_takings(), (3, PRICE));
    assert_eq!(shop.api.received()[1].headers()["content-length"], "0");
}

#[tokio::test]
async fn an_api_that_is_down_or_breaks_off_costs_nothing() {
    let (_socket, closed) = closed_port();
    let prices = json!({ "GET /today": "$0.02", "GET /live": { "amount": "$0.02", "settle": "first" } });
    let down = Shop::with(prices, |config| config["apis"][0]["url"] = json!(closed)).await;
    for line in ["GET /today", "GET /live"] {
        assert_eq!(down.buy(&ask(line)).await.refusal(), (503, "UNAVAILABLE"));
    }
    let shop = shop().await;
    shop.api.answers(|_| {
        let failing = stream::once(async {
            tokio::time::sleep(std::time::Duration::from_millis(50)).await;
            Err(std::io::Error::other("broken"))
        });
        Body::from_stream(stream::iter([Ok(SECRET)]).chain(failing))
    });
    let got = shop.buy(&ask("GET /today/oslo")).await;
    assert_eq!((got.refusal(), got.text().contains(SECRET)), ((402, "INTERRUPTED"), false));
    assert_eq!((down.runs_and_takings().1, shop.runs_and_takings().1), (0, 0));
}

#[tokio::test]
async fn an_answer_with_no_body_counts_as_delivered_so_the_next_one_is_paid_for() {
    let shop = shop().await;
    let url = crate::world::serve(shop.paywall.paywall.router()).await;
    for (sold, (method, status)) in [("HEAD", 200), ("DELETE", 204), ("GET", 304), ("GET", 200)].into_iter().enumerate()
    {
        shop.api.answers(move |request| {
            (StatusCode::from_u16(status).unwrap(), if request.method() == "HEAD" { SECRET } else { "" })
        });
        for _ in 0..2 {
            let payment = shop.payment(&ask(&format!("{method} /today/oslo"))).await;
            let request = http::Request::builder().method(method).uri(format!("{url}/http/weather/today/oslo"));
            let request = request.header("payment-signature", bursar_wire::x402::header::encode(&payment));
            let answer =
                shop.paywall.host.client.send(request.body(Bytes::new()).unwrap(), std::time::Duration::from_secs(60));
            let got = Got::read(answer.await.unwrap()).await;
            assert_eq!((got.status, got.bought().len(), got.header("bursar-collected")), (status, 0, ""));
            assert!(method != "HEAD" || got.header("content-length") == SECRET.len().to_string());
            eventually(async || shop.world.unresolved().await.is_empty().then_some(())).await;
        }
        assert_eq!(shop.runs_and_takings(), (2 * sold + 2, (2 * sold as u128 + 2) * PRICE));
    }
}

#[tokio::test]
async fn a_large_binary_answer_is_sold_at_default_settings_fetched_again_and_pruned() {
    let (shop, file) = (shop().await, binary(40 << 20));
    for is_chunked in [false, true] {
        let sent = file.clone();
        shop.api.answers(move |_| if is_chunked { chunked(&sent) } else { sent.clone().into() });
        let paid = shop.paid(&ask("GET /today/map")).await;
        // The first download stops after its first piece.
        shop.open(&paid).await.into_body().into_data_stream().next().await.unwrap().unwrap();
        eventually(async || {
            (shop.world.claims_where("state = 'settled' AND delivery = 'waiting'").await == 1).then_some(())
        })
        .await;

        let got = shop.buy(&ask("GET /today/map")).await;
        assert!(got.bought() == &file && got.header("content-length") == file.len().to_string());
        assert!(shop.send(&paid).await.bought() == &file);
    }
    assert_eq!(shop.runs_and_takings(), (2, 2 * PRICE));
    assert!(stored_bytes(&shop).await.0 > 80 << 20);
    shop.world.skip(25 * 3600);
    eventually(async || (stored_bytes(&shop).await == (0, 0)).then_some(())).await;
}

#[tokio::test]
async fn an_answer_of_any_size_around_the_held_limit_arrives_whole() {
    let held = 1 << 20;
    let shop =
        Shop::with(json!({ "GET /*": "1000 units" }), |config| config["limits"] = json!({ "heldResult": "1MiB" }))
            .await;
    for length in [1, held - 1, held, held + 1, 2 * held, 2 * held + 1] {
        for is_chunked in [false, true] {
            shop.api.answers(move |_| if is_chunked { chunked(&binary(length)) } else { binary(length).into() });
            assert!(shop.buy(&ask("GET /map")).await.bought() == &binary(length), "{length}");
        }
    }
    assert_eq!(shop.runs_and_takings(), (12, 12_000));
}

#[tokio::test]
async fn an_answer_past_a_limit_costs_nothing_and_leaves_nothing_stored() {
    let cases = [
        (json!({ "apiAnswer": "3MiB" }), "limits.apiAnswer"),
        (json!({ "storedBytes": "4MiB" }), "limits.storedBytes"),
    ];
    for (mut limits, named) in cases {
        limits["heldResult"] = json!("1MiB");
        let shop = Shop::with(json!({ "GET /*": "$0.02" }), |config| config["limits"] = limits).await;
        for is_chunked in [false, true] {
            shop.api.answers(move |_| if is_chunked { chunked(&binary(6 << 20)) } else { binary(6 << 20).into() });
            let got = shop.buy(&ask("GET /map")).await;
            assert_eq!((got.refusal(), got.text().contains(named)), ((402, "INTERRUPTED"), true), "{}", got.text());
        }
        assert_eq!((shop.runs_and_takings().1, stored_bytes(&shop).await), (0, (0, 0)));
    }
}

#[tokio::test]
async fn a_large_answer_whose_payment_fails_is_never_sent_and_leaves_nothing_stored() {
    let shop =
        Shop::with(json!({ "GET /*": "$0.02" }), |config| config["limits"] = json!({ "heldResult": "1MiB" })).await;
    shop.api.answers(|_| binary(3 << 19));
    shop.world.facilitator.settles(Settle::Refuse);
    let refused = shop.begin(&shop.paid(&ask("GET /map")).await);
    shop.world.reaches(State::Unknown).await;
    shop.world.skip(70);
    assert_ne!(refused.await.unwrap().status, 200);
    eventually(async || (stored_bytes(&shop).await == (0, 0)).then_some(())).await;
}

#[tokio::test]
async fn a_stream_that_is_settled_first_arrives_as_it_is_made_and_is_kept_for_a_retry() {
    let shop = shop().await;
    for breaks in [false, true] {
        let (sender, events) = mpsc::unbounded_channel::<Result<&str, std::io::Error>>();
        let events = Arc::new(Mutex::new(Some(events)));
        shop.api.answers(move |_| {
            let mut events = events.lock().take().unwrap();
            (
                [("content-type", "text/event-stream")],
                Body::from_stream(stream::poll_fn(move |context| events.poll_recv(context))),
            )
        });
        sender.send(Ok("data: 1\n\n")).unwrap();
        let paid = shop.paid(&ask("GET /live")).await;
        let response = shop.open(&paid).await;
        assert!(response.headers().contains_key("payment-response"));
        let mut body = response.into_body().into_data_stream();
        assert_eq!(body.next().await.unwrap().unwrap(), "data: 1\n\n");

        sender.send(if breaks { Err(std::io::Error::other("broken")) } else { Ok("data: 2\n\n") }).unwrap();
        drop(sender);
        let rest = Got::read(Body::from_stream(body).into_response()).await.body;
        let again = shop.send(&paid).await;
        if breaks {
            assert_eq!((rest, again.refusal()), (None, (502, "PAID_UNSERVED")));
        } else {
            assert_eq!((&*rest.unwrap(), &**again.bought()), (&b"data: 2\n\n"[..], &b"data: 1\n\ndata: 2\n\n"[..]));
        }
    }
    assert_eq!(shop.runs_and_takings(), (2, 2 * PRICE));
}

#[tokio::test]
async fn a_redirect_is_charged_only_if_it_is_what_was_bought_and_never_shows_the_apis_address() {
    let prices = json!({
        "* /a": "$0.02", "* /same": "$0.02", "* /dear/": "$0.05", "* /dear": "$0.02", "GET /files/*": "free",
        "GET /closed": "$0.02", "GET /days": "$0.02", "GET /days/": { "units": "int(arguments.query.n[0])" },
    });
    let shop = Shop::with(prices, |config| {
        config["publicUrl"] = json!("https://acme.example");
        config["policies"]["mcpAuthorization"] = json!({ "rules": [{ "deny": "mcp.tool.name == '/closed'" }] });
    })
    .await;
    let by_name = shop.api.url.replace("127.0.0.1", "localhost") + "/v2/a/";
    let cases = [
        ("GET /a", 307, "/v2/a/", (200, ""), true),
        ("POST /a", 308, "/v2/a/", (200, ""), true),
        ("GET /a", 301, "/v2/same?x=1", (200, ""), true),
        ("GET /a", 301, "https://acme.example/http/weather/same", (200, ""), true),
        ("GET /dear", 301, "/v2/dear/", (301, "/http/weather/dear/"), false),
        ("GET /days?n=1&n=900000", 301, "/v2/days/?n=1&n=900000", (301, "/http/weather/days/?n=1&n=900000"), false),
        ("GET /a", 302, "/v2/closed", (302, "/http/weather/closed"), false),
        ("GET /a", 302, "/v2/a", (302, "/http/weather/a"), false),
        ("POST /a", 301, "/v2/a/", (301, "/http/weather/a/"), false),
        ("GET /a", 302, "/login", (302, ""), false),
        ("GET /a", 301, "https://127.0.0.1/v2/a", (301, ""), false),
        ("GET /a", 301, &by_name, (301, ""), false),
        ("GET /a", 302, "/v2/files/7", (302, "/http/weather/files/7"), true),
        ("GET /a", 302, "https://cdn.example/f?sig=1", (302, "https://cdn.example/f?sig=1"), true),
        ("POST /a", 303, "/v2/same", (200, ""), true),
        ("POST /a", 303, "/v2/files/7", (303, "/http/weather/files/7"), true),
        ("POST /a", 303, "/v2/dear/", (201, "/http/weather/dear/"), true),
        ("POST /a", 302, "/v2/a/", (201, "/http/weather/a/"), true),
    ];
    for (line, status, to, expected, is_charged) in cases {
        let to = if to.starts_with('/') { format!("{}{to}", shop.api.url) } else { to.into() };
        shop.api.answers(move |request| {
            match format!("{} {}", request.method(), request.uri()).replace("/v2", "") == line {
                true => (StatusCode::from_u16(status).unwrap(), [("location", to.clone())]).into_response(),
                false => SECRET.into_response(),
            }
        });
        let before = shop.runs_and_takings().1;
        let got = shop.buy(&ask(line)).await;
        assert_eq!((got.status, got.header("location")), expected, "{line} {status}");
        assert_eq!(shop.runs_and_takings().1 - before, if is_charged { PRICE } else { 0 }, "{line} {status}");
    }
}

#[tokio::test]
async fn a_free_route_is_streamed_without_the_buyers_payment_or_the_sellers_key() {
    const KEY: &str = "sk-0123456789abcdef0123";
    let edit = |config: &mut serde_json::Value| config["apis"][0]["backendAuth"] = json!({ "key": KEY });
    let shop = Shop::with(json!({ "GET /health": "free", "GET /today": "$0.02" }), edit).await;
    shop.api.answers(|_| ([("cache-control", "max-age=5"), ("x-echo", KEY)], binary(20 << 20)));
    let payment = shop.payment(&ask("GET /today")).await;
    let got = shop.send(&ask("GET /health").paying(&payment).header("bursar-payer", "0x1")).await;
    assert!(got.body == Some(binary(20 << 20)));
    assert_eq!((got.header("cache-control"), got.header("x-echo")), ("max-age=5", ""));
    let seen = shop.api.received()[0].headers().clone();
    assert_eq!(seen["authorization"], format!("Bearer {KEY}"));
    assert!(seen.keys().all(|name| !name.as_str().starts_with("bursar-") && !name.as_str().contains("payment")));

    shop.api.answers(|_| StatusCode::UNAUTHORIZED);
    assert_eq!(shop.send(&ask("GET /health")).await.refusal(), (503, "UNAVAILABLE"));
    assert_eq!(shop.buy(&ask("GET /today")).await.refusal(), (503, "UNAVAILABLE"));
    assert_eq!(
        (shop.paywall.get("/mcp").await, shop.paywall.get("/http/other/x").await, shop.runs_and_takings().1),
        (404, 404, 0)
    );
}

#[tokio::test]
async fn a_buyer_who_reads_a_stream_slowly_does_not_make_it_pass_its_timeout() {
    let shop = Shop::new(json!({ "GET /live": { "amount": "$0.02", "settle": "first", "timeout": "3s" } })).await;
    shop.api.answers(|_| chunked(&binary(2 << 20)));
    let response = shop.open(&shop.paid(&ask("GET /live")).await).await;
    tokio::time::sleep(std::time::Duration::from_secs(4)).await;
    assert!(Got::read(response).await.bought() == &binary(2 << 20));
    shop.world.reaches(State::Settled).await;
}

#[tokio::test]
async fn nothing_is_settled_first_while_the_api_refuses_the_sellers_key() {
    let url = crate::world::serve(axum::Router::new().fallback(async || StatusCode::UNAUTHORIZED)).await;
    let shop = Shop::with(json!({ "GET /live": { "amount": "$0.02", "settle": "first" } }), |config| {
        (config["apis"][0]["url"], config["apis"][0]["backendAuth"]) = (json!(url), json!({ "key": "expired" }));
    })
    .await;
    assert_eq!((shop.buy(&ask("GET /live")).await.refusal(), shop.runs_and_takings().1), ((503, "UNAVAILABLE"), 0));
}
