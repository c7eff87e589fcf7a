//! A seller's statement, as reports give it.

use bursar_chain::B256;
use bursar_config::Zone;
use bursar_money::{Address, Network};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::item::{Item, Section};
use crate::Sheet;

/// One token at one payee for one period. Amounts are exact decimals in the token, and gas in the network's coin.
/// What could not be read is `None`, and never zero.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SellerStatement {
    /// Such as `2026-03`, if the period is a calendar month.
    pub month: Option<String>,
    /// The zone of that month.
    pub timezone: Zone,
    /// When the period begins.
    pub since: Timestamp,
    /// When the next begins.
    pub until: Timestamp,
    /// The chain.
    pub network: Network,
    /// The token's contract.
    pub asset: Address,
    /// The payee.
    pub pay_to: Address,
    /// The token's symbol, or `units` for one that is no longer declared.
    pub symbol: String,
    /// How many sales were paid for.
    pub count: u64,
    /// What they came to.
    pub sales: String,
    /// The refunds that were made in the period, less earlier ones that were withdrawn in it.
    pub refunds: String,
    /// The difference.
    pub net: String,
    /// What the chain shows as transferred to the payee.
    pub received: Option<String>,
    /// What the seller paid for gas.
    pub gas: Option<String>,
    /// The network's coin.
    pub coin: String,
    /// Whether the chain shows every confirmed sale, and its transfers lead from one balance to the other.
    pub adds_up: Option<bool>,
    /// Whether the figures are final. They are when nothing is `open`.
    pub is_closed: bool,
    /// What keeps the period from being closed, in sentences.
    pub open: Vec<String>,
    /// What else a reader should know, in sentences.
    pub notes: Vec<String>,
    /// The time of the last block that was read.
    pub read_through: Option<Timestamp>,
    /// Set while the chain is being read: how many hundredths of that are done. Ask again.
    pub read_percent: Option<u8>,
    /// The sums, section by section.
    pub lines: Vec<Line>,
    /// What is in each line, other than the sales whose transfers landed in the period.
    pub entries: Vec<Entry>,
}

/// One sum.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Line {
    /// Where it belongs.
    pub section: Section,
    /// What it counts.
    pub item: Item,
    /// The same for people.
    pub label: String,
    /// How many sales, refunds or transfers are in it, if it is made of such.
    pub count: Option<u64>,
    /// Negative if it is taken away.
    pub amount: String,
    /// The token's symbol, or the coin's.
    pub unit: String,
    /// Whether it is the sum of its section's other lines.
    pub is_total: bool,
}

/// One sale, refund or transfer.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Entry {
    /// The line that it is in.
    pub item: Item,
    /// A transfer's block's time, or when a sale or a refund was made.
    pub time: Timestamp,
    /// With the sign that it has in that line.
    pub amount: String,
    /// The sale's id.
    pub sale: Option<i64>,
    /// The payer, the sender or the receiver.
    pub counterparty: Address,
    /// The transaction.
    pub transaction: Option<B256>,
}

impl SellerStatement {
    /// The lines of a section that people should see. A section in which nothing happened has none.
    pub fn shown_lines(&self, section: Section) -> Vec<&Line> {
        let is_shown = |line: &&Line| {
            let is_zero = line.count.unwrap_or(0) == 0 && !line.amount.contains(|digit| matches!(digit, '1'..='9'));
            line.section == section && (line.item.is_always_shown() || !is_zero)
        };
        self.lines.iter().filter(is_shown).collect()
    }

    /// Its status, then its lines, then its entries. The column `kind` tells them apart.
    pub(crate) fn write_csv(&self, sheet: &mut Sheet) {
        let blank = |kind| CsvRecord {
            month: self.month.as_deref(),
            timezone: &self.timezone,
            since: self.since,
            until: self.until,
            network: self.network,
            asset: self.asset,
            pay_to: self.pay_to,
            is_closed: self.is_closed,
            kind,
            section: None,
            item: None,
            count: None,
            amount: None,
            unit: None,
            time: None,
            sale: None,
            counterparty: None,
            transaction: None,
            description: "",
        };
        for (kind, sentences) in [("open", &self.open), ("note", &self.notes)] {
            sentences.iter().for_each(|description| sheet.push(HEADINGS, &CsvRecord { description, ..blank(kind) }));
        }
        for Line { section, item, label, count, amount, unit, is_total } in &self.lines {
            sheet.push(
                HEADINGS,
                &CsvRecord {
                    section: Some(*section),
                    item: Some(*item),
                    count: *count,
                    amount: Some(amount),
                    unit: Some(unit),
                    description: label,
                    ..blank(if *is_total { "total" } else { "line" })
                },
            );
        }
        for Entry { item, time, amount, sale, counterparty, transaction } in &self.entries {
            sheet.push(
                HEADINGS,
                &CsvRecord {
                    item: Some(*item),
                    amount: Some(amount),
                    unit: Some(&self.symbol),
                    time: Some(*time),
                    sale: *sale,
                    counterparty: Some(*counterparty),
                    transaction: *transaction,
                    description: item.label(),
                    ..blank("entry")
                },
            );
        }
    }
}

const HEADINGS: &str = "month,timezone,since,until,network,asset,payTo,isClosed,kind,section,item,count,amount,\
    unit,time,sale,counterparty,transaction,description";

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct CsvRecord<'a> {
    month: Option<&'a str>,
    timezone: &'a Zone,
    since: Timestamp,
    until: Timestamp,
    network: Network,
    asset: Address,
    pay_to: Address,
    is_closed: bool,
    kind: &'static str,
    section: Option<Section>,
    item: Option<Item>,
    count: Option<u64>,
    amount: Option<&'a str>,
    unit: Option<&'a str>,
    time: Option<Timestamp>,
    sale: Option<i64>,
    counterparty: Option<Address>,
    transaction: Option<B256>,
    description: &'a str,
}
