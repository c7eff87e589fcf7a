//! A statement as a terminal shows it.

use bursar_books::reports::{ReclassificationRow, Statement, StatementLine, TransferRow};
use bursar_books::show_key;

use super::cells::{self, text, time};
use crate::terminal::{escape_line, table};

pub(super) fn render(statement: &Statement) -> String {
    let Statement { month, since, until, timezone, symbol, network, payer, by, lines, transfers, .. } = statement;
    let period = month.map_or_else(|| format!("{} until {}", time(*since), time(*until)), |month| month.to_string());
    let heading = escape_line(&format!("{period} in {timezone}: {symbol} on {network}, wallet {}", text(payer)));
    let mut parts = vec![heading, sums(statement), conclusion(statement)];
    if !lines.is_empty() {
        let headings =
            [&escape_line(&by.to_string()).to_uppercase(), "PAYMENTS", "SETTLED", "REFUNDED", "NET", "OPEN", "DECIDED"];
        parts.extend([table(&headings, lines.iter().map(line_cells)), bridge(statement)]);
    }
    if !transfers.is_empty() {
        let cells = |row: &TransferRow| {
            vec![
                time(row.time),
                text(&row.direction),
                text(&row.kind),
                text(&row.amount),
                text(&row.transaction),
                text(&row.explanation),
            ]
        };
        let when = cells::heading("TIME (ZONE)");
        parts.push(table(&[&when, "WAY", "KIND", "AMOUNT", "TRANSACTION", "EXPLANATION"], transfers.iter().map(cells)));
    }
    if !statement.reclassifications.is_empty() {
        let cells = |ReclassificationRow { time: at, by, was, transfer, .. }: &ReclassificationRow| {
            vec![
                time(*at),
                text(was),
                text(&transfer.kind),
                text(&transfer.amount),
                text(&transfer.transaction),
                text(by),
            ]
        };
        let when = cells::heading("RECLASSIFIED (ZONE)");
        let headings = [&when, "WAS", "IS", "AMOUNT", "TRANSACTION", "BY"];
        parts.push(table(&headings, statement.reclassifications.iter().map(cells)));
    }
    parts.join("\n\n")
}

fn line_cells(line: &StatementLine) -> Vec<String> {
    let StatementLine { key, unallocated, count, settled, refunded, net, held, bridge } = line;
    vec![
        show_key(key, *unallocated),
        text(count),
        text(settled),
        text(refunded),
        text(net),
        text(held),
        text(&bridge.decided),
    ]
}

fn sums(statement: &Statement) -> String {
    aligned([
        Some(("  Opening balance", &statement.opening)),
        Some(("+ Money in", &statement.money_in)),
        unless_zero("+ Moved in", &statement.moved_in),
        Some(("- Payments settled", &statement.settled)),
        unless_zero("+ Vendors' refunds", &statement.refunded),
        unless_zero("+ Reclassified", &statement.reclassified),
        unless_zero("- Moved out", &statement.moved_out),
        Some(("- Other money out", &statement.other_out)),
        unless_zero("+ In no transfer", &statement.unaccounted),
        Some(("= Closing balance", &statement.closing)),
        Some(("  Open reservations", &statement.held)),
    ])
}

fn bridge(statement: &Statement) -> String {
    let bridge = &statement.bridge;
    let sums = aligned([
        Some(("  Decided", &bridge.decided)),
        unless_zero("- Refunds credited", &bridge.credited),
        Some(("+ Brought forward", &bridge.brought_forward)),
        Some(("- Carried forward", &bridge.carried_forward)),
        unless_zero("- Mismatched", &bridge.mismatched),
        unless_zero("- Refunds brought", &bridge.refunds_brought_forward),
        unless_zero("+ Refunds carried", &bridge.refunds_carried_forward),
        Some(("= Net payments", &statement.net)),
    ]);
    format!("Budgets and `spending` count a payment when it is decided, and this statement when it settles:\n{sums}")
}

/// Labelled sums, with their decimal points aligned.
fn aligned<'a>(items: impl IntoIterator<Item = Option<(&'a str, &'a String)>>) -> String {
    let line = |(label, sum): (&str, &String)| {
        let sum = escape_line(sum);
        let (whole, fraction) = sum.split_at(sum.find('.').unwrap_or(sum.len()));
        format!("{label:<20}{whole:>12}{fraction}")
    };
    items.into_iter().flatten().map(line).collect::<Vec<_>>().join("\n")
}

fn unless_zero<'a>(label: &'a str, sum: &'a String) -> Option<(&'a str, &'a String)> {
    sum.contains(|digit| matches!(digit, '1'..='9')).then_some((label, sum))
}

fn conclusion(statement: &Statement) -> String {
    let adds_up = if statement.adds_up { "This adds up" } else { "This does NOT add up" };
    let mut sentences = vec![format!("{adds_up} to the balance on chain.")];
    for (end, shown) in statement.on_chain.iter().flat_map(|it| [("opening", &it.opening), ("closing", &it.closing)]) {
        sentences.push(match shown {
            Some(at) => format!("The chain's {end} balance is {}, at block {}.", escape_line(&at.balance), at.block),
            None => format!("The {end} balance cannot be verified yet."),
        });
    }
    if statement.is_uncertain {
        sentences.push("Money moved unseen around the period's start or end, and may belong to either side.".into());
    }
    if statement.has_pending_deposit() {
        sentences.push("The period is still open: a deposit is not final, and may turn out to be a refund.".into());
    } else if !statement.is_complete {
        sentences.push("The period is still open: the chain has not been read past its end.".into());
    }
    let (is, when) = if statement.is_complete { ("was", " at the close") } else { ("is", "") };
    if let Some((_, sum)) = unless_zero("", &statement.unexplained_out) {
        let sum = escape_line(sum);
        sentences.push(format!("{sum} of the other money out {is} unexplained{when}: see `bursar alerts`."));
    }
    if let Some((_, sum)) = unless_zero("", &statement.unmatched_in) {
        let sum = escape_line(sum);
        sentences
            .push(format!("{sum} of the money in {is} unmatched{when}, and may be a refund: see `bursar deposits`."));
    }
    let sums = [&statement.unexplained_out, &statement.unmatched_in];
    if statement.is_complete && sums.iter().any(|sum| unless_zero("", sum).is_some()) {
        sentences.push("A later explanation or match counts in the period when it is made, not in this one.".into());
    }
    sentences.join("\n")
}
