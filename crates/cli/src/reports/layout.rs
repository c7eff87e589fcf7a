//! What each report is called, and how its rows look in a table.

use bursar_money::Assets;
use serde_json::Value;

pub(super) struct Layout {
    pub(super) name: &'static str,
    /// The member whose value is the next page's `before`, if the report has pages.
    pub(super) cursor: Option<&'static str>,
    /// What to say when there are no rows.
    pub(super) nothing: &'static str,
    pub(super) columns: &'static [(&'static str, Cell)],
}

type Cell = fn(&Value) -> String;

pub(super) const BUDGETS: Layout = Layout {
    name: "budgets",
    cursor: None,
    nothing: "No budgets.",
    columns: &[
        ("BUDGET", |row| text(&row["budget"])),
        ("FOR", |row| text(&row["key"])),
        ("WINDOW", |row| text(&row["window"])),
        ("LIMIT", |row| sum(row, "limit")),
        ("SETTLED", |row| sum(row, "settled")),
        ("HELD", |row| sum(row, "held")),
        ("LEFT", |row| sum(row, "left")),
    ],
};

pub(super) const PAYMENTS: Layout = Layout {
    name: "payments",
    cursor: Some("receiptId"),
    nothing: "No payments.",
    columns: &[
        ("TIME (UTC)", |row| time(&row["time"])),
        ("AGENT", |row| text(&row["agent"])),
        ("TARGET", |row| text(&row["target"])),
        ("TOOL", |row| text(&row["tool"])),
        ("AMOUNT", |row| tokens(row, "amount")),
        ("STATE", |row| text(if row["code"].is_null() { &row["state"] } else { &row["code"] })),
        ("RECEIPT", |row| text(&row["receiptId"])),
    ],
};

pub(super) const SALES: Layout = Layout {
    name: "sales",
    cursor: Some("id"),
    nothing: "No sales.",
    columns: &[
        ("ID", |row| text(&row["id"])),
        ("TIME (UTC)", |row| time(&row["at"])),
        ("TOOL", |row| text(&row["tool"])),
        ("AMOUNT", |row| tokens(row, "amount")),
        ("STATE", |row| text(&row["state"])),
        ("DELIVERED", |row| if row["delivered"] == true { "yes" } else { "no" }.into()),
        ("PAYER", |row| text(&row["payer"])),
    ],
};

pub(super) const WALLET: Layout = Layout {
    name: "wallet",
    cursor: None,
    nothing: "No wallet has paid through this authority yet.",
    columns: &[
        ("ADDRESS", |row| text(&row["address"])),
        ("NETWORK", |row| text(&row["network"])),
        ("BALANCE", |row| tokens(row, "balance")),
        ("HELD", |row| tokens(row, "held")),
        ("SPENDABLE", |row| tokens(row, "spendable")),
        ("", |row| row["note"].as_str().unwrap_or_default().into()),
    ],
};

pub(super) const ALERTS: Layout = Layout {
    name: "alerts",
    cursor: None,
    nothing: "No alerts.",
    columns: &[
        ("TIME (UTC)", |row| time(&row["time"])),
        ("KIND", |row| text(&row["kind"])),
        ("AMOUNT", |row| tokens(row, "amount")),
        ("TO", |row| text(&row["payTo"])),
        ("TRANSACTION", |row| text(&row["transaction"])),
    ],
};

fn text(value: &Value) -> String {
    match value {
        Value::Null => "-".into(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}

fn time(value: &Value) -> String {
    let time = value.as_str().and_then(|time| time.parse::<jiff::Timestamp>().ok());
    time.map_or_else(|| text(value), |time| time.strftime("%F %T").to_string())
}

fn sum(row: &Value, member: &str) -> String {
    match text(&row["currency"]).as_str() {
        "USD" => format!("${}", text(&row[member])),
        currency => format!("{} {currency}", text(&row[member])),
    }
}

/// A token that is not built in is shown in units, since a remote report comes without its asset table.
fn tokens(row: &Value, member: &str) -> String {
    let Some(units) = row[member].as_str() else { return text(&row[member]) };
    let (network, address) = (text(&row["network"]).parse().ok(), text(&row["asset"]).parse().ok());
    let shown = || Some(Assets::built_in().find(network?, address?)?.show(units.parse().ok()?));
    shown().unwrap_or_else(|| format!("{units} units"))
}
