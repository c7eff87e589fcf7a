//! What `init` makes of the server that `--upstream` or `--command` names.

use std::fs;
use std::future::ready;

use axum::body::to_bytes;
use axum::extract::Request;
use axum::http::StatusCode;
use axum::response::{Html, IntoResponse, Json, Redirect, Response};
use bursar_testkit::mcp::MockMcp;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::paid_api::{offer, payment_required, serve};
use crate::site::{Port, Ran, VENDOR, bursar};

/// What it printed, and the configuration, which has passed `check`.
fn init(url: &str, more: &[&str]) -> (Ran, Value) {
    let folder = TempDir::new().unwrap();
    let ran = bursar(folder.path(), &[&["init", "--upstream", url], more].concat());
    let check = bursar(folder.path(), &["check"]);
    assert!(ran.status == 0 && check.status == 0, "{url}: {ran:#?} {check:#?}");
    (ran, serde_saphyr::from_str(&fs::read_to_string(folder.path().join("bursar.yaml")).unwrap()).unwrap())
}

async fn answering(answer: fn() -> Response) -> String {
    serve(move |_| ready(answer())).await
}

fn rpc_error(status: StatusCode, code: i32) -> Response {
    (status, Json(json!({ "jsonrpc": "2.0", "id": 1, "error": { "code": code, "message": "no" } }))).into_response()
}

#[tokio::test(flavor = "multi_thread")]
async fn an_api_is_recognized_whatever_it_answers_to_the_handshake() {
    let answers: [fn() -> Response; 8] = [
        || (StatusCode::NOT_FOUND, Html("<pre>Cannot POST /</pre>")).into_response(),
        || (StatusCode::METHOD_NOT_ALLOWED, Json(json!({ "detail": "Method Not Allowed" }))).into_response(),
        || (StatusCode::UNPROCESSABLE_ENTITY, Json(json!({ "detail": [{ "msg": "Field required" }] }))).into_response(),
        || StatusCode::NOT_IMPLEMENTED.into_response(),
        || (StatusCode::BAD_REQUEST, Json(json!({ "error": { "code": 400, "message": "no model" } }))).into_response(),
        || Html("<div id=app></div>").into_response(),
        || Json(json!({ "result": { "ok": true } })).into_response(),
        || rpc_error(StatusCode::OK, -32601),
    ];
    for answer in answers {
        let url = format!("{}/weather/v2", answering(answer).await);
        let (ran, config) = init(&url, &[]);
        assert!(ran.out.contains("is a plain HTTP API."), "{ran:#?}");
        assert_eq!(
            config["paywall"]["apis"],
            json!([{ "name": "weather", "url": url, "prices": { "GET /*": "$0.01" } }])
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn an_mcp_server_is_recognized_at_any_path_and_is_sent_nothing_but_the_handshake() {
    let with_sessions = MockMcp::default();
    let stateless = || {
        Json(json!({ "jsonrpc": "2.0", "id": 1, "result": { "supportedVersions": ["2026-07-28"] } })).into_response()
    };
    let with_oauth = || {
        let challenge = [("www-authenticate", "Bearer resource_metadata=\"/.well-known/oauth-protected-resource\"")];
        (StatusCode::UNAUTHORIZED, challenge).into_response()
    };
    let servers = [
        (with_sessions.start().await.replace("/mcp", ""), false),
        (answering(stateless).await, false),
        (answering(|| rpc_error(StatusCode::BAD_REQUEST, -32000)).await, false),
        (answering(with_oauth).await, true),
        (answering(|| rpc_error(StatusCode::UNAUTHORIZED, -32001)).await, true),
    ];
    for (site, wants_credential) in servers {
        let url = format!("{site}/tools");
        let (ran, config) = init(&url, &[]);
        assert!(
            ran.out.contains("is an MCP server.") && ran.out.contains("backendAuth") == wants_credential,
            "{ran:#?}"
        );
        assert_eq!(config["paywall"]["upstream"], json!({ "url": url }));
    }
    let sent = with_sessions
        .received()
        .into_iter()
        .map(|it| it.json["method"].as_str().unwrap_or(it.method.as_str()).to_owned());
    assert_eq!(sent.collect::<Vec<_>>(), ["server/discover", "initialize", "notifications/initialized", "DELETE"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_server_beside_the_url_that_was_given_is_found() {
    let site = serve(async |request: Request| {
        let path = request.uri().path().to_owned();
        let message: Value = serde_json::from_slice(&to_bytes(request.into_body(), 1 << 20).await.unwrap()).unwrap();
        let result =
            json!({ "jsonrpc": "2.0", "id": message["id"], "result": { "supportedVersions": ["2026-07-28"] } });
        match &*path {
            "/mcp" | "/tools/" => Json(result).into_response(),
            "/tools" => Redirect::temporary("/tools/").into_response(),
            _ => StatusCode::NOT_FOUND.into_response(),
        }
    })
    .await;
    assert_eq!(init(&format!("{site}/tools"), &[]).1["paywall"]["upstream"]["url"], format!("{site}/tools/"));
    assert!(init(&site, &[]).0.out.contains(&format!("An MCP server answers at {site}/mcp.")));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_server_that_does_not_tell_is_judged_by_its_url_for_a_seller_and_for_a_buyer() {
    let closed = Port::reserve();
    let sites = [
        format!("http://127.0.0.1:{}", closed.number()),
        answering(|| StatusCode::UNAUTHORIZED.into_response()).await,
        answering(|| StatusCode::BAD_GATEWAY.into_response()).await,
        answering(|| payment_required(&[offer(VENDOR)])).await,
    ];
    for site in sites {
        let url = format!("{site}/mcp/docs");
        let (ran, config) = init(&url, &[]);
        assert!(ran.out.contains("assumed to be an MCP server") && ran.out.contains("`--kind http`"), "{ran:#?}");
        assert_eq!(config["paywall"]["upstream"]["url"], url);

        let url = format!("{site}/v1");
        let (ran, config) = init(&url, &["--role", "buyer"]);
        assert!(ran.out.contains("assumed to be a plain HTTP API") && ran.out.contains("`--kind mcp`"), "{ran:#?}");
        assert_eq!(config["gateway"]["targets"], json!([{ "name": "api", "http": { "url": url } }]));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn with_its_kind_given_a_server_is_sent_nothing() {
    let server = MockMcp::default();
    let url = server.start().await;
    let (_, config) = init(&url, &["--kind", "http", "--name", "007", "--role", "seller"]);
    assert_eq!(config["paywall"]["apis"][0]["name"], "007");
    let (_, config) = init(&url, &["--kind", "mcp", "--name", "null"]);
    assert_eq!(config["gateway"]["targets"][0]["name"], "null");
    assert!(server.received().is_empty());
}

#[cfg(unix)]
#[test]
fn a_command_that_could_not_be_served_is_refused_before_anything_is_written() {
    use std::os::unix::fs::PermissionsExt;

    let home = TempDir::new().unwrap();
    let project = home.path().join("project");
    fs::create_dir_all(project.join("data")).unwrap();
    fs::write(project.join("docker"), "#!/bin/sh\n").unwrap();
    fs::set_permissions(project.join("docker"), fs::Permissions::from_mode(0o755)).unwrap();
    let cases: [(&[&str], &str); 3] = [
        (&["init", "shop", "--command", "sh server.sh"], "leave out the quotes"),
        (&["init", "--command", "sh", "server.sh"], "data would become Bursar's"),
        (&["init", "shop", "--command", "./docker", "run"], "bursar init ../shop"),
    ];
    for (args, advice) in cases {
        let ran = bursar(&project, args);
        assert!(ran.status == 2 && ran.err.contains(advice), "{args:?}: {ran:#?}");
    }
    assert_eq!(fs::read_dir(&project).unwrap().count(), 2);

    assert_eq!(bursar(&project, &["init", "../shop", "--command", "./docker", "run"]).status, 0);
    let shop = home.path().join("shop");
    assert!(fs::read_to_string(shop.join("bursar.yaml")).unwrap().contains("sandbox: false"));
    assert_eq!(bursar(&shop, &["check"]).status, 0);
}
