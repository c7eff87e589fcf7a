//! `bursar keys`, and replacing the receipt key of a running deployment.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use serde_json::json;

use crate::processes::load::Load;
use crate::site::{Site, VENDOR, call, eventually};

const SET: &str = "keys/receipt.jwks.json";

#[tokio::test(flavor = "multi_thread")]
async fn the_receipt_key_is_replaced_under_load_and_a_step_out_of_order_is_rejected() {
    let site = Site::new().await;
    let (server, old) = (site.serve().await, signing_kid(&site));
    let (url, token) = (site.url("gateway", "/mcp"), site.token("alice"));
    let load = Load::start(move || {
        let (url, token) = (url.clone(), token.clone());
        async move { call(&url, &token, "text.wordfreq", "one", json!({})).await.unwrap() }
    });
    let logged = async |text: &str, times: usize| {
        eventually(text, async || (server.log().matches(text).count() == times).then_some(())).await;
        load.goes_on().await;
    };

    site.ok(&["keys", "new", "keys/next.jwk"]);
    let (old_key, new_key) = (site.read("keys/receipt.jwk"), site.read("keys/next.jwk"));
    site.write("keys/receipt.jwk", &new_key);
    logged("rejected the new configuration", 1).await;
    site.write("keys/receipt.jwk", &old_key);
    logged("reloaded the configuration", 1).await;

    site.ok(&["keys", "trust", "keys/next.jwk", SET]);
    logged("reloaded the configuration", 2).await;
    fs::rename(site.path("keys/next.jwk"), site.path("keys/receipt.jwk")).unwrap();
    logged("reloaded the configuration", 3).await;
    site.ok(&["keys", "retire", &old, SET]);
    logged("reloaded the configuration", 4).await;

    let bought = load.stop().await;
    assert_eq!(site.balance(VENDOR).await, bought * 1100);
    assert!(signing_kid(&site) != old && !site.ok(&["keys"]).contains(&old));
}

#[tokio::test]
async fn no_step_loses_a_key_publishes_a_private_one_or_changes_who_can_read_a_file() {
    let site = Site::new().await;
    let (kid, key, set) = (signing_kid(&site), site.read("keys/receipt.jwk"), site.read(SET));
    for (args, status, problem) in [
        (&["keys", "new", "keys/receipt.jwk"][..], 1, "never overwritten"),
        (&["keys", "retire", &kid, SET], 1, "is the last key"),
        (&["keys", "retire", "-other", SET], 1, "has no key -other"),
        (&["keys", "trust", SET, "keys/receipt.jwk"], 2, "expected a private JWK"),
        (&["keys", "trust", "keys/receipt.jwk", "keys/receipt.jwk"], 2, r#"expected {"keys""#),
    ] {
        let ran = site.run(args);
        assert!(ran.status == status && ran.err.contains(problem), "{args:?}: {ran:#?}");
    }
    site.ok(&["keys", "trust", "keys/receipt.jwk", SET]);
    assert_eq!((site.read("keys/receipt.jwk"), site.read(SET)), (key, set));

    fs::set_permissions(site.path(SET), fs::Permissions::from_mode(0o640)).unwrap();
    site.ok(&["keys", "new", "next.jwk"]);
    for set in [SET, "new.jwks.json"] {
        site.ok(&["keys", "trust", "next.jwk", set]);
        assert!(!site.read(set).contains(r#""d""#));
    }
    let mode = |file| site.path(file).metadata().unwrap().permissions().mode() & 0o777;
    assert_eq!(["next.jwk", SET, "new.jwks.json"].map(mode), [0o600, 0o640, 0o644]);
}

fn signing_kid(site: &Site) -> String {
    let shown = site.ok(&["keys"]);
    shown.lines().find(|line| line.contains("signs receipts")).unwrap().split_whitespace().last().unwrap().into()
}
