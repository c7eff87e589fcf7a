//! The statement: a buyer's, or a seller's.

use bursar_books::reports::{Section, SellerStatement, Side, StatementRow, Statements};
use bursar_books::{Moment, describe_period};
use minijinja::{Value, context};

use crate::console::page_request::{Page, PageRequest, parse_filter};
use crate::console::time_range::TimeRange;

/// How many entries of one line a seller's page lists.
const ENTRIES_PER_LINE: usize = 200;

pub(crate) async fn show(request: PageRequest) -> Page {
    let mut period = request.time_range("this-month")?.period();
    if period.since.is_some() && period.until.is_none() {
        period.to = period.to.or(Some(Moment::Today));
    }
    let filter = Statements { period: period.clone(), ..parse_filter(request.params(&["side", "by", "verify"]))? };
    let (side, scope) = (filter.side(request.buys() || !request.sells()), filter.scope(&request.books)?);
    let by = filter.by.clone().unwrap_or_default();
    let statements = request.read(Statements { side: Some(side), ..filter }).await?;

    let (is_over, month) = (scope.period.end <= request.now, scope.month());
    let heading = context! {
        period => TimeRange::new(period, "this-month", request.zone.clone(), request.now)?.for_template(),
        title => describe_period((Some(scope.period.start), Some(scope.period.end)), &scope.zone),
        previous => month.map(|month| month.previous()),
        next => month.filter(|_| is_over).map(|month| month.next()),
    };
    if side == Side::Buyer {
        let content = context! {
            statements, by,
            is_to_come => scope.period.start > request.now,
            budget_names => request.books.budget_names(),
            journal_claim => request.books.accounts.by,
            ..heading
        };
        return request.render("statement.html", "Statement", content).await;
    }
    let parts = statements.iter().filter_map(|row| if let StatementRow::Seller(it) = row { Some(it) } else { None });
    let content = context! {
        timezone => scope.zone,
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
