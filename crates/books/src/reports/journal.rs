//! The `journal` report: the statements' sums as entries for accounting software.

use std::ops::Range;

use bursar_authority::DateOrder;
use bursar_authority::report::{Grouping, Scope, Statement};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::buyer::entries::{self, JournalLine, Style};
use crate::period::just_before;
use crate::{Books, BooksError, Needs, Period, Report, Sheet, Step, buyer, file_stem};

/// Balanced entries for each wallet. Without a period, they are last month's.
#[derive(Clone, Default, clap::Args, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Journal {
    /// For this period
    #[command(flatten)]
    #[serde(flatten)]
    pub period: Period,
    /// What chooses a payment's account: a claim such as jwt.cc, agent, vendor, tool, card or a budget's name [default: `authority.journal.by`, or agent]
    #[arg(long, value_name = "WHAT")]
    pub by: Option<Grouping>,
    /// With --csv, whose columns to write [default: plain]
    #[arg(long, value_enum)]
    pub format: Option<JournalFormat>,
    /// Give amounts to the token's last unit, and not in cents
    #[arg(long)]
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub exact: bool,
    /// Allow a period that is still open. The entries that may still change are numbered DRAFT
    #[arg(long)]
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub draft: bool,
}

/// The columns of a journal's CSV file.
#[derive(Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[allow(missing_docs, reason = "clap would show them in --help")]
pub enum JournalFormat {
    #[default]
    Plain,
    Quickbooks,
    Xero,
    Netsuite,
}

impl Report for Journal {
    const NAME: &'static str = "journal";
    const NEEDS: Needs = Needs { policy: true, ..Needs::LEDGER };
    const HEADINGS: &'static str =
        "entry,date,kind,memo,account,debit,credit,currency,key,description,network,wallet,transaction";
    type Row = JournalLine;

    async fn read(self, books: &Books) -> Result<Vec<JournalLine>, BooksError> {
        let (config, format) = (&books.accounts, self.format.unwrap_or_default());
        let date_format = match (format, config.dates) {
            (JournalFormat::Plain, _) => "%F",
            _ if self.exact => {
                return Err(BooksError::Invalid("that format takes only cents; leave out `exact`".into()));
            }
            (_, DateOrder::Ymd) => "%F",
            (_, DateOrder::Mdy) => "%m/%d/%Y",
            (_, DateOrder::Dmy) => "%d/%m/%Y",
        };
        let style = Style { config, is_exact: self.exact, date_format, now: books.clock.now() };
        let mut lines = Vec::new();
        for statement in self.statements(books).await?.into_iter().filter(buyer::has_entries) {
            let Statement { network, asset, .. } = statement;
            let asset = books.assets.find(network, asset).ok_or_else(|| {
                BooksError::Invalid(format!(
                    "the token {asset} on {network} has no currency; declare it under `assets`"
                ))
            })?;
            lines.extend(entries::lines(&statement, asset, &style));
        }
        if format == JournalFormat::Xero {
            if lines.iter().any(|line| line.currency != lines[0].currency) {
                return Err(BooksError::Invalid("Xero's columns have no currency, and this period has several".into()));
            }
            let rate = config.tax_rate.as_deref().unwrap_or("Tax Exempt");
            lines.iter_mut().for_each(|line| line.tax_rate = Some(rate.into()));
        }
        Ok(lines)
    }

    fn file_stem(&self, books: &Books) -> Result<String, BooksError> {
        let Scope { period, zone } = self.scope(books)?;
        Ok(file_stem(Self::NAME, (Some(period.start), Some(period.end)), &zone, books.clock.now()))
    }

    fn chosen_headings(&self) -> Option<String> {
        Some(String::from(match self.format.unwrap_or_default() {
            JournalFormat::Plain => Self::HEADINGS,
            JournalFormat::Quickbooks => "*JournalNo,*JournalDate,*AccountName,*Debits,*Credits,Description,Currency",
            JournalFormat::Xero => "*Narration,*Date,Description,*AccountCode,*TaxRate,*Amount",
            JournalFormat::Netsuite => "External ID,Date,Currency,Memo,Account,Debit,Credit,Line Memo",
        }))
    }

    fn write_csv(line: &JournalLine, sheet: &mut Sheet) {
        let fields = json!(line);
        sheet.ensure_headings(Self::HEADINGS);
        sheet.push_cells(|heading| match heading {
            // Xero has no number, and makes one journal of the lines that share a narration and a date.
            "*Narration" => json!(format!("{} {}", line.entry, line.memo)),
            "*Amount" => json!(line.credit.as_ref().map(|credit| format!("-{credit}")).or(line.debit.clone())),
            _ => Value::clone(&fields[field_of(heading)]),
        });
    }
}

fn field_of(heading: &str) -> &str {
    match heading {
        "*JournalNo" | "External ID" => "entry",
        "*JournalDate" | "*Date" | "Date" => "date",
        "*AccountName" | "*AccountCode" | "Account" => "account",
        "*Debits" | "Debit" => "debit",
        "*Credits" | "Credit" => "credit",
        "Description" | "Line Memo" => "description",
        "Memo" => "memo",
        "Currency" => "currency",
        "*TaxRate" => "taxRate",
        plain => plain,
    }
}

impl Journal {
    fn scope(&self, books: &Books) -> Result<Scope, BooksError> {
        let this_month = self.period.zone(books).step_around(Step::Month, books.clock.now());
        super::statement::scope(&self.period, books, just_before(this_month.start))
    }

    /// One for each wallet and calendar month, so that a quarter's export has the entries of its months' exports.
    async fn statements(&self, books: &Books) -> Result<Vec<Statement>, BooksError> {
        let Scope { period: Range { mut start, end }, zone } = self.scope(books)?;
        let by = self.by.clone().or(books.accounts.by.clone().map(Grouping::Claim)).unwrap_or_default();
        let (by, mut all) = (buyer::grouping(by, books), Vec::new());
        while start < end && start <= books.clock.now() {
            let until = zone.step_around(Step::Month, start).end.min(end);
            let scope = Scope { period: start..until, zone: zone.clone() };
            all.extend(buyer::statements(books, scope, &by).await?);
            start = until;
        }
        buyer::check_budget(&by, all.iter().flat_map(|it| &it.lines).any(|line| !line.unallocated), books)?;
        let why_open = if end > books.clock.now() {
            Some("it has not ended. Wait for that".into())
        } else {
            all.iter().find(|it| !it.is_complete).map(|it| why_open(it, books))
        };
        match why_open.filter(|_| !self.draft) {
            Some(why) => Err(BooksError::Conflict(format!(
                "this period is still open: {why}, end the period earlier, or ask for a `draft`"
            ))),
            None => Ok(all),
        }
    }
}

fn why_open(statement @ Statement { payer, symbol, network, .. }: &Statement, books: &Books) -> String {
    let wallet = format!("wallet {payer} ({symbol} on {network})");
    match statement.has_pending_deposit() {
        _ if !books.is_watched(*network) => format!(
            "the books of {wallet} are not closed, and its network is no longer under `networks`. \
             Put the network back until the wallet has been emptied"
        ),
        true => format!("a deposit to {wallet} is not final. Wait for that"),
        false => format!("the chain has not been read past its end for {wallet}. Wait for that"),
    }
}
