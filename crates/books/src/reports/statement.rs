//! The `statement` report: a buyer's wallet, or a seller's sales and receipts.

use bursar_authority::report::{self as ledger, Direction, Grouping, Month, Statement};
use bursar_chain::B256;
use bursar_money::{Address, Network};
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use crate::seller::{Scope, SellerStatement, Sources};
use crate::{Books, BooksError, Needs, Period, Report, Sheet, StatementRuns, Step, Zone, file_stem};

const LONGEST_PERIOD: SignedDuration = SignedDuration::from_hours(367 * 24);

/// One month's statement for each wallet or payee. Without a period, it is this month's.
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
    /// For a buyer, what to sum the payments by: agent, vendor or a budget's name [default: agent]
    #[arg(long, value_name = "WHAT")]
    pub by: Option<String>,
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
pub enum StatementRow {
    /// One token in a wallet that pays.
    Buyer(Statement),
    /// One token at a payee.
    Seller(SellerStatement),
}

impl Report for Statements {
    const NAME: &'static str = "statement";
    /// A buyer's. A seller's statement always has rows, and columns of its own.
    const HEADINGS: &'static str = "month,network,wallet,symbol,item,key,count,amount,held,time,transaction,\
        explanation";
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
            Side::Buyer => Needs { policy: true, ..Needs::LEDGER },
            Side::Seller => Needs { journal: true, chains: !self.offline, ..Needs::SALES },
        }
    }

    fn file_stem(&self, books: &Books) -> Result<String, BooksError> {
        let (name, zone) = match self.side(books.ledger.is_some()) {
            Side::Buyer => (Self::NAME, Zone::UTC),
            Side::Seller => ("seller-statement", self.period.zone(books)),
        };
        let Scope { period, zone } = self.scope(zone, books.clock.now())?;
        Ok(file_stem(name, (Some(period.start), Some(period.end)), &zone, books.clock.now()))
    }

    fn write_csv(row: &StatementRow, sheet: &mut Sheet) {
        match row {
            StatementRow::Buyer(statement) => write_wallet_csv(statement, sheet),
            StatementRow::Seller(statement) => statement.write_csv(sheet),
        }
    }
}

impl Statements {
    /// The side that is meant.
    pub fn side(&self, has_authority: bool) -> Side {
        self.side.unwrap_or(if has_authority { Side::Buyer } else { Side::Seller })
    }

    /// A missing end is that of the month in which the other lies.
    fn scope(&self, zone: Zone, now: Timestamp) -> Result<Scope, BooksError> {
        let month_of = |time| zone.step_around(Step::Month, time);
        let period = match self.period.bounds_in(&zone, now)? {
            (Some(since), until) => since..until.unwrap_or(month_of(since).end),
            (None, Some(until)) => month_of(crate::period::just_before(until)).start..until,
            (None, None) => month_of(now),
        };
        if period.is_empty() || period.end.duration_since(period.start) > LONGEST_PERIOD {
            return Err(BooksError::Invalid("a statement's period must end after it begins, and within a year".into()));
        }
        Ok(Scope { period, zone })
    }

    async fn of_buyer(&self, books: &Books) -> Result<Vec<Statement>, BooksError> {
        let (store, period) = (books.ledger()?, self.scope(Zone::UTC, books.clock.now())?.period);
        let is_in_utc = self.period.timezone.as_ref().is_none_or(|zone| *zone == Zone::UTC);
        if !is_in_utc || period != Zone::UTC.step_around(Step::Month, period.start) {
            let advice = "for a seller's statement, which takes any period and zone, give the side `seller`";
            return Err(BooksError::Invalid(format!("a buyer's statement is for a calendar month in UTC; {advice}")));
        }
        let Ok(by) = self.by.as_deref().unwrap_or("agent").parse::<Grouping>();
        let statements = ledger::statement(store, &books.assets, Month::of(period.start), &by).await?;
        // A budget that has been removed from the policy can still be asked for, in the months when it was charged.
        let (known, has_lines) = (books.budget_names(), statements.iter().any(|statement| !statement.lines.is_empty()));
        match by {
            Grouping::Budget(name) if !has_lines && !known.contains(&name) => Err(BooksError::Invalid(format!(
                "there is no budget `{name}`; sum by one of {}",
                [vec!["agent".into(), "vendor".into()], known].concat().join(", ")
            ))),
            _ => Ok(statements),
        }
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
        let scope = self.scope(self.period.zone(books), books.clock.now())?;
        if self.offline {
            StatementRuns::offline(sources, scope).await
        } else {
            books.statements.read(sources, scope).await
        }
    }
}

/// A wallet's statement is nested, so it takes several records: its sums, then its lines, then its transfers.
fn write_wallet_csv(statement: &Statement, sheet: &mut Sheet) {
    let sums = [
        ("opening", &statement.opening),
        ("moneyIn", &statement.money_in),
        ("settled", &statement.settled),
        ("otherOut", &statement.other_out),
        ("unaccounted", &statement.unaccounted),
        ("closing", &statement.closing),
        ("held", &statement.held),
    ];
    for (item, amount) in sums {
        sheet.push(Statements::HEADINGS, &CsvRecord::new(statement, item, amount));
    }
    for line in &statement.lines {
        let (key, count, held) = (Some(Key::Name(&line.key)), Some(line.count), Some(line.held.as_str()));
        sheet.push(
            Statements::HEADINGS,
            &CsvRecord { key, count, held, ..CsvRecord::new(statement, "line", &line.settled) },
        );
    }
    for transfer in &statement.transfers {
        let item = if transfer.direction == Direction::In { "transferIn" } else { "transferOut" };
        sheet.push(
            Statements::HEADINGS,
            &CsvRecord {
                key: Some(Key::Counterparty(transfer.counterparty)),
                time: Some(transfer.time),
                transaction: Some(transfer.transaction),
                explanation: transfer.explanation.as_deref(),
                ..CsvRecord::new(statement, item, &transfer.amount)
            },
        );
    }
}

#[derive(Serialize)]
struct CsvRecord<'a> {
    month: Month,
    network: Network,
    wallet: Address,
    symbol: &'a str,
    item: &'static str,
    key: Option<Key<'a>>,
    count: Option<u64>,
    amount: &'a str,
    held: Option<&'a str>,
    time: Option<Timestamp>,
    transaction: Option<B256>,
    explanation: Option<&'a str>,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Key<'a> {
    Name(&'a str),
    Counterparty(Address),
}

impl<'a> CsvRecord<'a> {
    fn new(statement: &'a Statement, item: &'static str, amount: &'a str) -> Self {
        Self {
            month: statement.month,
            network: statement.network,
            wallet: statement.payer,
            symbol: &statement.symbol,
            item,
            key: None,
            count: None,
            amount,
            held: None,
            time: None,
            transaction: None,
            explanation: None,
        }
    }
}
