//! `bursar check` on settings of different roles that contradict each other.

use crate::site::Site;

#[tokio::test]
async fn check_fails_on_limits_that_cannot_work_and_warns_where_the_signer_is_only_stricter() {
    let site = Site::new().await;
    assert_eq!(site.run(&["check"]).err, "");
    let cases = [
        ("policy.yaml", "ceiling: $0.10", "ceiling: $1\n    approvalAbove: $0.10", 2, "no approved call could be paid"),
        ("policy.yaml", "maxValidity: 5m", "maxValidity: 1h", 2, "above `signer.maxValidity`"),
        (
            "policy.yaml",
            "ceiling: $0.10",
            "ceiling: $1\n    approvalAbove: $0.05",
            0,
            "`signer.maxPerPayment` is $0.10",
        ),
        ("bursar.yaml", "maxPerDay: $50", "maxPerDay: $0.05", 0, "is above `signer.maxPerDay`"),
        ("policy.yaml", "vendor: [\"0x1111", "vendor: [\"0x2222", 0, "`signer.payees` does not"),
    ];
    for (file, from, to, status, words) in cases {
        site.edit(file, from, to);
        let ran = site.run(&["check"]);
        assert!(ran.status == status && ran.err.contains(words), "{to}: {ran:#?}");
        site.edit(file, to, from);
    }
}

#[tokio::test]
async fn check_warns_of_each_budget_that_turns_in_utc_while_reports_do_not() {
    let site = Site::new().await;
    site.write("bursar.yaml", &format!("{}\ntimezone: Asia/Tokyo\n", site.read("bursar.yaml")));
    site.edit("policy.yaml", "    window: month\n", "    window: month\n    timezone: Asia/Tokyo\n");
    let ran = site.run(&["check"]);
    assert!(ran.status == 0 && ran.err.matches("turns in UTC, and reports are in Asia/Tokyo").count() == 1, "{ran:#?}");
}

#[tokio::test]
async fn check_compares_with_a_signer_in_another_file_and_serve_only_warns() {
    let site = Site::new().await;
    site.write("signer.yaml", &site.read("bursar.yaml").replace("maxValidity: 5m", "maxValidity: 1m"));
    let ran = site.run(&["check", "--signer", "signer.yaml"]);
    assert!(ran.status == 2 && ran.err.contains("above `signer.maxValidity` (1m)"), "{ran:#?}");
    let server = site.serve_file("signer.yaml", &site.url("admin", "/healthz")).await;
    assert!(server.log().contains("contradict each other"));
}

#[tokio::test]
async fn check_refuses_a_payee_that_the_facilitator_in_the_same_file_does_not_serve() {
    let site = Site::new().await;
    site.edit("bursar.yaml", "payTo: \"0x1111", "payTo: \"0x2222");
    let ran = site.run(&["check"]);
    assert!(ran.status == 2 && ran.err.contains("is not among `facilitator.payees`"), "{ran:#?}");
}

#[tokio::test]
async fn check_warns_of_a_timeout_that_needs_a_longer_payment_than_the_same_files_buyer_signs() {
    let site = Site::new().await;
    let cases = [("timeout: 4m", false), ("timeout: 10m", true), ("timeout: 10m, settle: first", false)];
    for (details, is_warned_of) in cases {
        let price = format!("report.*: {{ amount: $0.02, {details} }}");
        site.write("slow.yaml", &site.read("bursar.yaml").replace("report.*: $0.02", &price));
        let ran = site.run(&["check", "-c", "slow.yaml"]);
        let warns = ran.err.contains("the `timeout` of `report.*`") && ran.err.contains("signs for 5m at most");
        assert!(ran.status == 0 && warns == is_warned_of, "{details}: {ran:#?}");
    }
}
