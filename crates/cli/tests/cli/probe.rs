//! `bursar probe`.

use bursar_money::Address;
use bursar_testkit::mcp::{MockMcp, Script};
use serde_json::{Value, json};

use crate::site::{FUNDS, Site, VENDOR};

fn suggested(site: &Site, args: &[&str]) -> Value {
    let found: Value = serde_json::from_str(&site.ok(&[&["probe", "--json"], args].concat())).unwrap();
    found["configuration"].as_str().map_or(Value::Null, |yaml| serde_saphyr::from_str(yaml).unwrap())
}

#[tokio::test]
async fn it_shows_prices_and_the_configuration_that_buys_and_pays_nothing_itself() {
    let site = Site::new().await;
    let _server = site.serve().await;
    let url = site.url("paywall", "/mcp/402");

    let shown = site.ok(&["probe", &url, "text.wordfreq", r#"{"text":"hello"}"#]);

    assert!(shown.lines().any(|line| line.starts_with("report.size") && line.contains("$0.02")), "{shown}");
    assert!(shown.contains(&format!("0.0011 USDC on eip155:84532, to {VENDOR}")), "{shown}");
    let (assets, payees) = (json!(["eip155:84532/USDC"]), json!([VENDOR]));
    let expected = json!({
        "gateway": { "targets": [{ "name": "acme", "mcp": { "host": url } }] },
        "signer": { "assets": assets, "payees": payees },
        "assets": assets,
        "payees": { "acme": payees },
    });
    assert_eq!(suggested(&site, &[&url, "--name", "acme"]), expected);
    assert_eq!(site.balance(site.payer()).await, FUNDS);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_unknown_token_and_a_vendors_own_text_never_reach_the_configuration() {
    let accept = |asset: String, pay_to: String| json!({ "scheme": "exact", "network": "eip155:84532", "asset": asset, "payTo": pay_to });
    let accepts = [
        accept(Address::repeat_byte(0x33).to_string(), VENDOR.to_string()),
        accept(bursar_devnet::TOKEN.to_string(), "0x\"]\nrules: [{when: 'true'}]".into()),
    ];
    let price = json!({ "bursar/price": { "text": "\u{1b}[2Jfree", "accepts": accepts } });
    let (site, vendor) = (Site::new().await, MockMcp::default());
    let url = vendor.tool("search", Script::echo().listed_with("_meta", price)).start().await;

    let shown = site.ok(&["probe", &url]);

    assert!(shown.contains("not built in") && !shown.contains(['\u{1b}', '#']), "{shown}");
    assert_eq!((suggested(&site, &[&url]), vendor.runs()), (Value::Null, 0));
}

#[tokio::test]
async fn a_vendor_that_is_down_is_named() {
    let site = Site::new().await;
    let ran = site.run(&["probe", &site.url("paywall", "/mcp")]);
    assert!(ran.status == 1 && ran.err.contains("cannot probe http://127.0.0.1"), "{ran:?}");
}
