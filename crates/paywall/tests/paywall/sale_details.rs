//! What an upstream is told of a sale, and prices that depend on who asks.

use bursar_testkit::issuer::{AUDIENCE, ISSUER, Issuer};
use serde_json::json;

use crate::api::{self, Shop};
use crate::reply::{ask, call};
use crate::world::{World, report};

const FORGED: &str = "0x2222222222222222222222222222222222222222";

#[tokio::test]
async fn a_server_is_told_who_paid_and_never_a_buyers_own_word_for_it() {
    let world = World::new().await;
    let paywall = world.start().await;
    for tool in ["report", "stream", "echo"] {
        let forged = call(tool, json!({})).header("bursar-payer", FORGED).header("bursar_payer", FORGED);
        let forged = forged.meta("bursar/sale", json!({ "payer": FORGED })).meta("Bursar/Sale", json!(FORGED));
        if tool == "echo" {
            paywall.send(&forged).await;
            let seen = world.mcp.received().pop().unwrap();
            assert!(!format!("{:?} {:?}", seen.headers, seen.body).to_lowercase().contains("bursar/sale"));
            assert!(!seen.headers.contains_key("bursar-payer"));
            continue;
        }
        world.buy(&paywall, &forged).await.bought();
        let (seen, sale) = (world.mcp.received().pop().unwrap(), world.sales().await.remove(0));
        let (payer, asset) = (world.payer.address().to_string(), sale.asset.to_string());
        let told = json!({ "id": sale.id, "payer": payer, "amount": "20000", "asset": asset, "network": "eip155:84532", "scheme": "exact" });
        assert_eq!(seen.json["params"]["_meta"]["bursar/sale"], told);
        let headers = ["sale", "payer", "amount", "asset", "network", "scheme"]
            .map(|it| seen.headers[format!("bursar-{it}")].clone());
        assert_eq!(headers, [&*sale.id.to_string(), &payer, "20000", &asset, "eip155:84532", "exact"]);
    }
    assert!(world.mcp.received().iter().all(|seen| !format!("{:?} {:?}", seen.headers, seen.body).contains(FORGED)));
}

#[tokio::test]
async fn an_api_is_told_the_same() {
    let shop = Shop::new(json!({ "GET /*": { "upTo": "$0.05", "charge": "1" } })).await;
    shop.buy(&api::ask("GET /today").header("bursar-payer", FORGED).header("bursar-sale", "9")).await.bought();
    let seen = shop.api.received()[0].headers().clone();
    let all = |name: &str| seen.get_all(name).iter().map(|it| it.to_str().unwrap()).collect::<Vec<_>>().join(",");
    let told = ["bursar-payer", "bursar-sale", "bursar-amount", "bursar-scheme"].map(all);
    assert_eq!(told, [&*shop.world.payer.address().to_string(), "1", "50000", "upto"]);
}

#[tokio::test]
async fn a_verified_token_earns_a_discount_and_the_list_does_not_show_whose() {
    let (mut world, issuer) = (World::new().await, Issuer::new());
    world.config["prices"]["report"] = json!({ "units": "has(jwt.sub) && jwt.sub == 'acme' ? 5000 : 20000" });
    assert!(world.settings().err().unwrap().to_string().contains("trusts no issuer"));
    let jwks = json!({ "file": issuer.jwks_path() });
    world.config["policies"]["mcpAuthentication"] =
        json!({ "mode": "permissive", "issuer": ISSUER, "audiences": [AUDIENCE], "jwks": jwks });
    let paywall = world.start().await;
    let with = |token: String| report().header("authorization", format!("Bearer {token}"));
    for full in [report(), with(issuer.token("other")), with(Issuer::new().token("acme"))] {
        assert_eq!(paywall.terms(&full).await["amount"], "20000");
    }
    let acme = with(issuer.token("acme"));
    let cheap = world.payment(&paywall, &acme).await;
    assert_eq!(paywall.send(&report().paying(&cheap)).await.refusal(), (402, "AMOUNT_MISMATCH"));
    paywall.send(&acme.paying(&cheap)).await.bought();
    assert_eq!(world.runs_and_takings(), (1, 5000));

    let list = paywall.send(&ask("tools/list", json!({}))).await;
    assert!(list.text.contains("depends on the caller") && !list.text.contains("acme"));
}
