//! Rows as CSV that a spreadsheet shows and never runs.

use serde_json::{Value, json};

/// Writes a report page by page. The first row's members are the headings.
pub struct Sheet {
    is_statement: bool,
    has_headings: bool,
}

impl Sheet {
    /// For the report with this name.
    pub fn new(report: &str) -> Self {
        Self { is_statement: report == "statement", has_headings: false }
    }

    /// The lines for these rows, each ended.
    pub fn lines(&mut self, rows: Vec<Value>) -> String {
        let rows = if self.is_statement { rows.iter().flat_map(entries).collect() } else { rows };
        let mut writer = csv::WriterBuilder::new().flexible(true).from_writer(Vec::new());
        for row in rows.iter().filter_map(Value::as_object) {
            if !std::mem::replace(&mut self.has_headings, true) {
                writer.write_record(row.keys()).expect("memory takes any record");
            }
            writer.write_record(row.values().map(cell)).expect("memory takes any record");
        }
        String::from_utf8(writer.into_inner().expect("memory takes any record")).expect("every cell is text")
    }
}

/// One statement as flat rows: its sums, then its lines, then its transfers.
fn entries(statement: &Value) -> Vec<Value> {
    let entry = |item: &str, amount: &Value, detail: &Value| {
        json!({
            "month": statement["month"], "network": statement["network"], "wallet": statement["payer"],
            "symbol": statement["symbol"], "item": item, "key": detail.get("key").unwrap_or(&detail["counterparty"]),
            "count": detail["count"], "amount": amount, "held": detail["held"],
            "time": detail["time"], "transaction": detail["transaction"], "explanation": detail["explanation"],
        })
    };
    let sums = ["opening", "moneyIn", "settled", "otherOut", "unaccounted", "closing", "held"];
    let each = |list: &str| statement[list].as_array().into_iter().flatten();
    let sums = sums.map(|name| entry(name, &statement[name], &Value::Null));
    let lines = each("lines").map(|line| entry("line", &line["settled"], line));
    let transfers = each("transfers").map(|transfer| {
        entry(if transfer["direction"] == "in" { "transferIn" } else { "transferOut" }, &transfer["amount"], transfer)
    });
    sums.into_iter().chain(lines).chain(transfers).collect()
}

/// A spreadsheet would run text that begins like a formula, unless an apostrophe comes first.
fn cell(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) if looks_like_formula(text) => format!("'{text}"),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}

fn looks_like_formula(text: &str) -> bool {
    let is_digits = |part: &str| !part.is_empty() && part.bytes().all(|byte| byte.is_ascii_digit());
    let is_negative_sum = text.strip_prefix('-').is_some_and(|rest| rest.splitn(2, '.').all(is_digits));
    !is_negative_sum && (text.trim_start().starts_with(['=', '+', '-', '@']) || text.starts_with(['\t', '\r']))
}
