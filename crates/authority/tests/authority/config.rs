//! The `authority:` section.

use bursar_testkit::issuer::Issuer;

use crate::world::*;

fn faults(files: &Files, more: &str) -> Vec<String> {
    files.resolve(more).err().unwrap().iter().map(|problem| problem.path.clone()).collect()
}

#[test]
fn every_problem_is_reported_at_once_under_its_key() {
    let issuer = Issuer::new();
    let files = Files::new(&issuer, "[{name: each, limit: 5, window: day}]");
    std::fs::write(files.folder.path().join("receipt.jwk"), "not a key").unwrap();
    std::fs::write(issuer.jwks_path(), "").unwrap();
    assert_eq!(faults(&files, "port: 4030"), ["policy", "receiptKey", "agents.jwks.file", "callers"]);
    let text = files.resolve("").err().unwrap().to_string();
    assert!(text.contains("policy.yaml:7") && !text.contains("not a key"), "{text}");
}

#[test]
fn it_listens_only_when_given_a_port_and_then_on_loopback() {
    let issuer = Issuer::new();
    let files = Files::new(&issuer, FIVE_EACH);
    assert!(files.settings().socket.is_none());
    assert_eq!(faults(&files, "callers: [{name: gateway, token: abc}]"), ["port"]);
    let settings = files.resolve("port: 4030\ncallers: [{name: gateway, token: abc}]").unwrap();
    assert_eq!(settings.socket.unwrap().address.to_string(), "127.0.0.1:4030");
}

#[test]
fn webhooks_and_time_limits_are_checked_without_printing_a_secret() {
    let issuer = Issuer::new();
    let files = Files::new(&issuer, FIVE_EACH);
    let section = "approvals: {useWithin: 0s}
notifications:
  lowWallet: 5 EURC
  webhooks:
    - {name: a, url: 'ftp://127.0.0.1/hidden-path', secret: 'whsec_hidden!'}
    - {name: a, url: 'http://127.0.0.1:9/', secret: hidden, events: []}";
    let expected = [
        "approvals.useWithin",
        "notifications.webhooks[0].url",
        "notifications.webhooks[0].secret",
        "notifications.webhooks[1].name",
        "notifications.webhooks[1].secret",
        "notifications.webhooks[1].events",
        "notifications.lowWallet",
    ];
    assert_eq!(faults(&files, section), expected);
    let text = files.resolve(section).err().unwrap().to_string();
    assert!(!text.contains("hidden"), "{text}");
}
