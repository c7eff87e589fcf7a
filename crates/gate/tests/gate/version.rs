use super::file::FULL;
use super::*;

fn differs(from: &str, to: &str) -> bool {
    assert!(FULL.contains(from), "{from}");
    policy(&[&FULL.replace(from, to)]).version() != policy(&[FULL]).version()
}

#[test]
fn layout_comments_and_spelling_leave_the_version_alone() {
    let respellings = [
        ("# a comment", "# another"),
        ("2m", "120s"),
        ("250000 units", "$0.25"),
        ("$200", "200 USDC"),
        ("jwt.dept == \"eng\"", "(jwt.dept=='eng')"),
        ("[eip155:84532/USDC]", "\n  - eip155:84532/usdc"),
        ("window: day", "timezone: UTC\n    window: day"),
    ];
    for (from, to) in respellings {
        assert!(!differs(from, to), "{to}");
    }
}

#[test]
fn whatever_can_change_a_decision_changes_the_version() {
    let changes = [
        ("84532", "8453"),
        ("2m", "3m"),
        ("acme", "other"),
        ("0x1111", "0x2222"),
        ("delete.", "drop."),
        ("\"eng\"", "\"ops\""),
        ("250000", "250001"),
        ("$0.10", "$0.11"),
        ("each-agent", "every-agent"),
        ("per: agent", "per: jwt.sub"),
        ("$200", "$201"),
        ("window: day", "window: week"),
        ("when: has(jwt.dept)\n", "when: has(jwt.team)\n"),
        ("Europe/Berlin", "Asia/Tokyo"),
    ];
    for (from, to) in changes {
        assert!(differs(from, to), "{to}");
    }
}

#[test]
fn the_order_of_permit_rules_is_part_of_the_version() {
    let (a, b) = ("- {name: a, ceiling: $1}\n", "- {name: b, ceiling: $2}\n");
    assert_ne!(policy(&[HEAD, "rules:\n", a, b]).version(), policy(&[HEAD, "rules:\n", b, a]).version());
}
