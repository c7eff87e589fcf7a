//! Writes rows as CSV, in such a way that a spreadsheet never runs a cell as a formula.

use serde::Serialize;
use serde_json::{Value, json};

/// A CSV file that is written page by page. The fields of the first record are its headings.
#[derive(Default)]
pub struct Sheet {
    has_headings: bool,
    pending: Vec<Vec<String>>,
}

impl Sheet {
    /// Adds a struct as one record. A nested field becomes JSON text.
    pub fn push(&mut self, record: &impl Serialize) {
        self.push_with_optional(record, &[]);
    }

    /// The same for a struct that leaves the `optional` fields out of some records. They become the last columns.
    pub fn push_with_optional(&mut self, record: &impl Serialize, optional: &[&str]) {
        let Value::Object(mut fields) = json!(record) else { unreachable!("a record is a struct") };
        for name in optional {
            let value = fields.shift_remove(*name).unwrap_or_default();
            fields.insert((*name).to_owned(), value);
        }
        if !std::mem::replace(&mut self.has_headings, true) {
            self.pending.push(fields.keys().cloned().collect());
        }
        self.pending.push(fields.values().map(cell).collect());
    }

    /// The lines that have been added since the last call.
    pub fn take_lines(&mut self) -> String {
        let mut writer = csv::WriterBuilder::new().flexible(true).from_writer(Vec::new());
        for record in self.pending.drain(..) {
            writer.write_record(record).expect("writing to memory cannot fail");
        }
        String::from_utf8(writer.into_inner().expect("writing to memory cannot fail")).expect("every cell is text")
    }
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
