//! Changes to the files of a running server.

use crate::site::{Server, Site, VENDOR, eventually, refusal};

const ACCEPTED: &str = "reloaded the configuration";
const REJECTED: &str = "the old one stays";

/// Makes a change, and waits until the server has logged `verdict` once more.
async fn after(server: &Server, verdict: &str, change: impl FnOnce()) {
    let count = || server.log().matches(verdict).count();
    let before = count();
    change();
    eventually(verdict, async || (count() > before).then_some(())).await;
}

#[tokio::test]
async fn prices_policy_payees_limits_and_targets_follow_their_files() {
    let site = Site::new().await;
    let server = site.serve().await;
    let token = site.token("alice");
    let payees = format!("payees: [\"{VENDOR}\"]\n  maxPerPayment");
    let other_payees = payees.replace("0x1111", "0x2222");
    let changes = [
        ("policy.yaml", "limit: $5\n", "limit: $0.01\n", "BUDGET_EXCEEDED"),
        ("policy.yaml", "\"export.\"", "\"report.\"", "POLICY_DENIED"),
        ("bursar.yaml", "maxPerDay: $50", "maxPerDay: $0.01", "SIGNER_LIMIT"),
        ("bursar.yaml", &payees, &other_payees, "SIGNER_PAYEE"),
        ("bursar.yaml", "name: vendor", "name: another", "PAYEE_NOT_ALLOWED"),
    ];
    for (file, from, to, code) in changes {
        after(&server, ACCEPTED, || site.edit(file, from, to)).await;
        assert_eq!(refusal(&site.buy(&token, "report.size", code).await), Some(code));
        site.edit(file, to, from);
    }
    assert_eq!(site.balance(VENDOR).await, 0);

    site.edit("bursar.yaml", "report.*: $0.02", "report.*: $0.03");
    eventually("the price rose", async || {
        site.ok(&["call", &site.url("paywall", "/mcp")]).contains("$0.03").then_some(())
    })
    .await;
    assert_eq!(refusal(&site.buy(&token, "report.size", "a").await), None);
    assert_eq!(site.balance(VENDOR).await, 30_000);
}

#[tokio::test]
async fn a_bad_file_is_rejected_whole_and_the_old_one_stays() {
    let site = Site::new().await;
    let server = site.serve().await;
    let token = site.token("alice");
    let (yaml, policy) = (site.read("bursar.yaml"), site.read("policy.yaml"));

    after(&server, REJECTED, || site.edit("policy.yaml", "limit: $5\n", "limit: 5\n")).await;
    after(&server, REJECTED, || site.edit("bursar.yaml", "report.*: $0.02", "report.*: $0.03")).await;
    assert!(server.log().contains("policy.yaml:"), "{}", server.log());
    after(&server, REJECTED, || std::fs::remove_file(site.path("policy.yaml")).unwrap()).await;
    site.buy(&token, "report.size", "a").await;
    assert_eq!(site.balance(VENDOR).await, 20_000);

    after(&server, ACCEPTED, || site.write("policy.yaml", &policy)).await;
    site.buy(&token, "report.size", "b").await;
    assert_eq!(site.balance(VENDOR).await, 50_000);

    let moved = yaml.replace(&format!("port: {}\n", site.port("gateway")), "port: 1\n");
    after(&server, "only a restart changes gateway's listener", || site.write("bursar.yaml", &moved)).await;
    site.buy(&token, "report.size", "c").await;
    assert_eq!(site.balance(VENDOR).await, 80_000);
}

#[tokio::test]
async fn sighup_reloads() {
    let site = Site::new().await;
    let server = site.serve().await;
    after(&server, ACCEPTED, || server.signal("HUP")).await;
    assert_eq!(refusal(&site.buy(&site.token("alice"), "report.size", "a").await), None);
}

#[tokio::test]
async fn a_reload_logs_its_budgets_changes_and_none_of_them_gives_a_limit_again() {
    let site = Site::new().await;
    site.edit("policy.yaml", "limit: $5\n    window: day", "limit: $0.02\n    window: total");
    let (server, token) = (site.serve().await, site.token("alice"));
    assert_eq!(refusal(&site.buy(&token, "report.size", "first").await), None);
    for (from, to) in [("name: agent-daily", "name: renamed"), ("per: agent", "per: jwt.sub")] {
        after(&server, ACCEPTED, || site.edit("policy.yaml", from, to)).await;
        assert_eq!(refusal(&site.buy(&token, "report.size", to).await), Some("BUDGET_EXCEEDED"));
    }
    assert_eq!(site.balance(VENDOR).await, 20_000);
    let log = server.log();
    let changes: Vec<_> =
        log.lines().filter_map(|line| line.split_once("INFO budget ")).map(|(_, change)| change).collect();
    let expected = [("added", "renamed"), ("removed", "agent-daily"), ("changed", "renamed")];
    let is_logged = |(line, (change, name)): (&&str, (&str, &str))| line.starts_with(change) && line.contains(name);
    assert!(changes.len() == 3 && changes.iter().zip(expected).all(is_logged), "{log}");
}
