//! Mistakes in the `paywall:` section.

use serde_json::json;

use crate::world::{PAYEE, World};

#[tokio::test]
async fn every_problem_is_reported_under_its_key() {
    let mut world = World::new().await;
    let offer = |network: &str, asset: &str| json!({ "network": network, "asset": asset, "payTo": PAYEE });
    let usdc = offer("eip155:84532", "USDC");
    world.config["accepts"] = json!([usdc, usdc, offer("eip155:8453", "USDC"), offer("eip155:84532", "DOGE")]);
    (world.config["settleMargin"], world.config["maxValidity"]) = (json!("5s"), json!("30s"));
    world.config["prices"] = json!({
        "a": "$0.0000001",
        "b": { "amount": "$1", "units": "1" },
        "c": { "units": "payment.amount" },
        "d": { "amount": "$1", "timeout": "2m" },
        "e": { "perKilobyte": "1 EUR", "description": "x".repeat(501) },
    });

    let problems = world.settings().err().unwrap();

    let keys: Vec<_> = problems.iter().map(|problem| problem.path.as_str()).collect();
    let expected = "accepts[1] accepts[2].network accepts[3].asset maxValidity settleMargin \
                    prices.a prices.b prices.c.units prices.d prices.e.description prices.e.perKilobyte";
    assert_eq!(keys.join(" "), expected, "{problems}");
}

#[tokio::test]
async fn a_price_under_a_key_that_could_name_no_tool_is_refused() {
    let mut world = World::new().await;
    for key in [" report", "report ", "report\t", "daily\u{a0}report", "rep\u{ad}ort", "report.*\u{200b}", "“report”"]
    {
        world.config["prices"] = json!({ key: "$1", "*": "free" });
        let problems = world.settings().err().expect(key).to_string();
        assert!(problems.starts_with(&format!("prices.{key}: this key has a stray character")), "{problems}");
    }
    world.config["prices"] = json!({ "Büro 東京": "$1", "*": "free" });
    assert!(world.settings().is_ok());
}

#[tokio::test]
async fn a_price_with_no_unit_is_refused_with_both_readings() {
    let mut world = World::new().await;
    world.config["prices"]["report"] = json!(20);
    let problems = world.settings().err().unwrap().to_string();
    assert!(
        problems.contains("prices.report") && problems.contains("$20") && problems.contains("20 units"),
        "{problems}"
    );
}

#[tokio::test]
async fn a_mistake_in_the_upstream_the_facilitator_or_the_bazaar_is_named() {
    let mut world = World::new().await;
    let (good, url) = (world.config.clone(), world.config["upstream"]["url"].clone());
    let (program, key) = (std::env::current_exe().unwrap(), json!({ "keyId": "a", "keySecret": "hunter2" }));
    for (section, written, problem) in [
        ("upstream", json!({}), "upstream: give either `url` or `command`"),
        ("upstream", json!({ "url": url, "command": [program] }), "upstream: give either"),
        ("upstream", json!({ "url": url, "env": { "A": "b" } }), "upstream.env: this goes with `command`"),
        ("upstream", json!({ "url": url, "backendAuth": { "login": {} } }), "login: only a gateway signs in"),
        ("upstream", json!({ "command": [program], "backendAuth": { "key": "a" } }), "this goes with `url`"),
        ("upstream", json!({ "command": [] }), "upstream.command: name the program"),
        ("upstream", json!({ "command": ["some-server --flag"] }), "in PATH; write each argument as an element"),
        ("upstream", json!({ "command": ["./Cargo.toml"] }), "`./Cargo.toml` is not a program's file"),
        ("upstream", json!({ "command": [program], "cwd": program }), "is not a folder"),
        ("upstream", json!({ "command": [program], "env": { "A=B": "c" } }), "is not a variable's name"),
        ("facilitator", json!({ "url": url, "headers": { "a b": "c" } }), "headers.a b: this is not a header's name"),
        ("facilitator", json!({ "url": url, "headers": { "a": "hunter2\nc" } }), "more than one line"),
        ("facilitator", json!({ "url": url, "headers": { "a": "b", "A": "c" } }), "given twice"),
        ("facilitator", json!({ "url": url, "backendAuth": { "passthrough": {} } }), "use `key`"),
        ("facilitator", json!({ "url": url, "cdp": key }), "cdp.keySecret: this is neither"),
        ("facilitator", json!({ "url": url, "cdp": key, "backendAuth": { "key": "a" } }), "keep one"),
        ("bazaar", json!({ "serviceName": "Café" }), "bazaar.serviceName: \"Café\" is not 1 to 32"),
        ("bazaar", json!({ "tags": ["a", "b", "c", "d", "e", "f"] }), "bazaar.tags: list five at most"),
        ("prices", json!({ "a": { "amount": "$1", "example": "[1]" } }), "a.example: this is not a JSON object"),
    ] {
        world.config = good.clone();
        world.config[section] = written;
        let problems = world.settings().err().unwrap().to_string();
        assert!(problems.contains(problem) && !problems.contains("hunter2"), "{problems}");
    }
}
