//! Which price a plain HTTP request has, and that no spelling of it gets a lower one.

use serde_json::{Value, json};

use crate::api::{Shop, ask};
use crate::world::World;

#[tokio::test]
async fn the_closest_key_gives_the_price_and_what_no_key_matches_is_refused() {
    let prices = json!({ "GET /today/*": "1 units", "GET /today/oslo": "2 units", "GET /today/*/hours": "3 units", "* /today/*": "4 units", "get /blå dag": "5 units", "GET /": "free" });
    let shop = Shop::new(prices).await;
    let cases = [
        ("GET /today/bergen?x=/today/oslo", "1"),
        ("GET /today/a/b", "1"),
        ("GET /today/oslo", "2"),
        ("GET /today/%6Fslo", "2"),
        ("GET /today/bergen/hours", "3"),
        ("DELETE /today/bergen/now", "4"),
        ("GET /bl%c3%a5%20dag", "5"),
        ("GET ", "free"),
        ("GET /", "free"),
        ("GET /tomorrow", "NOT_OFFERED"),
        ("GET /today", "NOT_OFFERED"),
        ("POST /", "NOT_OFFERED"),
        ("HEAD /", "NOT_OFFERED"),
    ];
    for (line, price) in cases {
        assert_eq!(shop.price(&ask(line)).await, price, "{line}");
    }
    let paths: Vec<_> = shop.api.received().iter().map(|seen| seen.uri().to_string()).collect();
    assert_eq!(paths, ["/v2", "/v2/"]);
    assert_eq!(shop.send(&ask("GET /tomorrow")).await.status, 404);
}

#[tokio::test]
async fn no_other_spelling_of_a_path_or_method_reaches_the_api_unpaid() {
    let prices = json!({ "GET /report": "$1", "* /premium/*": "$1", "DELETE /orders/*": "$1", "POST /models/*:run": "$1", "GET /run.php": "$1", "*": "free" });
    let shop = Shop::new(prices).await;
    #[rustfmt::skip]
    let lines = [
        "GET /Report", "GET /report/", "GET /report.", "GET /report.json", "GET /report;a=b", "GET /report%3Ba", "GET /report%3Fa",
        "GET /report%23a/b", "GET /report%20", "GET /report%00", "GET /re-port", "GET /%2572eport", "GET //report", "GET /./report",
        "GET /x/../report", "GET /x/%2e%2e/report", "GET /x/..;/report", "GET /x%2F..%2Freport", "GET /x%5C..%5Creport",
        "GET /%EF%BD%92eport", "GET /x/%EF%BC%8E%EF%BC%8E/report", "GET /%E2%80%8B/report", "GET /../v2/report", "GET /report%",
        "GET /run.php/x", "GET /premium", "GET /PREMIUM/a", "GET /premium;x/a", "GET /premium./a", "POST /models/a%3Arun",
        "HEAD /report", "POST /report", "OPTIONS /report", "get /report", "TRACE /report", "PROPFIND /report",
        "POST /other?_method=DELETE", "POST /other?%5FMETHOD=DELETE", "POST /other?.method=DELETE", "POST /other?a=1;_method=DELETE",
        "POST /other?X-HTTP-Method-Override=DELETE", "POST /other?$httpMethod=DELETE",
    ];
    for line in lines {
        assert_eq!(shop.price(&ask(line)).await, "NOT_OFFERED", "{line}");
    }
    let (post, part) =
        (ask("POST /other"), "--b\r\ncontent-disposition: form-data; name=\"_method\"\r\n\r\nDELETE\r\n--b--");
    for call in [
        post.form("a=1&_method=DELETE"),
        post.form("a=1;_method=DELETE"),
        post.json(json!({ "_method": "DELETE" })),
        post.body("application/json", r#"{"_method":"DELETE","a":1,"a":2}"#),
        post.body("application/json", r#"{"\u005fmethod":"DELETE","a":1,"a":2}"#),
        post.body("multipart/form-data; boundary=b", part),
        post.body("multipart/form-data; boundary=b", part.replace("; name", ";\r\n name")),
        post.body("text/plain", "_method=DELETE").header("content-type", "application/x-www-form-urlencoded"),
        post.form("zipped").header("content-encoding", "gzip"),
    ] {
        assert_ne!(shop.price(&call).await, "free");
    }
    assert_eq!(shop.runs_and_takings(), (0, 0));

    let call = post.json(json!({ "method": "card", "payment_method": "x" })).header("x-http-method-override", "DELETE");
    for call in [
        call.header("x-original-url", "/report"),
        ask("GET /reports"),
        ask("GET /report/2026"),
        ask("GET /a/%F0%9F%98%80/b.json"),
    ] {
        assert_eq!(shop.price(&call).await, "free");
    }
    assert!(shop.api.received()[0].headers().keys().all(|name| !name.as_str().starts_with("x-")));
}

#[tokio::test]
async fn a_free_suffix_or_a_free_head_does_not_open_a_priced_path() {
    let shop =
        Shop::new(json!({ "GET /*": "$1", "GET /*.png": "free", "HEAD /*": "free", "HEAD /logo.png": "free" })).await;
    for line in ["GET /report;.png", "GET /report%3F.png", "GET /report%23.png", "HEAD /report"] {
        assert_eq!(shop.price(&ask(line)).await, "NOT_OFFERED", "{line}");
    }
    assert_eq!(shop.runs_and_takings().0, 0);
    for line in ["GET /logo.png", "HEAD /logo.png"] {
        assert_eq!(shop.price(&ask(line)).await, "free", "{line}");
    }
}

#[tokio::test]
async fn a_price_reads_the_method_path_query_and_body_only_as_the_api_would() {
    let shop = Shop::new(json!({
        "* /days": { "units": "has(arguments.query.days) ? int(arguments.query.days[0]) * 10 : 1" },
        "GET /ids": { "units": "size(arguments.query.id)" },
        "POST /pages": { "units": "has(arguments.body.pages) ? arguments.body.pages * 10 : 1" },
        "POST /deep": { "units": "has(arguments.body.config.maxTokens) ? arguments.body.config.maxTokens : 1" },
        "POST /form": { "units": "int(arguments.body.pages[0])" },
        "POST /text": { "units": "size(arguments.body)" },
        "* /path/*": { "units": "size(arguments.path) + (arguments.method == 'PUT' ? 100 : 0)" },
        "POST /sized": { "base": "5 units", "perKilobyte": "100 units" },
    }))
    .await;
    let (pages, refused) = (ask("POST /pages"), "UNPRICEABLE");
    let cases = [
        (ask("GET /days?days=3&other=1&other=2"), "30"),
        (ask("GET /days?%64ays=3"), "30"),
        (ask("GET /days"), "1"),
        (ask("GET /days?days=1&days=900"), refused),
        (ask("GET /days?Days=900"), refused),
        (ask("GET /days?days[]=900"), refused),
        (ask("GET /days?a=1;days=900"), refused),
        (ask("GET /days?days=-1"), refused),
        (ask("POST /days?days=1").form("days=900"), refused),
        (ask("POST /days").json(json!({ "days": 900 })), refused),
        (
            ask("POST /days").body(
                "multipart/form-data; boundary=b",
                "--b\r\nContent-Disposition: form-data; name=\"days\"\r\n\r\n900\r\n--b--",
            ),
            refused,
        ),
        (ask("POST /days?days=2").body("image/png", &b"\x89PNG"[..]), "20"),
        (ask("GET /ids?id=1&id=2"), "2"),
        (pages.json(json!({ "pages": 3 })), "30"),
        (pages.body("application/vnd.api+json; charset=UTF-8", r#"{"pages":3}"#), "30"),
        (pages.json(json!({ "Pages": 900 })), refused),
        (ask("POST /pages?pages=900").json(json!({ "pages": 1 })), refused),
        (pages.body("application/json", r#"{"pages":1,"pages":900}"#), refused),
        (pages.body("application/json", "\u{feff}{\"pages\":900}"), refused),
        (pages.body("application/json; charset=utf-7", r#"{"+AHA-ages":900}"#), refused),
        (pages.form(r#"{"pages":900}"#), refused),
        (pages.body("text/plain", r#"{"pages":900}"#), refused),
        (pages.form("pages=900"), refused),
        (pages.body("application/xml", "<pages>900</pages>"), refused),
        (pages.body("text/plain", r#"{"pages":900}"#.bytes().flat_map(|byte| [0, byte]).collect::<Vec<_>>()), refused),
        (pages.json(json!({ "pages": 2, "Body": "text", "Has": 1 })), "20"),
        (ask("POST /deep").json(json!({ "config": { "maxTokens": 9 } })), "9"),
        (ask("POST /deep").json(json!({ "config": { "max_tokens": 900 } })), refused),
        (ask("POST /text?size=10").body("text/plain", "hi"), "2"),
        (ask("POST /form").form("pages=7"), "7"),
        (ask("POST /form").form("pages=1&pages=900"), refused),
        (ask("POST /text").body("text/plain", "hello"), "5"),
        (ask("PUT /path/ab"), "108"),
        (ask("POST /sized").body("image/png", vec![0xff; 2049]), "305"),
    ];
    for (index, (call, price)) in cases.iter().enumerate() {
        assert_eq!(shop.price(call).await, *price, "case {index}");
    }
    let cheap = shop.payment(&ask("GET /days?days=1")).await;
    assert_eq!(shop.send(&ask("GET /days?days=900").paying(&cheap)).await.refusal(), (402, "AMOUNT_MISMATCH"));
    assert_eq!(shop.runs_and_takings(), (0, 0));
}

#[tokio::test]
async fn a_metered_charge_reads_the_answers_status_headers_size_and_body() {
    let charges = [
        ("result.body.usage.tokens * 10", 1200),
        ("int(result.headers['x-rows']) + result.status", 207),
        ("result.bytes", 24),
    ];
    let prices = charges
        .iter()
        .enumerate()
        .map(|(index, (charge, _))| (format!("GET /{index}"), json!({ "upTo": "$0.05", "charge": charge })));
    let shop = Shop::new(Value::Object(prices.collect())).await;
    shop.api.answers(|_| ([("x-rows", "7")], r#"{"usage":{"tokens":120}}"#));
    for (index, (_, units)) in charges.into_iter().enumerate() {
        let got = shop.buy(&ask(&format!("GET /{index}"))).await;
        got.bought();
        assert_eq!(got.decoded("payment-response").unwrap()["amount"], units.to_string());
    }
    shop.api.answers(|_| "no usage");
    let withheld = shop.buy(&ask("GET /0")).await;
    assert_eq!((withheld.refusal(), withheld.text().contains("no usage")), ((402, "INTERRUPTED"), false));
    assert_eq!(shop.runs_and_takings(), (4, 1431));
}

#[tokio::test]
async fn access_rules_and_rate_limits_apply_and_listed_headers_are_forwarded() {
    let shop = Shop::with(json!({ "GET /free/*": "free", "GET /paid": "$0.02" }), |config| {
        config["apis"][0]["forwardHeaders"] = json!(["X-Api-Version", "Accept"]);
        config["policies"] = json!({
            "mcpAuthorization": { "rules": [{ "deny": "mcp.tool.target == 'weather' && mcp.tool.name == '/free/closed'" }] },
            "rateLimits": [{ "limit": "1/1h", "per": "tool" }],
        });
    })
    .await;
    assert_eq!(shop.send(&ask("GET /free/%63losed")).await.refusal(), (403, "ACCESS_DENIED"));
    assert_eq!(shop.send(&ask("GET /free/a").header("x-api-version", "2").header("accept", "a/b")).await.status, 200);
    let seen = shop.api.received()[0].headers().clone();
    assert_eq!((seen["x-api-version"].as_bytes(), seen.get_all("accept").iter().count()), (&b"2"[..], 1));
    assert_eq!(shop.send(&ask("GET /free/a")).await.refusal(), (429, "RATE_LIMITED"));
    shop.buy(&ask("GET /paid")).await.bought();
    assert_eq!(shop.buy(&ask("GET /paid")).await.refusal(), (429, "RATE_LIMITED"));
}

#[tokio::test]
async fn the_bazaar_gets_a_routes_pattern_and_example_and_never_a_buyers_path() {
    let prices = json!({
        "GET /today/*": { "amount": "$0.02", "example": r#"{"unit":"c"}"# },
        "POST /sum": { "amount": "$0.02", "example": r#"{"pages":3}"# },
        "GET /hidden": { "amount": "$0.02", "listed": false },
    });
    let edit =
        |config: &mut Value| (config["bazaar"], config["publicUrl"]) = (json!({}), json!("https://acme.example/pay"));
    let shop = Shop::with(prices, edit).await;
    shop.buy(&ask("GET /today/alice?secret=1")).await.bought();
    let sent = shop.world.facilitator.settlements().remove(0);
    let (payment, template) = (&sent["paymentPayload"], "/pay/http/weather/today/:var1");
    assert_eq!(payment["resource"]["url"], format!("https://acme.example{template}"));
    assert_eq!(payment["extensions"]["bazaar"]["routeTemplate"], template);
    assert_eq!(payment["extensions"]["bazaar"]["info"]["input"]["queryParams"], json!({ "unit": "c" }));
    assert!(!sent.to_string().contains("alice") && !sent.to_string().contains("secret"));

    let input = json!({ "type": "http", "method": "POST", "bodyType": "json", "body": { "pages": 3 } });
    assert_eq!(shop.terms(&ask("POST /sum")).await["extensions"]["bazaar"]["info"]["input"], input);
    assert_eq!(shop.terms(&ask("GET /hidden")).await["extensions"].get("bazaar"), None);
}

#[tokio::test]
async fn a_mistake_in_an_api_is_named() {
    let mut world = World::new().await;
    let priced = |key: &str, price: Value| json!({ "prices": { key: price } });
    let cases = [
        (priced("/today", json!("$1")), "write a method and a path"),
        (priced("FETCH /today", json!("$1")), "write a method and a path"),
        (priced("GET /users/{id}", json!("$1")), "write `*`"),
        (priced("GET /users/:id", json!("$1")), "write `*`"),
        (priced("GET /a?b=1", json!("$1")), "the path alone"),
        (priced("GET /a/../b", json!("$1")), "`..` segment"),
        (priced("GET\u{a0}/a", json!("$1")), "stray character"),
        (priced("GET /a", json!({ "perKilobyte": "1 units", "of": "text" })), "only for an MCP server"),
        (json!({ "prices": { "GET /a": "$1", "get /%61": "free" } }), "the same method and path"),
        (json!({ "prices": {} }), "every request is refused"),
        (json!({ "name": "a/b" }), "apis[0].name"),
        (json!({ "url": "http://127.0.0.1:1/?key=1" }), "no query"),
        (json!({ "forwardHeaders": ["Bursar_Payer"] }), "cannot be forwarded"),
        (json!({ "forwardHeaders": ["payment-signature"] }), "cannot be forwarded"),
        (json!({ "forwardHeaders": ["x-http-method-override"] }), "cannot be forwarded"),
    ];
    for (changes, expected) in cases {
        world.config["apis"] = json!([{ "name": "weather", "url": "http://127.0.0.1:1", "prices": { "*": "$1" } }]);
        changes.as_object().unwrap().iter().for_each(|(key, value)| world.config["apis"][0][key] = value.clone());
        let problems = world.settings().err().unwrap().to_string();
        assert!(problems.contains(expected), "{problems}");
    }
    world.config["apis"][0]["forwardHeaders"] = json!([]);
    world.config.as_object_mut().unwrap().remove("upstream");
    assert!(world.settings().err().unwrap().to_string().contains("this goes with `upstream`"));
}

#[tokio::test]
async fn nested_routes_each_have_their_own_price() {
    let prices = json!({
        "GET /users/*": "1 units", "GET /users/*/*": "2 units", "GET /users/*/posts": "3 units", "GET /users/*/posts/*": "4 units",
        "GET /*": "1 units",
    });
    let shop = Shop::new(prices).await;
    for (path, price) in [
        ("/users", "1"),
        ("/users/7", "1"),
        ("/users/7/likes", "2"),
        ("/users/7/posts", "3"),
        ("/users/7/posts/1", "4"),
    ] {
        assert_eq!(shop.price(&ask(&format!("GET {path}"))).await, price, "{path}");
    }
    assert_eq!(shop.price(&ask("GET /users/7/Posts")).await, "NOT_OFFERED");
}
