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
async fn a_price_with_no_unit_is_refused_with_both_readings() {
    let mut world = World::new().await;
    world.config["prices"]["report"] = json!(20);
    let problems = world.settings().err().unwrap().to_string();
    assert!(
        problems.contains("prices.report") && problems.contains("$20") && problems.contains("20 units"),
        "{problems}"
    );
}
