//! The commands of a seller who has a plain HTTP API.

use std::future::ready;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use axum::body::to_bytes;
use axum::extract::Request;
use axum::http::{Method, StatusCode};
use axum::response::{Html, IntoResponse, Redirect};
use bursar_testkit::mcp::MockMcp;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::paid_api::serve;
use crate::site::{Port, Site, VENDOR, bursar};

/// Answers a GET with its path and a PUT with its body. It has no `/atlantis`, and takes no POST.
async fn weather() -> String {
    serve(async |request: Request| match (request.method().clone(), request.uri().to_string()) {
        (Method::GET, path) if path != "/atlantis" => path.into_response(),
        (Method::PUT, _) => to_bytes(request.into_body(), 1 << 20).await.unwrap().into_response(),
        _ => (StatusCode::NOT_FOUND, "no such city").into_response(),
    })
    .await
}

#[tokio::test(flavor = "multi_thread")]
async fn the_last_step_that_init_prints_works_as_printed_for_each_side() {
    let (url, folder) = (weather().await, TempDir::new().unwrap());
    for (role, said, takings) in [("all", "Paid 10000 units", 10_000), ("seller", "0.01 USDC", 0)] {
        let printed = bursar(folder.path(), &["init", role, "--role", role, "--upstream", &url]).out;
        let site = Site::adopt(folder.path().join(role)).await;
        let _server = site.serve().await;
        site.wait_until_ready("paywall").await;
        let mut step = printed.lines().rev().find_map(|line| line.strip_prefix("  bursar ")).unwrap().to_owned();
        step = step.replace("http://127.0.0.1:4021", &site.url("paywall", ""));
        if role == "all" {
            step = step.replace("http://127.0.0.1:3000", &site.url("gateway", "")) + " --token " + &site.token("a");
        }

        let ran = site.run(&step.split(' ').collect::<Vec<_>>());

        assert!(ran.status == 0 && format!("{}{}", ran.out, ran.err).contains(said), "{step}: {ran:#?}");
        assert_eq!(site.balance(VENDOR).await, takings);
        site.ok(&["check", "--online"]);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn call_requests_a_path_of_an_api_and_says_why_it_gets_no_answer() {
    let site = Site::with(&["--upstream", &weather().await, "--name", "weather"]).await;
    site.edit("bursar.yaml", "# \"POST /*\"", "\"PUT /*\"");
    let (_server, token) = (site.serve().await, site.token("alice"));
    let call = |role: &str, path: &str, more: &[&str]| {
        site.run(&[&["call", &site.url(role, path), "--token", &token], more].concat())
    };

    let cases = [
        (call("paywall", "/mcp", &[]), "use /http/NAME/"),
        (call("paywall", "/http/weather/oslo", &[]), "costs 0.01 USDC"),
        (call("gateway", "/http/weather/oslo", &["-d", "{}"]), "NOT_OFFERED"),
        (call("gateway", "/http/weather/atlantis", &[]), "404 Not Found and says \"no such city\""),
        (site.run(&["call", &site.url("gateway", "/http/weather/oslo")]), "wants a token"),
    ];
    for (ran, advice) in cases {
        assert!(ran.status == 1 && ran.err.contains(advice) && ran.out.is_empty(), "{advice}: {ran:#?}");
    }
    assert_eq!(site.balance(VENDOR).await, 0);

    assert_eq!(call("gateway", "/http/weather/oslo?days=2", &[]).out, "/oslo?days=2");
    for _ in 0..2 {
        assert_eq!(
            call("gateway", "/http/weather/a", &["-X", "put", "-d", "[1]", "--idempotency-key", "k"]).out,
            "[1]"
        );
    }
    assert_eq!(site.balance(VENDOR).await, 20_000);
}

#[tokio::test(flavor = "multi_thread")]
async fn check_online_names_each_server_and_api_that_is_of_the_other_kind_is_down_or_refuses_the_credential() {
    let (closed, writes) = (Port::reserve(), Arc::new(AtomicUsize::new(0)));
    let (down, counted) = (format!("http://127.0.0.1:{}", closed.number()), writes.clone());
    let (mcp, api) = (MockMcp::default().start().await, weather().await);
    let app = serve(|_| ready(Html("<div id=app></div>").into_response())).await;
    let guarded = serve(move |request| {
        let is_admitted = request.headers().get("authorization").is_some_and(|it| it == "Bearer right");
        counted.fetch_add(usize::from(is_admitted && !request.method().is_safe()), Relaxed);
        ready(if is_admitted { StatusCode::OK } else { StatusCode::UNAUTHORIZED }.into_response())
    })
    .await;
    let new_address = api.clone();
    let moved = serve(move |_| ready(Redirect::permanent(&new_address).into_response())).await;
    let failing = serve(|_| ready(StatusCode::BAD_GATEWAY.into_response())).await;
    let servers = [
        (json!({ "url": mcp }), ""),
        (json!({ "url": api }), "move it under `apis`"),
        (json!({ "url": app }), "move it under `apis`"),
    ];
    let apis = [
        (json!({ "url": api }), ""),
        (json!({ "url": format!("{api}/atlantis") }), ""),
        (json!({ "url": guarded, "backendAuth": { "key": "right" } }), ""),
        (json!({ "url": guarded, "forwardHeaders": ["authorization"] }), ""),
        (json!({ "url": guarded, "backendAuth": { "key": "wrong" } }), "does not accept the credential"),
        (json!({ "url": guarded }), "wants a credential"),
        (json!({ "url": mcp }), "move it under `servers`"),
        (json!({ "url": down }), "start the API"),
        (json!({ "url": failing }), "may be down"),
        (json!({ "url": moved }), "correct the URL"),
    ];
    let site = Site::new().await;
    let _server = site.serve().await;
    let mut config: Value = serde_saphyr::from_str(&site.read("bursar.yaml")).unwrap();
    let lists = [("servers", &servers[..]), ("apis", &apis[..])];
    for (list, entries) in lists {
        let complete = |(index, (entry, _)): (usize, &(Value, &str))| {
            let mut entry = entry.clone();
            (entry["name"], entry["prices"]) = (json!(format!("{list}{index}")), json!({ "*": "$0.01" }));
            entry
        };
        config["paywall"][list] = entries.iter().enumerate().map(complete).collect();
    }
    site.write("several.yaml", &format!("{config:#}"));

    let check = site.run(&["check", "--online", "-c", "several.yaml"]);

    for (list, entries) in lists {
        for (index, (_, fault)) in entries.iter().enumerate() {
            let found = check.err.lines().find(|line| line.contains(&format!("paywall.{list}[{index}]")));
            assert!(
                found.map_or(fault.is_empty(), |line| !fault.is_empty() && line.contains(fault)),
                "{list}[{index}]: {}",
                check.err
            );
        }
    }
    assert_eq!((check.status, writes.load(Relaxed)), (1, 0));
}
