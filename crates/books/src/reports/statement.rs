//! The `statement` report: a buyer's wallet, or a seller's sales and receipts.

use bursar_authority::report::{Grouping, Scope, Statement};
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use crate::buyer::{self, on_chain, statement_csv};
use crate::seller::{self, SellerStatement, Sources};
use crate::{Books, BooksError, Needs, Period, Report, Sheet, StatementRuns, Step, file_stem};

const LONGEST_PERIOD: SignedDuration = SignedDuration::from_hours(367 * 24);

/// One period's statement for each wallet or payee. Without a period, it is this month's.
#[derive(Clone, Default, clap::Args, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Statements {
    /// Whose statement [default: buyer if the configuration has an authority, and otherwise seller]
    #[arg(long, value_enum)]
    pub side: Option<Side>,
    /// For this period
    #[command(flatten)]
    #[serde(flatten)]
    pub period: Period,
    /// For a buyer, what to sum the payments by: agent, vendor, tool, card, a claim such as jwt.cc, or a budget's name [default: agent]
    #[arg(long, value_name = "WHAT")]
    pub by: Option<Grouping>,
    /// For a buyer, also ask the chain for the balances at the period's two ends
    #[arg(long)]
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub verify: bool,
    /// For a seller, give only what the books have, and do not ask the chain
    #[arg(long)]
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub offline: bool,
}

/// Whose statement it is.
#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[allow(missing_docs, reason = "clap would show them in --help")]
pub enum Side {
    Buyer,
    Seller,
}

/// One part of a statement. All the parts of one answer are of one side.
#[derive(Clone, Serialize, Deserialize)]
#[serde(untagged)]
#[allow(clippy::large_enum_variant, reason = "there is one for each wallet")]
pub enum StatementRow {
    /// One token in a wallet that pays.
    Buyer(Statement),
    /// One token at a payee.
    Seller(SellerStatement),
}

impl Report for Statements {
    const NAME: &'static str = "statement";
    /// A buyer's. A seller's statement always has rows, and columns of its own.
    const HEADINGS: &'static str = statement_csv::HEADINGS;
    type Row = StatementRow;

    async fn read(self, books: &Books) -> Result<Vec<StatementRow>, BooksError> {
        if books.ledger.is_none() && books.sales.is_none() && self.side.is_none() {
            return Err(BooksError::NotFound(
                "this needs a configuration with a `paywall:` or an `authority:` section".into(),
            ));
        }
        Ok(match self.side(books.ledger.is_some()) {
            Side::Buyer => self.of_buyer(books).await?.into_iter().map(StatementRow::Buyer).collect(),
            Side::Seller => self.of_seller(books).await?.into_iter().map(StatementRow::Seller).collect(),
        })
    }

    fn needs(&self, has_authority: bool) -> Needs {
        match self.side(has_authority) {
            Side::Buyer => Needs { policy: true, chains: self.verify, ..Needs::LEDGER },
            Side::Seller => Needs { journal: true, chains: !self.offline, ..Needs::SALES },
        }
    }

    fn file_stem(&self, books: &Books) -> Result<String, BooksError> {
        let name = if self.side(books.ledger.is_some()) == Side::Buyer { Self::NAME } else { "seller-statement" };
        let Scope { period, zone } = self.scope(books)?;
        Ok(file_stem(name, (Some(period.start), Some(period.end)), &zone, books.clock.now()))
    }

    fn write_csv(row: &StatementRow, sheet: &mut Sheet) {
        match row {
            StatementRow::Buyer(statement) => statement_csv::write(statement, sheet),
            StatementRow::Seller(statement) => statement.write_csv(sheet),
        }
    }
}

impl Statements {
    /// The side that is meant.
    pub fn side(&self, has_authority: bool) -> Side {
        self.side.unwrap_or(if has_authority { Side::Buyer } else { Side::Seller })
    }

    /// What it covers.
    pub fn scope(&self, books: &Books) -> Result<Scope, BooksError> {
        scope(&self.period, books, books.clock.now())
    }

    async fn of_buyer(&self, books: &Books) -> Result<Vec<Statement>, BooksError> {
        let (scope, by) = (self.scope(books)?, buyer::grouping(self.by.clone().unwrap_or_default(), books));
        let mut statements = buyer::statements(books, scope, &by).await?;
        buyer::check_budget(&by, statements.iter().flat_map(|it| &it.lines).any(|line| !line.unallocated), books)?;
        // There is nothing to state of a period that has not begun.
        statements.retain(|it| it.since <= books.clock.now());
        for statement in statements.iter_mut().filter(|_| self.verify) {
            on_chain::verify(statement, books).await?;
        }
        Ok(statements)
    }

    async fn of_seller(&self, books: &Books) -> Result<Vec<SellerStatement>, BooksError> {
        if self.by.is_some() {
            return Err(BooksError::Invalid(
                "a seller's statement takes no `by`; `revenue` sums by tool and payer".into(),
            ));
        }
        let sources = Sources {
            sales: books.sales()?.clone(),
            journal: books.journal.clone(),
            location: books.location.clone(),
            chains: books.chains.clone(),
            assets: books.assets.clone(),
            clock: books.clock.clone(),
            payees: books.payees.clone(),
        };
        let Scope { period, zone } = self.scope(books)?;
        let scope = seller::Scope { period, zone };
        if self.offline {
            StatementRuns::offline(sources, scope).await
        } else {
            books.statements.read(sources, scope).await
        }
    }
}

/// A missing end is that of the month in which the other lies. With neither, it is the month that holds `default`.
pub(super) fn scope(period: &Period, books: &Books, default: Timestamp) -> Result<Scope, BooksError> {
    let zone = period.zone(books);
    let month_of = |time| zone.step_around(Step::Month, time);
    let period = match period.bounds(books)? {
        // The latest days or months, such as `7d`, reach to the end of today.
        (Some(since), None) if period.named.is_some() => since..zone.step_around(Step::Day, books.clock.now()).end,
        (None, None) if period.named.is_some() => Timestamp::UNIX_EPOCH..books.clock.now(),
        (Some(since), until) => since..until.unwrap_or(month_of(since).end),
        (None, Some(until)) => month_of(crate::period::just_before(until)).start..until,
        (None, None) => month_of(default),
    };
    if period.is_empty() || period.end.duration_since(period.start) > LONGEST_PERIOD {
        return Err(BooksError::Invalid("a statement's period must end after it begins, and within a year".into()));
    }
    Ok(Scope { period, zone })
}
