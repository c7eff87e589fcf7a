//! Revenue as a terminal shows it: the columns that the rows have, and a total for each currency.

use bursar_books::reports::RevenueRow;

use super::cells::{sum, text};
use crate::terminal::table;

type Key = fn(&RevenueRow) -> Option<String>;

pub(super) fn render(rows: &[RevenueRow]) -> String {
    let Some(first) = rows.first() else { return String::new() };
    let period = format!("PERIOD ({})", first.timezone);
    let keys: [(&str, Key); 3] = [
        (&period, |row| row.period.clone()),
        ("TOOL", |row| row.tool.clone()),
        ("PAYER", |row| row.payer.as_ref().map(text)),
    ];
    let keys: Vec<_> = keys.into_iter().filter(|(_, key)| key(first).is_some()).collect();
    let cells = |labels: Vec<String>, row: &RevenueRow| {
        let sums = [&row.paid, &row.refunded, &row.net].map(|decimal| sum(decimal, row.currency));
        labels.into_iter().chain([text(&row.count)]).chain(sums).collect::<Vec<_>>()
    };
    let body = rows.iter().map(|row| cells(keys.iter().filter_map(|(_, key)| key(row)).collect(), row));
    // Rows that have no key are the totals already.
    let totals = if keys.is_empty() { Vec::new() } else { RevenueRow::totals(rows) };
    let totals = totals.iter().map(|total| {
        let mut labels = vec![String::new(); keys.len()];
        labels[0] = format!("Total ({})", total.currency);
        cells(labels, total)
    });
    let headings: Vec<_> =
        keys.iter().map(|(heading, _)| *heading).chain(["SALES", "PAID", "REFUNDED", "NET"]).collect();
    table(&headings, body.chain(totals))
}
