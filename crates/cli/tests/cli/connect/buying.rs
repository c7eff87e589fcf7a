//! Through a real gateway.

use bursar_testkit::mcp::MockMcp;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, IsCa, KeyPair};
use serde_json::json;

use super::{Client, assert_error, call, initialize, request, stateless};
use crate::site::{FUNDS, Site, VENDOR, eventually};

#[tokio::test]
async fn a_stdio_client_of_either_era_buys_once_the_gateway_is_up_and_its_token_is_good() {
    let site = Site::new().await;
    let url = site.url("gateway", "/mcp");
    let mut client = Client::start(&url, &format!(" {}\n", site.token("alice")));
    assert_error(&client.ask(initialize()).await, "UNAVAILABLE", "This request was not sent");

    let _server = site.serve().await;
    site.wait_until_ready("gateway").await;
    site.wait_until_ready("paywall").await;
    client.shake_hands().await;
    for purchase in [call(1, "text.wordfreq"), stateless(call(2, "text.wordfreq"))] {
        let result = client.ask(purchase).await["result"].take();
        assert_eq!(result["content"][0]["text"], r#"{"a":2,"b":1}"#, "{result}");
        assert_eq!(result["_meta"]["bursar/payment"]["amount"], "1100");
    }
    assert!(client.finish().await.is_empty());

    for (token, cause) in [("", "wants a token"), ("not.a.token", "refused the token: ")] {
        let mut stranger = Client::start(&url, token);
        assert_error(&stranger.ask(call(1, "text.wordfreq")).await, "UNAUTHENTICATED", cause);
        assert!(stranger.finish().await.is_empty());
    }
    assert_eq!((site.balance(site.payer()).await, site.balance(VENDOR).await), (FUNDS - 2200, 2200));
    assert_eq!(site.rows(&["payments"]).len(), 2);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_gateway_that_dies_during_a_paid_call_leaves_its_outcome_unknown_and_the_call_is_not_sent_again() {
    let tools = MockMcp::default();
    let site = Site::with(&["--upstream", &tools.start().await, "--kind", "mcp", "--price", "$0.01"]).await;
    let server = site.serve().await;
    site.wait_until_ready("paywall").await;
    let mut client = Client::start(&site.url("gateway", "/mcp"), &site.token("alice"));
    client.shake_hands().await;
    tools.hold();
    client.send(call(1, "slow")).await;
    tools.wait_for_runs(1).await;

    drop(server);
    assert_error(&client.receive().await, "OUTCOME_UNKNOWN", "may have run and been paid for");
    let _server = site.serve().await;
    site.wait_until_ready("gateway").await;
    assert!(client.ask(request(2, "tools/list", json!({}))).await["result"].is_object());
    assert!(client.finish().await.is_empty());
    assert_eq!((tools.runs(), site.rows(&["payments"]).len()), (1, 1));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_client_that_goes_away_during_a_paid_call_gets_its_result_later_and_pays_once() {
    let tools = MockMcp::default();
    let site = Site::with(&["--upstream", &tools.start().await, "--kind", "mcp", "--price", "$0.01"]).await;
    let _server = site.serve().await;
    site.wait_until_ready("paywall").await;
    let mut client = Client::start(&site.url("gateway", "/mcp"), &site.token("alice"));
    tools.hold();
    client.send(stateless(call(1, "slow"))).await;
    tools.wait_for_runs(1).await;

    (client.input, client.output) = (None, None);
    assert!(eventually("it exited", async || client.child.try_wait().unwrap()).await.success());
    tools.release();
    eventually("it settled", async || site.rows(&["payments", "--state", "settled"]).pop()).await;
    let mut client = Client::start(&site.url("gateway", "/mcp"), &site.token("alice"));
    let again = client.ask(stateless(call(2, "slow"))).await;

    assert_eq!(again["result"]["_meta"]["bursar/earlier"]["chargedAgain"], false, "{again}");
    assert_eq!((site.balance(VENDOR).await, tools.runs()), (10_000, 1));
}

#[tokio::test]
async fn connect_and_call_reach_a_gateway_with_a_private_authority_that_wants_a_client_certificate() {
    let site = Site::new().await;
    let mut params = CertificateParams::default();
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    let authority = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
    let key = KeyPair::generate().unwrap();
    let certificate = CertificateParams::new(["127.0.0.1".into()]).unwrap().signed_by(&key, &authority).unwrap();
    let files = [("ca.pem", authority.pem()), ("cert.pem", certificate.pem()), ("key.pem", key.serialize_pem())];
    let [ca, cert, key] = files.map(|(file, pem)| {
        site.write(file, &pem);
        site.path(file).display().to_string()
    });
    let owner_only = std::os::unix::fs::PermissionsExt::from_mode(0o600);
    std::fs::set_permissions(&key, owner_only).unwrap();
    let port = format!("  port: {}\n", site.port("gateway"));
    let tls = "  tls: {cert: {file: cert.pem}, key: {file: key.pem}, clientCa: {file: ca.pem}}\n";
    site.edit("bursar.yaml", &port, &format!("{port}{tls}"));
    let _server = site.serve().await;
    site.wait_until_ready("admin").await;
    let (url, token) = (site.url("gateway", "/mcp").replace("http:", "https:"), site.token("alice"));

    let mut doubter = Client::start(&url, &token);
    assert_error(&doubter.ask(initialize()).await, "UNAVAILABLE", "certificate");
    let flags = ["--ca", &ca, "--cert", &cert, "--key", &key];
    let mut client = Client::with_flags(&url, &token, &flags);
    client.shake_hands().await;
    assert_eq!(client.ask(call(1, "text.upper")).await["result"]["content"][0]["text"], "A B A");
    let by_call = [&["call", &url, "text.upper", r#"{"text":"a"}"#, "--token", &token], &flags[..]].concat();
    assert_eq!(site.ok(&by_call), "A\n");

    let mistaken = site.run(&["connect", &url, "--ca", "bursar.yaml"]);
    assert!(mistaken.status == 2 && mistaken.err.contains("--ca: bursar.yaml does not hold"), "{mistaken:?}");
}
