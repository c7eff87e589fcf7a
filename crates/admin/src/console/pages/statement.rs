//! The monthly statement: a buyer's, or a seller's.

use bursar_books::reports::{Section, SellerStatement, Side, StatementRow, Statements};
use bursar_books::{Step, Zone};
use jiff::ToSpan;
use minijinja::{Value, context};

use crate::console::page_request::{Page, PageRequest, parse_filter};

/// How many entries of one line a seller's page lists.
const ENTRIES_PER_LINE: usize = 200;

pub(crate) async fn show(request: PageRequest) -> Page {
    let filter: Statements = parse_filter(request.params(&["side", "month", "timezone", "by"]))?;
    let (side, now) = (filter.side(request.buys() || !request.sells()), request.now);
    let zone = if side == Side::Buyer { Zone::UTC } else { filter.period.zone(&request.books) };
    let (start, _) = filter.period.bounds_in(&zone, now)?;
    let month = zone.step_around(Step::Month, start.unwrap_or(now));
    let statements = request.read(Statements { side: Some(side), ..filter }).await?;

    let first_day = zone.local(month.start).date();
    let name = |months: i32| first_day.saturating_add(months.months()).strftime("%Y-%m").to_string();
    let heading = context! {
        month => name(0),
        title => first_day.strftime("%B %Y").to_string(),
        previous => name(-1),
        next => (month.end <= now).then(|| name(1)),
    };
    if side == Side::Buyer {
        let content = context! {
            statements,
            by => Some(request.param("by")).filter(|by| !by.is_empty()).unwrap_or("agent"),
            period => context! { since => first_day, until => first_day.saturating_add(1.month()) },
            budget_names => request.books.budget_names(),
            ..heading
        };
        return request.render("statement.html", "Statement", content).await;
    }
    let parts = statements.iter().filter_map(|row| if let StatementRow::Seller(it) = row { Some(it) } else { None });
    let content = context! {
        timezone => zone,
        read_percent => parts.clone().find_map(|statement| statement.read_percent),
        statements => parts.map(part).collect::<Vec<_>>(),
        ..heading
    };
    request.render("seller-statement.html", "Statement", content).await
}

fn part(statement: &SellerStatement) -> Value {
    let SellerStatement { symbol, network, pay_to, adds_up, is_closed, open, notes, timezone, .. } = statement;
    let section = |section: Section| {
        let lines = statement.shown_lines(section);
        let unit = &lines.first()?.unit;
        Some(context! { title => section.title(), unit, lines })
    };
    let lists = statement.entries.chunk_by(|one, next| one.item == next.item).map(|entries| {
        let shown = entries.iter().take(ENTRIES_PER_LINE).map(|entry| {
            context! { local => timezone.local(entry.time).strftime("%F %T").to_string(), ..Value::from_serialize(entry) }
        });
        context! { title => entries[0].item.label(), count => entries.len(), entries => shown.collect::<Vec<_>>() }
    });
    context! {
        symbol, network, pay_to, adds_up, is_closed, open, notes,
        sections => Section::ALL.into_iter().filter_map(section).collect::<Vec<_>>(),
        lists => lists.collect::<Vec<_>>(),
    }
}
