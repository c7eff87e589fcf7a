//! What each report is called, and how its rows look in a table.

use bursar_money::Assets;
use serde_json::Value;

pub(crate) struct Layout {
    pub(crate) name: &'static str,
    /// What to say when there are no rows.
    pub(crate) nothing: &'static str,
    pub(crate) columns: &'static [(&'static str, Cell)],
}

type Cell = fn(&Value) -> String;

pub(crate) const BUDGETS: Layout = Layout {
    name: "budgets",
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

pub(crate) const PAYMENTS: Layout = Layout {
    name: "payments",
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

pub(crate) const SALES: Layout = Layout {
    name: "sales",
    nothing: "No sales.",
    columns: &[
        ("ID", |row| text(&row["id"])),
        ("TIME (UTC)", |row| time(&row["at"])),
        ("TOOL", |row| text(&row["tool"])),
        ("AMOUNT", |row| tokens(row, "amount")),
        ("STATE", |row| if row["refund"].is_null() { text(&row["state"]) } else { "refunded".into() }),
        ("DELIVERED", |row| if row["delivered"] == true { "yes" } else { "no" }.into()),
        ("PAYER", |row| text(&row["payer"])),
    ],
};

pub(crate) const WALLET: Layout = Layout {
    name: "wallet",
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

pub(crate) const ALERTS: Layout = Layout {
    name: "alerts",
    nothing: "No alerts.",
    columns: &[
        ("TIME (UTC)", |row| time(&row["time"])),
        ("KIND", |row| text(&row["kind"])),
        ("AMOUNT", |row| tokens(row, "amount")),
        ("TO", |row| text(&row["payTo"])),
        ("TRANSACTION", |row| text(&row["transaction"])),
        ("EXPLANATION", |row| text(&row["explanation"])),
    ],
};

pub(crate) const APPROVALS: Layout = Layout {
    name: "approvals",
    nothing: "No such requests for approval.",
    columns: &[
        ("ID", |row| text(&row["id"])),
        ("STATE", |row| text(&row["state"])),
        ("UNTIL (UTC)", |row| time(&row["expiresAt"])),
        ("AGENT", |row| text(&row["agent"])),
        ("TARGET", |row| text(&row["target"])),
        ("TOOL", |row| text(&row["tool"])),
        ("PRICE", |row| tokens(row, "amount")),
        ("BY", |row| text(&row["decidedBy"])),
        ("ARGUMENTS", arguments),
    ],
};

pub(crate) const FREEZES: Layout = Layout {
    name: "freezes",
    nothing: "Nothing is frozen.",
    columns: &[
        ("SCOPE", |row| text(&row["scope"])),
        ("NAME", |row| text(&row["name"])),
        ("SINCE (UTC)", |row| time(&row["time"])),
        ("BY", |row| text(&row["by"])),
        ("REASON", |row| text(&row["reason"])),
    ],
};

pub(crate) const SPENDING: Layout = Layout {
    name: "spending",
    nothing: "Nothing was spent in this period.",
    columns: &[
        ("FROM (UTC)", |row| time(&row["start"])),
        ("FOR", |row| text(&row["key"])),
        ("PAYMENTS", |row| text(&row["count"])),
        ("SETTLED", |row| sum(row, "settled")),
        ("HELD", |row| sum(row, "held")),
    ],
};

pub(crate) const REVENUE: Layout = Layout {
    name: "revenue",
    nothing: "Nothing was sold in this period.",
    columns: &[
        ("FROM (UTC)", |row| time(&row["start"])),
        ("TOOL", |row| text(&row["tool"])),
        ("SALES", |row| text(&row["count"])),
        ("PAID", |row| sum(row, "paid")),
        ("REFUNDED", |row| sum(row, "refunded")),
    ],
};

pub(crate) const REFUSALS: Layout = Layout {
    name: "refusals",
    nothing: "No purchase was refused in this period.",
    columns: &[
        ("CODE", |row| text(&row["code"])),
        ("REFUSED BY", |row| text(&row["role"])),
        ("COUNT", |row| text(&row["count"])),
    ],
};

/// A statement is no table: see [`super::statement`].
pub(crate) const STATEMENT: Layout =
    Layout { name: "statement", nothing: "No wallet was watched in that month.", columns: &[] };

/// One long value would pad every row to its width.
fn arguments(row: &Value) -> String {
    let whole = crate::terminal::inert(&text(&row["arguments"]));
    match whole.char_indices().nth(200) {
        Some((end, _)) => format!("{}… (cut; --json shows more)", &whole[..end]),
        None => whole,
    }
}

pub(crate) fn text(value: &Value) -> String {
    match value {
        Value::Null => "-".into(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}

pub(super) fn time(value: &Value) -> String {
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
pub(crate) fn tokens(row: &Value, member: &str) -> String {
    let Some(units) = row[member].as_str() else { return text(&row[member]) };
    let (network, address) = (text(&row["network"]).parse().ok(), text(&row["asset"]).parse().ok());
    let shown = || Some(Assets::built_in().find(network?, address?)?.show(units.parse().ok()?));
    shown().unwrap_or_else(|| format!("{units} units"))
}
