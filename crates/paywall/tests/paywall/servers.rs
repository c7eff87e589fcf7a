//! Several MCP servers behind one paywall.

use bursar_testkit::mcp::{MockMcp, Script};
use serde_json::json;

use crate::reply::ask;
use crate::world::{PAYEE, PRICE, SECRET, World, report};

/// Beside the unnamed server it has `docs`, whose tool `report` costs the same and answers otherwise.
async fn world() -> (World, MockMcp) {
    let (mut world, docs) = (World::new().await, MockMcp::default());
    docs.tool("report", Script::text("the docs")).tool("search", Script::text("found"));
    world.config["servers"] =
        json!([{ "name": "docs", "url": docs.start().await, "prices": { "report": "$0.02", "search": "$0.05" } }]);
    (world, docs)
}

#[tokio::test]
async fn each_server_has_its_own_path_prices_list_and_name_in_the_books() {
    let (world, docs) = world().await;
    let paywall = world.start().await;
    let search = crate::reply::call("search", json!({}));
    for path in ["/mcp/docs", "/mcp/docs/", "/mcp/docs/402", "/mcp/docs/402/"] {
        let call = search.at(path);
        assert_eq!(paywall.send(&call).await.status, if path.contains("402") { 402 } else { 200 });
        assert_eq!(world.buy(&paywall, &call).await.bought(), "found");
    }
    assert_eq!(paywall.send(&search).await.refusal(), (400, "UNKNOWN_TOOL"));
    let list = paywall.send(&ask("tools/list", json!({})).at("/mcp/docs")).await;
    assert!(list.text.contains("$0.05") && !list.text.contains("stream"));
    assert_eq!(world.sales().await[0].tool, "docs search");
    assert_eq!((world.mcp.runs(), docs.runs(), world.devnet.balance(PAYEE)), (0, 4, 200_000));
    for path in ["/mcp/other", "/mcp/upstream", "/mcp/Docs", "/mcp/docs/x", "/mcp/402/docs", "/mcp/docs/402/402"] {
        assert_eq!(paywall.send(&search.at(path)).await.status, 404, "{path}");
    }
}

#[tokio::test]
async fn a_payment_or_a_waiting_result_of_one_server_is_nothing_at_another() {
    let (world, docs) = world().await;
    let (paywall, at_docs) = (world.start().await, report().at("/mcp/docs"));
    let payment = world.payment(&paywall, &report()).await;
    world.pay_and_hang_up(&paywall, &report().paying(&payment)).await;

    assert_eq!(paywall.send(&at_docs.paying(&payment)).await.header("bursar-refusal"), "REPLAY");
    assert_eq!(world.buy(&paywall, &at_docs).await.bought(), "the docs");
    assert_eq!(world.buy(&paywall, &report()).await.bought(), SECRET);
    assert_eq!((docs.runs(), world.runs_and_takings()), (1, (1, 2 * PRICE)));
}

#[tokio::test]
async fn rules_see_the_servers_name_and_a_reload_adds_and_removes_servers() {
    let (mut world, _docs) = world().await;
    world.config["policies"] = json!({ "mcpAuthorization": { "rules": [{ "deny": "mcp.tool.target == 'docs'" }] } });
    let (paywall, at_docs) = (world.start().await, report().at("/mcp/docs/402"));
    assert_eq!((paywall.send(&at_docs).await.status, paywall.send(&report()).await.status), (403, 402));

    world.config["servers"][0]["name"] = json!("manuals");
    world.config.as_object_mut().unwrap().retain(|key, _| key != "upstream" && key != "prices");
    paywall.paywall.reload(world.settings().ok().unwrap());
    assert_eq!((paywall.send(&at_docs).await.status, paywall.send(&report()).await.status), (404, 404));
    assert_eq!(world.buy(&paywall, &report().at("/mcp/manuals")).await.bought(), "the docs");
}

#[tokio::test]
async fn a_mistake_in_a_server_is_named_where_it_stands() {
    let (mut world, _docs) = world().await;
    let good = world.config["servers"][0].clone();
    let cases = [
        ("name", json!("402"), "servers[1].name"),
        ("name", json!("upstream"), "servers[1].name"),
        ("name", json!("docs"), "another server or API"),
        ("command", json!(["true"]), "either `url` or `command`"),
        ("sandbox", json!(false), "servers[1].sandbox"),
        ("prices", json!({}), "servers[1].prices"),
    ];
    for (key, value, expected) in cases {
        world.config["servers"] = json!([good, good]);
        world.config["servers"][1]["name"] = json!("second");
        world.config["servers"][1][key] = value;
        let problems = world.settings().err().unwrap().to_string();
        assert!(problems.contains(expected), "{problems}");
    }
}
