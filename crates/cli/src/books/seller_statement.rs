//! A seller's statement as a terminal shows it.

use bursar_books::reports::{Entry, Line, Section, SellerStatement};

use super::cells::text;
use crate::terminal::{escape_line, table};

/// How many entries of one line are shown.
const ENTRIES_PER_LINE: usize = 20;

pub(super) fn render(statement: &SellerStatement) -> String {
    let SellerStatement { month, timezone, since, until, symbol, network, pay_to, .. } = statement;
    let local = |time| timezone.local(time).strftime("%F %T").to_string();
    let period = month.clone().unwrap_or_else(|| format!("{} to {}", local(*since), local(*until)));
    let mut parts = vec![escape_line(&format!("{period} ({timezone}): {symbol} on {network}, payee {pay_to}"))];
    for section in Section::ALL {
        let lines = statement.shown_lines(section);
        if let Some(Line { unit, .. }) = lines.first() {
            let heading = escape_line(&format!("{} ({unit})", section.title()));
            parts.push([heading].into_iter().chain(lines.into_iter().map(line)).collect::<Vec<_>>().join("\n"));
        }
    }
    parts.push(conclusion(statement));

    for entries in statement.entries.chunk_by(|one, next| one.item == next.item) {
        let cells = |entry: &Entry| {
            let Entry { time, amount, sale, counterparty, transaction, .. } = entry;
            vec![local(*time), text(amount), text(sale), text(counterparty), text(transaction)]
        };
        let rows = table(
            &["TIME", "AMOUNT", "SALE", "ADDRESS", "TRANSACTION"],
            entries.iter().take(ENTRIES_PER_LINE).map(cells),
        );
        let rest = match entries.len().saturating_sub(ENTRIES_PER_LINE) {
            0 => String::new(),
            more => format!("\nAnd {more} more, which --csv and --json list."),
        };
        parts.push(format!("{}\n{rows}{rest}", entries[0].item.label()));
    }
    parts.join("\n\n")
}

/// With its decimal point under those of the others.
fn line(line: &Line) -> String {
    let (amount, label) = (escape_line(&line.amount), escape_line(&line.label));
    let (whole, fraction) = amount.split_at(amount.find('.').unwrap_or(amount.len()));
    let count = line.count.map(|count| count.to_string()).unwrap_or_default();
    format!("{} {label:<50}{count:>8}{whole:>12}{fraction}", if line.is_total { '=' } else { ' ' })
}

fn conclusion(statement: &SellerStatement) -> String {
    let adds_up = match statement.adds_up {
        Some(true) => "This adds up to the chain.",
        Some(false) => "This does NOT add up to the chain.",
        None => "This has not been checked against the chain.",
    };
    let period = if statement.month.is_some() { "month" } else { "period" };
    let status = if statement.is_closed { "is closed." } else { "is still open:" };
    let open = statement.open.iter().map(|point| format!("- {}", escape_line(point)));
    let notes = statement.notes.iter().map(|note| escape_line(note));
    [format!("{adds_up} The {period} {status}")].into_iter().chain(open).chain(notes).collect::<Vec<_>>().join("\n")
}
