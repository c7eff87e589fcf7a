//! Rows as a table, as JSON or as CSV. The last two are written page by page, so that any number of rows fits.

use std::io::IsTerminal;

use bursar_admin::sheet::Sheet;
use serde_json::Value;

use super::layout::{Layout, STATEMENT};
use super::statement;
use crate::terminal::{inert_lines, pour, say, table};

#[derive(Clone, Copy, clap::Args)]
pub(crate) struct Form {
    /// Print JSON
    #[arg(long, global = true)]
    json: bool,
    /// Print CSV
    #[arg(long, global = true, conflicts_with = "json")]
    csv: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Format {
    Table,
    Json,
    Csv,
}

pub(crate) struct Output {
    format: Format,
    layout: &'static Layout,
    /// Every row of a table; in JSON, the row that waits to learn whether a comma follows it.
    waiting: Vec<Value>,
    sheet: Sheet,
}

impl Form {
    pub(crate) fn format(self) -> Format {
        match self {
            Self { json: true, .. } => Format::Json,
            Self { csv: true, .. } => Format::Csv,
            _ => Format::Table,
        }
    }
}

impl Output {
    pub(crate) fn new(format: Format, layout: &'static Layout) -> Self {
        Self { format, layout, waiting: Vec::new(), sheet: Sheet::new(layout.name) }
    }

    pub(crate) fn write(&mut self, rows: Vec<Value>) {
        match self.format {
            Format::Table => self.waiting.extend(rows),
            Format::Json => {
                for row in rows {
                    match self.waiting.pop() {
                        Some(earlier) => pour(format!("{earlier},\n")),
                        None => say!("["),
                    }
                    self.waiting.push(row);
                }
            }
            // CSV has no escapes, so a file gets the text as it is and a terminal must not.
            Format::Csv if std::io::stdout().is_terminal() => pour(inert_lines(&self.sheet.lines(rows))),
            Format::Csv => pour(self.sheet.lines(rows)),
        }
    }

    pub(crate) fn finish(self) {
        let Layout { name, columns, nothing } = self.layout;
        match (self.format, self.waiting.last()) {
            (Format::Table, None) => say!("{nothing}"),
            (Format::Table, Some(_)) if *name == STATEMENT.name => {
                say!("{}", self.waiting.iter().map(statement::written).collect::<Vec<_>>().join("\n\n\n"));
            }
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
