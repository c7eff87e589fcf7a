//! The `statement` report.

use bursar_authority::report::{self as ledger, Direction, Grouping, Month, Statement};
use bursar_chain::B256;
use bursar_money::{Address, Network};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{Books, BooksError, Needs, Report, Sheet};

/// One month's statement for each wallet.
#[derive(Clone, Default, clap::Args, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Statements {
    /// The month, in UTC [default: this one]
    #[arg(long, value_name = "YYYY-MM", num_args = 0..=1)]
    pub month: Option<String>,
    /// What to sum the payments by: agent, vendor or a budget's name [default: agent]
    #[arg(long, value_name = "WHAT")]
    pub by: Option<String>,
}

impl Report for Statements {
    const NAME: &'static str = "statement";
    const NEEDS: Needs = Needs { policy: true, ..Needs::LEDGER };
    type Row = Statement;

    async fn read(self, books: &Books) -> Result<Vec<Statement>, BooksError> {
        let month = self.month.map_or(Ok(Month::of(books.clock.now())), |month| month.parse());
        let month = month.map_err(|_| BooksError::Invalid("write the month as YYYY-MM, such as 2026-03".into()))?;
        let Ok(by) = self.by.as_deref().unwrap_or("agent").parse::<Grouping>();
        let statements = ledger::statement(books.ledger()?, &books.assets, month, &by).await?;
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

    /// A statement is nested, so it takes several records: its sums, then its lines, then its transfers.
    fn write_csv(statement: &Statement, sheet: &mut Sheet) {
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
            sheet.push(&CsvRecord::new(statement, item, amount));
        }
        for line in &statement.lines {
            let (key, count, held) = (Some(Key::Name(&line.key)), Some(line.count), Some(line.held.as_str()));
            sheet.push(&CsvRecord { key, count, held, ..CsvRecord::new(statement, "line", &line.settled) });
        }
        for transfer in &statement.transfers {
            let item = if transfer.direction == Direction::In { "transferIn" } else { "transferOut" };
            sheet.push(&CsvRecord {
                key: Some(Key::Counterparty(transfer.counterparty)),
                time: Some(transfer.time),
                transaction: Some(transfer.transaction),
                explanation: transfer.explanation.as_deref(),
                ..CsvRecord::new(statement, item, &transfer.amount)
            });
        }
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
