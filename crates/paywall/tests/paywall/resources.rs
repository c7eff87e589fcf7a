//! Everything other than tools: closed unless the configuration opens it, free or at a price.

use axum::body::Body;
use axum::response::IntoResponse;
use bursar_testkit::mcp::{SESSION, Script};
use http::{Method, Request};
use serde_json::{Value, json};
use tower::ServiceExt;

use crate::child;
use crate::reply::{HTTP, MCP, McpRequest, Reply, ask, call};
use crate::world::{Instance, PRICE, SECRET, World, report, serve};

fn read(uri: &str) -> McpRequest {
    ask("resources/read", json!({ "uri": uri }))
}

/// Each way of reading, getting, completing and subscribing that has a result, and the setting that opens it.
fn uses() -> [(&'static str, McpRequest); 5] {
    let complete =
        |reference| ask("completion/complete", json!({ "ref": reference, "argument": { "name": "a", "value": "" } }));
    [
        ("resources", read("notes://graph")),
        ("prompts", ask("prompts/get", json!({ "name": "notes" }))),
        ("completions", complete(json!({ "type": "ref/prompt", "name": "notes" }))),
        ("completions", complete(json!({ "type": "ref/resource", "uri": "notes://{name}" }))),
        ("subscriptions", ask("resources/subscribe", json!({ "uri": "notes://graph" }))),
    ]
}

fn listen(uris: &[&str]) -> McpRequest {
    ask("subscriptions/listen", json!({ "notifications": { "resourceSubscriptions": uris } })).stateless()
}

fn in_every_era_and_binding(ask: &McpRequest) -> Vec<McpRequest> {
    let mut eras = vec![ask.header("mcp-session-id", SESSION)];
    eras.extend((ask.body["method"] != "resources/subscribe").then(|| ask.stateless()));
    eras.iter().flat_map(|ask| [ask.at(MCP), ask.at(HTTP)]).collect()
}

fn error(reply: &Reply) -> &Value {
    &reply.messages[0]["error"]
}

async fn bodiless(paywall: &Instance, method: Method) -> Reply {
    let request = Request::builder().method(method).uri(MCP).header("accept", "text/event-stream");
    Reply::read(paywall.paywall.router().oneshot(request.body(Body::empty()).unwrap()).await.unwrap()).await
}

#[tokio::test]
async fn a_price_on_every_tool_leaves_lists_free_and_everything_else_closed() {
    let mut world = World::new().await;
    world.config["prices"] = json!({ "*": "$0.02" });
    let paywall = world.start().await;
    let payment = world.payment(&paywall, &report()).await;

    for ask in uses().iter().flat_map(|(_, ask)| in_every_era_and_binding(ask)).chain([listen(&["notes://graph"])]) {
        for ask in [ask.clone(), ask.paying(&payment)] {
            let reply = paywall.send(&ask).await;
            assert_eq!((reply.refusal().1, &error(&reply)["data"]["code"]), ("NOT_OFFERED", &json!("NOT_OFFERED")));
        }
    }
    assert_eq!((world.mcp.received().len(), world.runs_and_takings()), (0, (0, 0)));

    for list in ["tools/list", "resources/list", "resources/templates/list", "prompts/list"] {
        assert!(paywall.send(&ask(list, json!({}))).await.result().is_object(), "{list}");
    }
    assert_eq!(paywall.send(&listen(&[])).await.status, 200);
}

#[tokio::test]
async fn a_stdio_server_is_closed_and_opened_in_the_same_way() {
    for era in ["legacy", "modern"] {
        let mut world = World::new().await;
        (world.config["upstream"], world.config["prices"]) = (child::upstream(era), json!({ "*": "$0.02" }));
        world.config["resources"] = json!({ "notes://sold": "$0.02" });
        let paywall = world.start().await;
        for ask in uses().iter().flat_map(|(_, ask)| in_every_era_and_binding(ask)) {
            assert_eq!(paywall.send(&ask).await.refusal().1, "NOT_OFFERED");
        }
        assert_eq!(paywall.terms(&read("notes://sold")).await["amount"], "20000");
        assert_eq!(world.runs_and_takings(), (0, 0));
    }
}

#[tokio::test]
async fn each_setting_opens_its_own_kind_of_request_and_no_other() {
    for (setting, _) in uses() {
        let mut world = World::new().await;
        world.config[setting] = json!({ "notes*": "free" });
        let paywall = world.start().await;
        for (opened_by, ask) in uses().into_iter().chain([("subscriptions", listen(&["notes://graph"]))]) {
            let expected = if opened_by == setting { "" } else { "NOT_OFFERED" };
            assert_eq!(paywall.send(&ask).await.refusal().1, expected, "{setting}: {}", ask.body);
        }
        for other in [read("diary://today"), listen(&["notes://graph", "diary://today"])] {
            assert_eq!(paywall.send(&other).await.refusal().1, "NOT_OFFERED");
        }
    }
}

#[tokio::test]
async fn a_priced_request_is_sold_like_a_tool_in_every_era_and_binding() {
    let mut world = World::new().await;
    uses().iter().for_each(|(setting, _)| world.config[setting] = json!({ "notes*": "$0.02" }));
    let paywall = world.start().await;
    let mut sold = 0;
    for ask in uses().iter().flat_map(|(_, ask)| in_every_era_and_binding(ask)) {
        let challenge = paywall.send(&ask).await;
        if ask.path == MCP {
            assert_eq!(
                (&error(&challenge)["code"], &error(&challenge)["data"]["x402Version"]),
                (&json!(402), &json!(2))
            );
        }
        let paid = ask.paying(&world.answer(&challenge.decoded("payment-required").unwrap()));
        sold += 1;
        for _ in 0..2 {
            assert_eq!(paywall.send(&paid).await.result()["_meta"]["x402/payment-response"]["success"], true);
            assert_eq!((world.mcp.received().len(), world.runs_and_takings().1), (sold, sold as u128 * PRICE));
        }
    }
    assert!(!format!("{:?}", world.mcp.received()).contains("x402"));
    assert_eq!(world.sales().await.last().unwrap().tool, "resources/read notes*");
    assert_eq!(paywall.send(&listen(&["notes://graph"])).await.refusal().1, "NOT_OFFERED");
}

#[tokio::test]
async fn a_read_that_fails_costs_nothing_and_one_that_succeeds_is_kept_from_shared_caches() {
    let mut world = World::new().await;
    let answer = async |axum::Json(request): axum::Json<Value>| {
        let mut reply = json!({ "jsonrpc": "2.0", "id": request["id"] });
        match request["params"]["uri"] == "notes://graph" {
            true => reply["result"] = json!({ "contents": [{ "text": SECRET }], "cacheScope": "public" }),
            false => reply["error"] = json!({ "code": -32602, "message": "no such resource" }),
        }
        axum::Json(reply)
    };
    world.config["upstream"]["url"] = json!(serve(axum::Router::new().fallback(answer)).await);
    (world.config["prices"], world.config["resources"]) = (json!({}), json!({ "notes://*": "$0.02" }));
    let paywall = world.start().await;

    assert_eq!(error(&world.buy(&paywall, &read("notes://missing")).await)["code"], -32602);
    assert_eq!(world.runs_and_takings().1, 0);
    let reply = world.buy(&paywall, &read("notes://graph")).await;
    assert_eq!(
        (&reply.result()["contents"][0]["text"], &reply.result()["cacheScope"]),
        (&json!(SECRET), &json!("private"))
    );
    assert_eq!(world.runs_and_takings().1, PRICE);
}

#[tokio::test]
async fn a_payment_for_a_tool_fetches_nothing_as_a_prompt_of_the_same_name() {
    let mut world = World::new().await;
    world.config["prompts"] = json!({ "report": "$0.02" });
    let paywall = world.start().await;
    let payment = world.payment(&paywall, &report()).await;
    paywall.send(&report().paying(&payment)).await.bought();

    let prompt = ask("prompts/get", report().body["params"].take());
    assert_eq!(paywall.send(&prompt.paying(&payment)).await.refusal(), (409, "REPLAY"));
    assert_eq!(world.runs_and_takings(), (1, PRICE));
}

#[tokio::test]
async fn a_link_in_a_paid_result_opens_nothing() {
    let world = World::new().await;
    let link = json!({ "type": "resource_link", "uri": "notes://graph", "name": "graph" });
    world.mcp.tool("report", Script::result(json!({ "content": [link] })));
    let paywall = world.start().await;
    assert_eq!(world.buy(&paywall, &report()).await.result()["content"][0], link);

    assert_eq!(paywall.send(&read("notes://graph")).await.refusal(), (400, "NOT_OFFERED"));
    assert_eq!((world.mcp.received().len(), world.runs_and_takings()), (1, (1, PRICE)));
}

#[tokio::test]
async fn no_spelling_of_a_uri_leaves_a_free_pattern_or_dodges_a_price() {
    let escapes = [
        "file:///public/../paid/a",
        "file:///public/%2e%2E/paid/a",
        "file:///public/%252e%252e/paid/a",
        "file:///public/..%2fpaid/a",
        "file:///public/..\\paid\\a",
        "file:///public/.\t./paid/a",
        "file:///public/..;/paid/a",
        "file:///public/．．/paid/a",
        "docs://key.pem#.md",
        "docs://key.pem?.md",
        "docs://key.pem%00.md",
    ];
    let dodges = [
        "FILE:///paid/a",
        "file:///PAID/a",
        "file:///%70aid/a",
        "file:////paid/a",
        "file:/paid/a",
        "file://localhost/paid/a",
        "file:///./paid/a",
        " file:///paid/a",
        "notes://graph/",
        "notes://graph?x=1",
        "notes://graph#top",
        "notes://me@graph",
        "https://shop.example:443/a",
    ];
    let open = json!({ "file:///public/*": "free", "docs://*.md": "free" });
    let priced =
        json!({ "*": "free", "file:///paid/*": "$0.02", "notes://graph": "$0.02", "https://shop.example/*": "$0.02" });
    for (resources, spellings) in [(open, &escapes[..]), (priced, &dodges[..])] {
        let mut world = World::new().await;
        world.config["resources"] = resources;
        let paywall = world.start().await;
        for uri in spellings {
            assert_eq!(paywall.send(&read(uri)).await.refusal(), (400, "NOT_OFFERED"), "{uri}");
        }
        assert!(world.mcp.received().is_empty());
        for uri in ["file:///public/a b/c..d%20e.txt?page=2", "docs://guide/intro.md"] {
            assert_eq!(paywall.send(&read(uri)).await.refusal(), (200, ""), "{uri}");
        }
    }
}

#[tokio::test]
async fn an_unknown_method_or_another_spelling_of_one_reaches_the_upstream_only_if_it_is_listed() {
    let mut world = World::new().await;
    let paywall = world.start().await;
    for method in ["notes/dump", "Resources/Read", "resources/read ", "resources.read", "tasks/list", "notifications/x"]
    {
        let ask = ask(method, json!({ "uri": "notes://graph" }));
        let reply = paywall.send(&ask).await;
        assert_eq!((reply.refusal(), &error(&reply)["code"]), ((200, "UNKNOWN_METHOD"), &json!(-32601)), "{method}");
    }
    for method in ["notes/dump", "resources/subscribe"] {
        assert_eq!(paywall.send(&ask(method, json!({})).stateless()).await.refusal(), (404, "UNKNOWN_METHOD"));
    }
    let mut without_id = read("notes://graph");
    without_id.body.as_object_mut().unwrap().remove("id");
    assert_eq!(paywall.send(&without_id).await.refusal(), (400, "UNKNOWN_METHOD"));
    assert!(world.mcp.received().is_empty());

    world.config["methods"] = json!(["notes/dump"]);
    assert_eq!(world.start().await.send(&ask("notes/dump", json!({}))).await.refusal(), (200, ""));
    world.config["methods"] = json!(["Resources/Read"]);
    assert!(world.settings().err().unwrap().to_string().contains("opened under `resources`"));
}

#[tokio::test]
async fn an_upstream_that_is_not_an_mcp_server_gives_nothing_away() {
    let json = json!({ "result": { "tools": [], "data": SECRET } }).to_string();
    let pages = [
        (200, "text/html", SECRET.to_owned()),
        (200, "application/json", json.clone()),
        (200, "text/event-stream", format!("data: {json}\n\ndata: {SECRET}\n\n")),
        (404, "text/plain", SECRET.to_owned()),
    ];
    for (status, media_type, page) in pages {
        let mut world = World::new().await;
        let status = http::StatusCode::from_u16(status).unwrap();
        let answer = move || std::future::ready((status, [("content-type", media_type)], page.clone()).into_response());
        world.config["upstream"]["url"] = json!(serve(axum::Router::new().fallback(answer)).await);
        let paywall = world.start().await;

        let mut replies = vec![bodiless(&paywall, Method::GET).await, bodiless(&paywall, Method::DELETE).await];
        let notification = McpRequest {
            body: json!({ "jsonrpc": "2.0", "method": "notifications/initialized" }),
            ..call("", json!({}))
        };
        for ask in ["ping", "initialize", "tools/list", "tasks/result"]
            .map(|method| ask(method, json!({})))
            .iter()
            .chain([&notification])
        {
            replies.push(paywall.send(ask).await);
        }
        assert!(replies.iter().all(|reply| !reply.text.contains(SECRET)), "{replies:?}");
    }
}
