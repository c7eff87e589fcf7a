use std::time::Duration;

use bursar_gate::Window;

use super::*;

fn window(schedule: &str, now: &'static str) -> Window {
    let policy = policy(&[HEAD, ANYONE, &format!("budgets: [{{name: b, limit: $5, {schedule}}}]")]);
    TestPurchase { now, ..purchase() }.decide(&policy).expect("a permit").charges[0].window
}

#[test]
fn calendar_windows_follow_the_zone() {
    #[rustfmt::skip]
    let cases = [
        ("hour", "UTC", "2026-03-11T10:20:30.5Z", "2026-03-11T10:00Z", "2026-03-11T11:00Z"),
        ("hour", "Asia/Kolkata", "2026-03-11T10:20Z", "2026-03-11T09:30Z", "2026-03-11T10:30Z"),
        // The second 02:30 of the night on which summer time ends.
        ("hour", "Europe/Berlin", "2026-10-25T01:30Z", "2026-10-25T01:00Z", "2026-10-25T02:00Z"),
        ("day", "UTC", "2026-03-11T00:00Z", "2026-03-11T00:00Z", "2026-03-12T00:00Z"),
        ("day", "Europe/Berlin", "2026-03-29T12:00Z", "2026-03-28T23:00Z", "2026-03-29T22:00Z"),
        // A day whose midnight does not exist.
        ("day", "America/Santiago", "2026-09-06T12:00Z", "2026-09-06T04:00Z", "2026-09-07T03:00Z"),
        ("week", "UTC", "2026-03-15T23:59:59Z", "2026-03-09T00:00Z", "2026-03-16T00:00Z"),
        ("month", "UTC", "2028-02-29T12:00Z", "2028-02-01T00:00Z", "2028-03-01T00:00Z"),
        ("month", "Europe/Berlin", "2026-12-31T23:30Z", "2026-12-31T23:00Z", "2027-01-31T23:00Z"),
    ];
    for (unit, zone, now, start, end) in cases {
        let expected = Window::Calendar { start: at(start), end: at(end) };
        assert_eq!(window(&format!("window: {unit}, timezone: {zone}"), now), expected, "{unit} {zone} {now}");
    }
}

#[test]
fn total_and_rolling_windows_have_no_calendar() {
    let now = "2026-03-11T10:20:30Z";
    assert_eq!(window("window: total", now), Window::Total);
    for spelling in ["rolling: 24h", "window: {rolling: 24h}"] {
        assert_eq!(window(spelling, now), Window::Rolling(Duration::from_secs(86_400)));
    }
}
