//! A statement as a terminal shows it.

use serde_json::Value;

use super::layout::{text, time};
use crate::terminal::{inert, table};

pub(super) fn written(statement: &Value) -> String {
    let member = |name: &str| inert(&text(&statement[name]));
    let heading =
        format!("{}: {} on {}, wallet {}", member("month"), member("symbol"), member("network"), member("payer"));
    let mut parts = vec![heading, sums(statement), verdict(statement)];

    let list = |name: &str| statement[name].as_array().filter(|rows| !rows.is_empty());
    if let Some(lines) = list("lines") {
        let key = |line: &Value| if line["key"] == "" { "(shared)".into() } else { text(&line["key"]) };
        let cells = |line: &Value| vec![key(line), text(&line["count"]), text(&line["settled"]), text(&line["held"])];
        parts.push(table(&[&member("by").to_uppercase(), "PAYMENTS", "SETTLED", "OPEN"], lines.iter().map(cells)));
    }
    if let Some(transfers) = list("transfers") {
        let members = ["direction", "amount", "transaction", "explanation"];
        let cells =
            |row: &Value| [time(&row["time"])].into_iter().chain(members.map(|name| text(&row[name]))).collect();
        parts.push(table(&["TIME (UTC)", "WAY", "AMOUNT", "TRANSACTION", "EXPLANATION"], transfers.iter().map(cells)));
    }
    parts.join("\n\n")
}

/// With their decimal points in line.
fn sums(statement: &Value) -> String {
    let items = [
        ("  Opening balance", "opening"),
        ("+ Money in", "moneyIn"),
        ("- Payments settled", "settled"),
        ("- Other money out", "otherOut"),
        ("+ In no transfer", "unaccounted"),
        ("= Closing balance", "closing"),
        ("  Open reservations", "held"),
    ];
    let shown = items.iter().filter(|(_, member)| *member != "unaccounted" || statement["addsUp"] != true);
    let line = |(label, member): &(&str, &str)| {
        let sum = inert(&text(&statement[member]));
        let (whole, fraction) = sum.split_at(sum.find('.').unwrap_or(sum.len()));
        format!("{label:<20}{whole:>12}{fraction}")
    };
    shown.map(line).collect::<Vec<_>>().join("\n")
}

fn verdict(statement: &Value) -> String {
    let adds_up = if statement["addsUp"] == true { "This adds up" } else { "This does NOT add up" };
    let mut sentences = vec![format!("{adds_up} to the balance on chain.")];
    if statement["isComplete"] != true {
        sentences.push("The month is still open: the chain has not been read past its end.".into());
    }
    let unexplained = text(&statement["unexplainedOut"]);
    if unexplained.contains(|digit| matches!(digit, '1'..='9')) {
        sentences.push(format!("{} of the other money out is unexplained: see `bursar alerts`.", inert(&unexplained)));
    }
    sentences.join("\n")
}
