//! Configuration, policy and key files as people save them.

use crate::site::{Site, VENDOR};

#[tokio::test]
async fn a_purchase_costs_the_same_with_every_file_saved_on_windows_and_typed_loosely() {
    let site = Site::new().await;
    site.edit("bursar.yaml", "{ base: 1000 units, perKilobyte: 100 units, of: text }", "0.25 usdc");
    site.edit("bursar.yaml", "maxPerPayment: ", "maxPerPayment: $1,000.50 # ");
    site.edit("bursar.yaml", "name: vendor", "name: vendor # Müller & Söhne");
    site.edit("policy.yaml", "ceiling: ", "ceiling: 5 usdc # ");
    site.edit("policy.yaml", "name: everyone-monthly\n    limit: $500", "name: Büro 東京\n    limit: $1,000.50");
    let keys = std::fs::read_dir(site.path("keys")).unwrap();
    let keys = keys.map(|key| format!("keys/{}", key.unwrap().file_name().display()));
    for file in keys.chain(["bursar.yaml".into(), "policy.yaml".into()]) {
        let unquoted = site.read(&file).replace(&format!("\"{VENDOR}\""), &VENDOR.to_string());
        site.write(&file, &format!("\u{feff}{}\r\n\r\n", unquoted.replace('\n', "\r\n")));
    }

    let _server = site.serve().await;
    let result = site.buy(&site.token("Zoë"), "text.wordfreq", "a b a").await;

    assert_eq!(site.balance(VENDOR).await, 250_000, "{result}");
    let budgets = site.ok(&["budgets"]);
    assert!(budgets.lines().any(|row| row.contains("Büro 東京") && row.contains("$1000.50")), "{budgets}");
}

#[tokio::test]
async fn what_could_be_misread_is_refused_with_its_file_line_and_cause() {
    let site = Site::new().await;
    for (file, from, to, cause) in [
        ("bursar.yaml", "report.*: $0.02", "“report.*”: $0.02", "U+201C"),
        ("bursar.yaml", "report.*: $0.02", "\u{a0}report.*: $0.02", "U+00A0"),
        ("bursar.yaml", "report.*: $0.02", "report.*\u{200b}: $0.02", "U+200B"),
        ("bursar.yaml", "report.*: $0.02", "report.*: 0,02 USDC", "a point for decimals"),
        ("bursar.yaml", "report.*: $0.02", "report.*: $0.0000001", "more than 6 decimals"),
        ("bursar.yaml", "base: 1000 units", "base: 1,000 units", "put the value in quotes"),
        ("bursar.yaml", "maxPerDay: $50", "maxPerDay: 1,500 USDC", "thousands or decimals"),
        ("bursar.yaml", "maxTimeoutSeconds: 60", "limits: { jsonDepth: 200 }", "from 1 to 120"),
        ("policy.yaml", "limit: $500", "limit: $1.000,50", "a point for decimals"),
        ("policy.yaml", "limit: $500", "limit: 5k", "not an amount of"),
        ("policy.yaml", "when: has(jwt.sub)", "when: !has(jwt.sub)", "in quotes"),
        ("policy.yaml", "vendor: [\"0x1111", "vendor: [\"0xA111", "checksum"),
    ] {
        let clean = site.read(file);
        let line = clean.lines().position(|line| line.contains(from)).unwrap() + 1;
        site.edit(file, from, to);
        let check = site.run(&["check"]);
        let names_it = |problem: &str| problem.contains(&format!("{file}:{line}: ")) && problem.contains(cause);
        assert!(check.status == 2 && check.err.lines().any(names_it), "{to}: {check:?}");
        site.write(file, &clean);
    }
}

#[tokio::test]
async fn a_file_in_another_encoding_is_refused_with_the_line_that_shows_it() {
    let site = Site::new().await;
    let clean = site.read("policy.yaml");
    let latin_1 = [b"\n\n# B\xfcro\n", clean.as_bytes()].concat();
    let utf_16 = format!("\u{feff}{clean}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    for (bytes, line) in [(latin_1, 3), (utf_16, 1)] {
        std::fs::write(site.path("policy.yaml"), bytes).unwrap();
        let check = site.run(&["check"]);
        assert!(
            check.status == 2 && check.err.contains(&format!("policy.yaml: line {line} is not UTF-8")),
            "{check:?}"
        );
    }
}
