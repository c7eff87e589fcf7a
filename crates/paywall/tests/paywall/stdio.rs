//! A server that speaks over its standard streams, in every era and through its failures.

use std::fs::File;
use std::time::Duration;

use axum::body::Body;
use bursar_mcp::{Answer, Limits};
use bursar_paywall::report::State;
use bursar_testkit::wallet::Wallet;
use futures_util::future::join_all;
use serde_json::{Value, json};
use tempfile::NamedTempFile;
use tower::ServiceExt;

use crate::child;
use crate::reply::{MCP, McpRequest, ask, call, cancellation};
use crate::world::{FUNDS, Instance, PAYEE, PRICE, World, eventually, hang_up, report};

async fn selling(kind: &str) -> World {
    let mut world = World::new().await;
    world.config["upstream"] = child::upstream(kind);
    world.config["prices"] = json!({ "report": "$0.02", "gather": "$0.02", "crash": "$0.02", "*": "free" });
    world
}

async fn about(paywall: &Instance) -> Value {
    let reply = paywall.send(&call("about", json!({}))).await;
    serde_json::from_str(reply.result()["content"][0]["text"].as_str().unwrap_or_else(|| panic!("{reply:?}"))).unwrap()
}

/// Waits until the child has been sent a message that `is_wanted`.
async fn received(paywall: &Instance, is_wanted: impl Fn(&Value) -> bool) -> Value {
    eventually(async || about(paywall).await["received"].as_array().unwrap().iter().find(|it| is_wanted(it)).cloned())
        .await
}

async fn stream(paywall: &Instance, request: http::Request<Body>) -> Answer {
    Answer::new(paywall.paywall.router().oneshot(request).await.unwrap(), &Limits::default())
}

async fn next(stream: &mut Answer) -> Value {
    serde_json::from_slice(stream.next().await.unwrap().bytes()).unwrap()
}

#[tokio::test]
async fn twenty_buyers_share_one_process_and_each_gets_their_own_answer() {
    child::take_over();
    let world = selling("legacy").await;
    let paywall = world.start().await;
    // Every one of them uses the same request id and the same progress token.
    let buy = async |buyer: usize| {
        let ask = call("gather", json!({ "of": 20, "buyer": buyer })).meta("progressToken", json!(1));
        let (ask, wallet) = (if buyer.is_multiple_of(2) { ask.stateless() } else { ask }, Wallet::random());
        world.devnet.fund(wallet.address(), FUNDS);
        paywall.send(&ask.paying(&wallet.pay(&paywall.terms(&ask).await))).await
    };

    for (buyer, reply) in join_all((0..20).map(buy)).await.iter().enumerate() {
        assert_eq!(reply.bought(), json!({ "of": 20, "buyer": buyer }).to_string());
        let [progress, result] = &reply.messages[..] else { panic!("{reply:?}") };
        assert_eq!(
            (&progress["params"], &result["id"]),
            (&json!({ "progressToken": 1, "progress": buyer }), &json!(7))
        );
    }
    assert_eq!(world.devnet.balance(PAYEE), 20 * PRICE);
}

#[tokio::test]
async fn clients_of_both_eras_list_and_buy_from_every_kind_of_server() {
    let serve_both = async |kind| {
        let world = selling(kind).await;
        let paywall = world.start().await;
        let capabilities = json!({ "tools": { "listChanged": true }, "resources": {} });

        let hello = paywall.send(&ask("initialize", json!({ "protocolVersion": "2025-03-26" }))).await;
        let name = json!({ "name": "child", "version": "1" });
        let expected = json!({ "protocolVersion": "2025-03-26", "serverInfo": name, "capabilities": capabilities, "instructions": "Be brief." });
        assert_eq!(hello.result(), &expected, "{kind}");
        let old = |ask: McpRequest| ask.header("mcp-session-id", hello.header("mcp-session-id"));
        assert_eq!(paywall.send(&old(ask("ping", json!({})))).await.result(), &json!({}));

        let found = paywall.send(&ask("server/discover", json!({})).stateless()).await;
        assert_eq!(
            (&found.result()["supportedVersions"][0], &found.result()["capabilities"]),
            (&json!("2026-07-28"), &capabilities)
        );
        let list = paywall.send(&ask("tools/list", json!({})).stateless()).await;
        for result in [found.result(), list.result()] {
            assert_eq!(
                json!([result["resultType"], result["ttlMs"], result["cacheScope"]]),
                json!(["complete", 0, "private"])
            );
            assert_eq!(result["_meta"]["io.modelcontextprotocol/serverInfo"], name);
        }
        assert_eq!(list.result()["tools"][0]["_meta"]["bursar/price"]["text"], "$0.02");

        for ask in [old(report().at(MCP)), report().stateless()] {
            assert_eq!(world.buy(&paywall, &ask).await.bought(), r#"{"topic":"rivers"}"#);
        }
        assert_eq!((world.devnet.balance(PAYEE), paywall.get("/readyz").await), (2 * PRICE, 200));
        assert!(!about(&paywall).await["received"].to_string().contains("x402"));
    };
    join_all(["modern", "legacy", "silent", "strict", "slow modern", "slow both"].map(serve_both)).await;
}

#[tokio::test]
async fn the_child_has_its_folder_its_own_variables_and_few_of_the_paywalls() {
    let (mut world, folder, secret) =
        (selling("legacy").await, tempfile::tempdir().unwrap(), NamedTempFile::new().unwrap());
    std::fs::write(secret.path(), "from a file\r\n").unwrap();
    world.config["upstream"]["cwd"] = json!(folder.path());
    world.config["upstream"]["env"]["API_KEY"] = json!({ "file": secret.path() });

    let about = about(&world.start().await).await;

    let allowed = ["PATH", "HOME", "USER", "LOGNAME", "LANG", "LC_ALL", "TZ", "TMPDIR"];
    assert!(std::env::vars().any(|(name, _)| !allowed.contains(&name.as_str())), "there is something to withhold");
    let others: Vec<_> =
        about["env"].as_object().unwrap().keys().filter(|it| !allowed.contains(&it.as_str())).collect();
    assert_eq!(others, ["API_KEY", "CHILD_KIND"]);
    assert_eq!([&about["env"]["API_KEY"], &about["env"]["PATH"]], ["from a file", &std::env::var("PATH").unwrap()]);
    assert_eq!(about["cwd"], json!(folder.path().canonicalize().unwrap()));
    #[cfg(target_os = "linux")]
    assert_eq!(rustix::process::dumpable_behavior(), Ok(rustix::process::DumpableBehavior::NotDumpable));
}

#[tokio::test]
async fn a_child_that_dies_charges_nobody_and_is_replaced() {
    let world = selling("legacy").await;
    let paywall = world.start().await;
    let (first, waiting) = (about(&paywall).await, call("gather", json!({ "of": 2 })));
    let bystander = paywall.begin(&waiting.paying(&world.payment(&paywall, &waiting).await));
    received(&paywall, |message| message["params"]["name"] == "gather").await;

    assert_eq!(world.buy(&paywall, &call("crash", json!({}))).await.refusal(), (402, "INTERRUPTED"));

    assert_eq!((bystander.await.unwrap().refusal(), world.devnet.balance(PAYEE)), ((402, "INTERRUPTED"), 0));
    world.buy(&paywall, &report()).await.bought();
    assert_ne!(about(&paywall).await["pid"], first["pid"]);
    assert_eq!(world.devnet.balance(PAYEE), PRICE);
}

#[tokio::test]
async fn a_child_that_does_not_start_says_why_and_leaves_the_payment_good() {
    for (kind, timeout, why) in
        [("broken", "60s", "exit status: 3, and said: no licence file"), ("mute", "200ms", "`startTimeout`")]
    {
        let mut world = selling(kind).await;
        world.config["upstream"]["startTimeout"] = json!(timeout);
        let paywall = world.start().await;
        let problems = world.settings().unwrap().check_online(&paywall.host).await.to_string();
        assert!(problems.starts_with("upstream.command: ") && problems.contains(why), "{problems}");
        let paid = report().paying(&world.payment(&paywall, &report()).await);
        assert_eq!((paywall.send(&paid).await.refusal(), paywall.get("/readyz").await), ((503, "UNAVAILABLE"), 503));

        world.config["upstream"] = child::upstream("legacy");
        paywall.paywall.reload(world.settings().unwrap());
        paywall.send(&paid).await.bought();
        assert_eq!(world.devnet.balance(PAYEE), PRICE);
    }
}

#[tokio::test]
async fn a_reload_keeps_the_child_unless_it_changes_and_then_lets_its_calls_finish() {
    let mut world = selling("legacy").await;
    world.config["prices"]["gather"] = json!("free");
    let (paywall, lock) = (world.start().await, NamedTempFile::new().unwrap());
    paywall.send(&call("fork", json!({ "lock": lock.path() }))).await;
    let (first, waiting) = (about(&paywall).await, paywall.begin(&call("hang", json!({}))));
    received(&paywall, |message| message["params"]["name"] == "hang").await;

    world.config["prices"]["report"] = json!("$0.03");
    paywall.paywall.reload(world.settings().unwrap());
    assert_eq!(about(&paywall).await["pid"], first["pid"]);
    world.config["upstream"]["env"]["MORE"] = json!("1");
    paywall.paywall.reload(world.settings().unwrap());
    assert_eq!(about(&paywall).await["env"]["MORE"], "1");

    let is_gone = || File::open(lock.path()).unwrap().try_lock().ok();
    assert!(!waiting.is_finished() && is_gone().is_none());
    hang_up(waiting).await;
    eventually(async || is_gone()).await;
}

#[tokio::test]
async fn what_the_child_started_ends_with_it_and_with_the_paywall() {
    let world = selling("legacy").await;
    let (paywall, lock) = (world.start().await, NamedTempFile::new().unwrap());
    let (fork, is_gone) =
        (call("fork", json!({ "lock": lock.path() })), || File::open(lock.path()).unwrap().try_lock().ok());

    paywall.send(&fork).await;
    assert_eq!(world.buy(&paywall, &call("crash", json!({}))).await.refusal(), (402, "INTERRUPTED"));
    eventually(async || is_gone()).await;

    paywall.send(&fork).await;
    assert_eq!(is_gone(), None);
    paywall.host.tasks.shutdown(Duration::from_secs(60)).await;
    eventually(async || is_gone()).await;
}

#[tokio::test]
async fn an_answer_that_is_too_large_or_unreadable_costs_nothing_uses_up_its_payment_and_disturbs_no_other_call() {
    let mut world = selling("legacy").await;
    world.config["limits"] = json!({ "heldResult": "64 KiB" });
    world.config["prices"] = json!({ "*": "$0.02", "about": "free" });
    let paywall = world.start().await;
    let first = about(&paywall).await;

    for (tool, why) in [("big", "`limits.heldResult`"), ("garbled", "not a JSON-RPC response")] {
        let ask = call(tool, json!({}));
        let paid = ask.paying(&world.payment(&paywall, &ask).await);
        for _ in 0..2 {
            let reply = paywall.send(&paid).await;
            assert!(reply.refusal() == (402, "INTERRUPTED") && reply.text.contains(why), "{reply:?}");
        }
        assert_eq!(about(&paywall).await["received"].to_string().matches(&format!("\"{tool}\"")).count(), 1);
    }
    assert_eq!((&about(&paywall).await["pid"], world.devnet.balance(PAYEE)), (&first["pid"], 0));
}

#[tokio::test]
async fn a_child_whose_line_never_ends_is_replaced() {
    let mut world = selling("legacy").await;
    (world.config["prices"]["endless"], world.config["limits"]) = (json!("$0.02"), json!({ "heldResult": "64 KiB" }));
    let paywall = world.start().await;

    let reply = world.buy(&paywall, &call("endless", json!({}))).await;

    assert!(reply.refusal() == (402, "INTERRUPTED") && reply.text.contains("`limits.heldResult`"), "{reply:?}");
    world.buy(&paywall, &report()).await.bought();
    assert_eq!(world.devnet.balance(PAYEE), PRICE);
}

#[tokio::test]
async fn a_log_line_in_json_is_not_taken_for_the_answer_whose_id_it_quotes() {
    let mut world = selling("legacy").await;
    world.config["prices"]["logged"] = json!("$0.02");
    assert_eq!(world.buy(&world.start().await, &call("logged", json!({}))).await.bought(), "{}");
}

#[tokio::test]
async fn no_caller_can_change_the_child_for_the_others_or_hear_what_is_not_theirs() {
    let mut world = selling("legacy").await;
    world.config["subscriptions"] = json!({ "*": "free" });
    let paywall = world.start().await;
    paywall.send(&ask("initialize", json!({ "protocolVersion": "2025-11-25", "capabilities": { "roots": {} } }))).await;
    for method in ["tasks/list", "resources/subscribe", "Initialize"] {
        assert_eq!(paywall.send(&ask(method, json!({ "uri": "a" }))).await.messages[0]["error"]["code"], -32601);
    }
    let bare = |body: Value| McpRequest { body, ..ask("", json!({})) };
    let roots = bare(json!({ "jsonrpc": "2.0", "id": "ask", "result": { "roots": [{ "uri": "file:///" }] } }));
    let changed = bare(json!({ "jsonrpc": "2.0", "method": "notifications/roots/list_changed" }));
    assert_eq!([paywall.send(&roots).await.status, paywall.send(&changed).await.status], [202, 202]);

    let reply = paywall.send(&ask("tools/call", json!({ "name": "pry", "arguments": {}, "task": {} }))).await;

    assert!(reply.messages.len() == 1 && !reply.text.contains("a leak"), "{reply:?}");
    assert_eq!(received(&paywall, |message| message["id"] == "ask").await["error"]["code"], -32601);
    assert_eq!(received(&paywall, |message| message["id"] == "ping").await["result"], json!({}));
    let all = about(&paywall).await["received"].to_string();
    assert!(["roots", "task", "subscribe"].iter().all(|word| !all.contains(word)), "{all}");
}

#[tokio::test]
async fn a_call_is_cancelled_by_its_own_session_or_by_hanging_up() {
    let mut world = selling("legacy").await;
    world.config["prices"]["gather"] = json!({ "amount": "$0.02", "settle": "first" });
    let paywall = world.start().await;
    let sent = async |mark: &str| received(&paywall, |message| message["params"]["arguments"]["mark"] == mark).await;
    let hang = |mark: &str| call("hang", json!({ "mark": mark })).header("mcp-session-id", mark);
    let (_mine, _theirs, leaving) =
        (paywall.begin(&hang("mine")), paywall.begin(&hang("theirs")), paywall.begin(&hang("leaving")));
    let priced = call("gather", json!({ "mark": "paid" })).header("mcp-session-id", "paid");
    let paid = paywall.begin(&priced.paying(&world.payment(&paywall, &priced).await));
    let [mine, theirs, left, bought] =
        [sent("mine").await, sent("theirs").await, sent("leaving").await, sent("paid").await];

    for session in ["mine", "paid"] {
        assert_eq!(paywall.send(&cancellation().header("mcp-session-id", session)).await.status, 202);
    }
    hang_up(leaving).await;

    for call in [mine, left, bought] {
        received(&paywall, |message| message["params"]["requestId"] == call["id"]).await;
    }
    assert_eq!(about(&paywall).await["received"].to_string().matches(theirs["id"].as_str().unwrap()).count(), 1);
    assert_eq!(paid.await.unwrap().refusal(), (409, "CANCELLED"));
    assert_eq!(world.reaches(State::Cancelled).await.reason.unwrap(), "the buyer cancelled the call");
}

#[tokio::test]
async fn a_changed_list_is_announced_in_each_era() {
    for kind in ["legacy", "modern"] {
        let world = selling(kind).await;
        let paywall = world.start().await;
        let listen = ask(
            "subscriptions/listen",
            json!({ "notifications": { "toolsListChanged": true, "promptsListChanged": true } }),
        );
        let mut new = stream(&paywall, listen.stateless().request("").map(Body::from)).await;
        let mut old = stream(&paywall, http::Request::get(MCP).body(Body::empty()).unwrap()).await;
        assert_eq!(next(&mut new).await["params"]["notifications"], json!({ "toolsListChanged": true }));

        paywall.send(&call("change", json!({}))).await;

        let (new, old) = (next(&mut new).await, next(&mut old).await);
        assert_eq!([&new["method"], &old["method"]], ["notifications/tools/list_changed"; 2]);
        assert_eq!(new["params"]["_meta"]["io.modelcontextprotocol/subscriptionId"], 7);
        assert_eq!(about(&paywall).await["received"].to_string().contains("toolsListChanged"), kind == "modern");
    }
}

#[tokio::test]
async fn each_era_is_refused_what_it_cannot_have_in_its_own_form() {
    let world = selling("modern").await;
    let paywall = world.start().await;
    let input = call("input", json!({}));
    assert_eq!(paywall.send(&input.stateless()).await.result()["resultType"], "input_required");
    assert!(paywall.send(&input).await.messages[0]["error"]["message"].as_str().unwrap().contains("2026-07-28"));
    assert_eq!(paywall.send(&ask("ping", json!({})).stateless()).await.status, 404);

    let future = ask("tools/list", json!({})).meta("io.modelcontextprotocol/protocolVersion", json!("2099-01-01"));
    let reply =
        paywall.send(&future.header("mcp-protocol-version", "2099-01-01").header("mcp-method", "tools/list")).await;
    assert_eq!((reply.status, &reply.messages[0]["error"]["data"]["supported"][0]), (400, &json!("2026-07-28")));
}

#[tokio::test]
async fn line_breaks_in_a_request_do_not_split_it() {
    let world = selling("legacy").await;
    let (paywall, ask) = (world.start().await, call("echo", json!({ "text": "two\nlines" })));
    let pretty = format!("{:#}\n", ask.body).replace('\n', "\r\n");
    let mut answer = stream(&paywall, ask.request("").map(|_| Body::from(pretty))).await;
    assert_eq!(next(&mut answer).await["result"]["content"][0]["text"], r#"{"text":"two\nlines"}"#);
}

#[tokio::test]
async fn two_programs_are_sold_side_by_side_and_a_reload_restarts_only_the_one_that_changed() {
    child::take_over();
    let mut world = selling("legacy").await;
    let mut second = child::upstream("legacy");
    (second["name"], second["prices"]) = (json!("second"), json!({ "report": "$0.05", "about": "free" }));
    world.config["servers"] = json!([second]);
    let paywall = world.start().await;
    let processes = async || {
        let second = paywall.send(&call("about", json!({})).at("/mcp/second")).await;
        let second: Value = serde_json::from_str(second.result()["content"][0]["text"].as_str().unwrap()).unwrap();
        [about(&paywall).await, second].map(|about| about["pid"].as_u64().unwrap())
    };
    let before = processes().await;
    assert_ne!(before[0], before[1]);
    world.buy(&paywall, &report()).await.bought();
    world.buy(&paywall, &report().at("/mcp/second")).await.bought();
    assert_eq!(world.devnet.balance(PAYEE), PRICE + 50_000);

    world.config["servers"][0]["env"]["CHANGED"] = json!("yes");
    paywall.paywall.reload(world.settings().ok().unwrap());
    let after = processes().await;
    assert!(after[0] == before[0] && after[1] != before[1]);
}
