//! Policy files, and the CEL expressions in them.

use std::path::Path;

use bursar_gate::Policy;
use bursar_money::Assets;
use bursar_rules::{Expression, Facts, PaymentFacts};
use serde_json::json;

use crate::windows::saved_on_windows;

/// A refusal names the file, and a policy's version depends neither on line endings nor on comments.
pub fn file(input: &[u8]) -> Option<()> {
    let version = |text: &str| match Policy::parse(Path::new("policy.yaml"), text, &Assets::built_in()) {
        Ok(policy) => Some(policy.version().to_owned()),
        Err(report) => {
            assert!(!report.is_empty() && report.iter().all(|line| line.starts_with("policy.yaml:")));
            None
        }
    };
    let text = str::from_utf8(input).ok()?;
    let clean = version(text)?;
    assert_eq!(version(&saved_on_windows(&format!("# A comment\n{text}"))?), Some(clean));
    Some(())
}

/// Spacing changes nothing, and a rule that reports not reading the task or the arguments does not depend on them.
pub fn rule(input: &[u8]) -> Option<()> {
    let source = str::from_utf8(input).ok()?;
    let expression = source.parse::<Expression>().ok()?;
    let spaced = format!(" {source}\n// A comment\n").parse::<Expression>().expect("only the spacing differs");
    assert_eq!(spaced.canonical(), expression.canonical());

    let claims = json!({ "iss": "https://issuer.example", "sub": "ada", "dept": "eng", "groups": ["a", "b"] });
    let claims = claims.as_object()?;
    let answer = |task: &str, pages: u64| {
        let arguments = json!({ "pages": pages, "text": "x".repeat(pages as usize) }).to_string();
        let payment = PaymentFacts { amount_units: 1100, pay_to: "0x11", network: "eip155:8453", asset: "USDC" };
        let facts = Facts::default().jwt(claims).tool("search", "acme").payment(payment);
        let facts = facts.arguments(Some(arguments.as_bytes())).task(Some(task));
        (expression.holds(&facts).ok(), expression.units(&facts).ok(), expression.keys(&facts).ok())
    };
    let first = answer("one", 1);
    assert!(expression.reads_task() || answer("two", 1) == first);
    assert!(expression.reads_arguments() || answer("one", 2) == first);
    Some(())
}
