//! Rows as a table, as JSON or as CSV. The last two are written page by page, so that any number of rows fits.

use serde_json::Value;

use super::layout::Layout;
use crate::terminal::{say, table};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Format {
    Table,
    Json,
    Csv,
}

pub(super) struct Output {
    format: Format,
    layout: &'static Layout,
    /// Every row of a table; in JSON, the row that waits to learn whether a comma follows it.
    waiting: Vec<Value>,
    begun: bool,
}

impl Output {
    pub(super) fn new(format: Format, layout: &'static Layout) -> Self {
        Self { format, layout, waiting: Vec::new(), begun: false }
    }

    pub(super) fn write(&mut self, row: Value) -> anyhow::Result<()> {
        let first = !std::mem::replace(&mut self.begun, true);
        match self.format {
            Format::Table => self.waiting.push(row),
            Format::Json => {
                match self.waiting.pop() {
                    Some(earlier) => say!("{earlier},"),
                    None => say!("["),
                }
                self.waiting.push(row);
            }
            Format::Csv => {
                let members = row.as_object().into_iter().flatten();
                if first {
                    say!("{}", record(members.clone().map(|(name, _)| name.clone()))?);
                }
                say!("{}", record(members.map(|(_, value)| cell(value)))?);
            }
        }
        Ok(())
    }

    pub(super) fn finish(self) {
        let Layout { columns, nothing, .. } = self.layout;
        match (self.format, self.waiting.last()) {
            (Format::Table, None) => say!("{nothing}"),
            (Format::Table, Some(_)) => {
                let headings: Vec<_> = columns.iter().map(|(heading, _)| *heading).collect();
                let cells = |row| columns.iter().map(|(_, cell)| cell(row)).collect();
                say!("{}", table(&headings, self.waiting.iter().map(cells)));
            }
            (Format::Json, None) => say!("[]"),
            (Format::Json, Some(last)) => say!("{last}\n]"),
            (Format::Csv, _) => {}
        }
    }
}

fn record(cells: impl Iterator<Item = String>) -> anyhow::Result<String> {
    let mut writer = csv::Writer::from_writer(Vec::new());
    writer.write_record(cells)?;
    Ok(String::from_utf8(writer.into_inner()?)?.trim_end_matches('\n').to_owned())
}

/// A spreadsheet would run text that begins like a formula, unless an apostrophe comes first.
fn cell(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text)
            if text.trim_start().starts_with(['=', '+', '-', '@']) || text.starts_with(['\t', '\r']) =>
        {
            format!("'{text}")
        }
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}
