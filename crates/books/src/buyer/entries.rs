//! Turns a statement into balanced journal entries: one for each transfer, one for each change to an earlier period's
//! transfer, and one for all the payments.
//!
//! In cents, the wallet's account moves from the rounded opening balance to the rounded closing one. Both are the chain's,
//! so no error builds up over the months. What rounding leaves goes to an account of its own.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use bursar_authority::JournalConfig;
use bursar_authority::report::{Direction, ReclassificationRow, RefundPart, Statement, TransferKind, TransferRow};
use bursar_chain::B256;
use bursar_money::{Address, Asset, Currency, Network};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::json;
use sha2::{Digest, Sha256};

use super::accounts::Accounts;
use super::show_key;
use crate::decimal;
use crate::period::just_before;

/// One debit or credit. The lines of an entry are adjacent, and balance.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct JournalLine {
    /// The entry's number. It is the same in every export.
    pub entry: String,
    /// The entry's day, in the period's zone.
    pub date: String,
    /// What the entry is of, such as `payments` or `deposit`.
    pub kind: String,
    /// The entry's description.
    pub memo: String,
    /// The account's name or code.
    pub account: String,
    /// A decimal in `currency`.
    pub debit: Option<String>,
    /// The same.
    pub credit: Option<String>,
    /// The currency that the token is pegged to.
    pub currency: Currency,
    /// On an expense line, the value that chose its account.
    pub key: Option<String>,
    /// The line's description.
    pub description: String,
    /// The chain.
    pub network: Network,
    /// The paying account.
    pub wallet: Address,
    /// The transfer's transaction.
    pub transaction: Option<B256>,
    /// For Xero only.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tax_rate: Option<String>,
}

/// How entries are written.
pub(crate) struct Style<'a> {
    pub config: &'a JournalConfig,
    pub is_exact: bool,
    /// For `strftime`.
    pub date_format: &'static str,
    pub now: Timestamp,
}

struct Entry {
    number: String,
    time: Timestamp,
    kind: &'static str,
    memo: String,
    transaction: Option<B256>,
    postings: Vec<Posting>,
}

/// A debit, or a credit if it is negative.
struct Posting {
    account: String,
    units: i128,
    key: Option<String>,
    description: Option<String>,
}

struct Writer<'a> {
    statement: &'a Statement,
    asset: &'a Asset,
    accounts: Accounts<'a>,
    /// The units that amounts are rounded to.
    quantum: i128,
}

/// The statement's entries, oldest first.
pub(crate) fn lines(statement: &Statement, asset: &Asset, style: &Style) -> Vec<JournalLine> {
    let places = if style.is_exact { 0 } else { asset.decimals.saturating_sub(2) };
    let accounts = Accounts { config: style.config, by: &statement.by };
    let writer = Writer { statement, asset, accounts, quantum: 10_i128.saturating_pow(places.into()) };

    let mut entries = Vec::from_iter((statement.watched_since >= statement.since).then(|| writer.opening()));
    entries.extend(statement.transfers.iter().rev().map(|transfer| writer.transfer(transfer)));
    entries.extend(statement.reclassifications.iter().rev().map(|change| writer.reclassification(change)));
    entries.sort_by_key(|entry| entry.time);
    entries.push(writer.payments(just_before(statement.until).min(style.now)));

    let mut lines = Vec::new();
    for Entry { number, time, kind, memo, transaction, postings } in entries {
        for Posting { account, units, key, description } in postings.into_iter().filter(|it| it.units != 0) {
            let amount = Some(decimal::show(units.abs(), asset.decimals));
            let (debit, credit) = if units > 0 { (amount, None) } else { (None, amount) };
            lines.push(JournalLine {
                entry: number.clone(),
                date: statement.timezone.local(time).strftime(style.date_format).to_string(),
                kind: kind.into(),
                memo: memo.clone(),
                account,
                debit,
                credit,
                currency: asset.currency,
                key,
                description: description.unwrap_or_else(|| memo.clone()),
                network: statement.network,
                wallet: statement.payer,
                transaction,
                tax_rate: None,
            });
        }
    }
    lines
}

impl Writer<'_> {
    fn opening(&self) -> Entry {
        let Statement { watched_since, opening, .. } = self.statement;
        let units = self.rounded(opening);
        Entry {
            number: self.number("BO-", &()),
            time: self.statement.transfers.last().map_or(*watched_since, |first| first.time.min(*watched_since)),
            kind: "opening",
            memo: format!("Opening balance of {}", self.wallet_name()),
            transaction: None,
            postings: vec![self.wallet(units), posting(self.accounts.opening(), -units)],
        }
    }

    fn transfer(&self, transfer: &TransferRow) -> Entry {
        let TransferRow { time, direction, kind, transaction, log_index, .. } = transfer;
        let mut postings = vec![self.wallet(self.change(transfer))];
        postings.extend(self.credits(transfer).map(|credit| self.refund(credit)));
        postings.push(posting(self.account(*kind), -postings.iter().map(|it| it.units).sum::<i128>()));
        // Until then it may turn out to be something else, and must not take that entry's number.
        let series = if self.statement.is_complete { "BT-" } else { "DRAFT-" };
        Entry {
            number: self.number(series, &(transaction, log_index, direction)),
            time: *time,
            kind: kind.into(),
            memo: describe(transfer),
            transaction: Some(*transaction),
            postings,
        }
    }

    /// It takes back just what earlier entries posted for the transfer, so that suspense clears in cents too.
    fn reclassification(&self, change: &ReclassificationRow) -> Entry {
        let ReclassificationRow { time, by, step, was, transfer, .. } = change;
        let TransferRow { direction, kind, transaction, log_index, .. } = transfer;
        let ([before, after], [from, to]) = (self.rests(change), [*was, *kind].map(|kind| self.account(kind)));
        let mut postings = if from == to {
            vec![posting(from, before - after)]
        } else {
            vec![posting(from, before), posting(to, -after)]
        };
        postings.extend(self.recredits(change).map(|credit| self.refund(credit)));
        let day = self.statement.timezone.local(transfer.time).date();
        Entry {
            number: self.number("BR-", &(transaction, log_index, direction, step, time)),
            time: *time,
            kind: "reclassification",
            memo: format!("Transfer of {day} reclassified by {by}. {}", describe(transfer)),
            transaction: Some(*transaction),
            postings,
        }
    }

    fn payments(&self, time: Timestamp) -> Entry {
        let Statement { since, until, timezone, lines, opening, closing, unaccounted, transfers, .. } = self.statement;
        // Each refund was rounded alone. This entry makes up for that, so that a line's account gets its rounded net.
        let mut credited = BTreeMap::<_, i128>::new();
        let changes = self.statement.reclassifications.iter().flat_map(|change| self.recredits(change));
        for (part, units) in transfers.iter().flat_map(|transfer| self.credits(transfer)).chain(changes) {
            *credited.entry((&*part.key, part.unallocated)).or_default() += units;
        }
        let nets = Vec::from_iter(lines.iter().map(|line| self.units(&line.net)));
        let mut postings = Vec::new();
        for (line, units) in lines.iter().zip(self.shares(&nets, self.round(nets.iter().sum()))) {
            let (key, plural) = ((&*line.key, line.unallocated), if line.count == 1 { "" } else { "s" });
            let units = units + credited.remove(&key).unwrap_or(0);
            postings.push(self.expense(key, units, &format!("{} payment{plural}", line.count)));
        }
        // A key whose refunds were all undone again has no line.
        postings.extend(credited.into_iter().map(|(key, units)| self.expense(key, units, "0 payments")));
        let description = Some("In the balance on chain, and in no transfer".into());
        postings.push(Posting { description, ..posting(self.accounts.suspense(), -self.rounded(unaccounted)) });
        let transferred: i128 = transfers.iter().map(|transfer| self.change(transfer)).sum();
        postings.push(self.wallet(self.rounded(closing) - self.rounded(opening) - transferred));
        let (left, description) = (postings.iter().map(|it| it.units).sum::<i128>(), Some("Rounding to cents".into()));
        postings.push(Posting { description, ..posting(self.accounts.rounding(), -left) });

        let (first, last) = (timezone.local(*since).date(), timezone.local(just_before(*until)).date());
        // A draft must never pass for the entry that will replace it.
        let series = if self.statement.is_complete { "BP" } else { "DRAFT" };
        Entry {
            number: self.number(&format!("{series}-{}-", last.strftime("%y%m%d")), &(since, until)),
            time,
            kind: "payments",
            memo: format!("Agents' payments from {}, {first} to {last}", self.wallet_name()),
            transaction: None,
            postings,
        }
    }

    /// QuickBooks takes 21 characters. Those after `prefix` are of a hash of the wallet and of `what`.
    fn number(&self, prefix: &str, what: &impl Serialize) -> String {
        let Statement { network, asset, payer, .. } = self.statement;
        let digest = B256::new(Sha256::digest(json!([network, asset, payer, what]).to_string()).into());
        format!("{prefix}{digest:x}")[..21].to_owned()
    }

    fn expense(&self, (key, is_unallocated): (&str, bool), units: i128, what: &str) -> Posting {
        let description = Some(format!("{} {}: {what}", self.statement.by, show_key(key, is_unallocated)));
        let key = (!is_unallocated).then_some(key);
        Posting { account: self.accounts.expense(key), units, key: key.map(Into::into), description }
    }

    fn refund(&self, (RefundPart { receipt_id, key, unallocated, .. }, units): (&RefundPart, i128)) -> Posting {
        let ending = if units < 0 { " undone" } else { "" };
        self.expense((key, *unallocated), -units, &format!("refund of {receipt_id}{ending}"))
    }

    /// The account for what of a transfer refunds no payment.
    fn account(&self, kind: TransferKind) -> String {
        match kind {
            TransferKind::Deposit | TransferKind::Pending | TransferKind::Withdrawal => self.accounts.funding(),
            TransferKind::Unmatched | TransferKind::Unexplained => self.accounts.suspense(),
            TransferKind::Refund => self.accounts.rounding(),
            TransferKind::Move => self.accounts.moves(),
        }
    }

    fn wallet(&self, units: i128) -> Posting {
        posting(self.accounts.wallet(&self.asset.symbol), units)
    }

    fn wallet_name(&self) -> String {
        let Statement { payer, symbol, network, .. } = self.statement;
        format!("wallet {} ({symbol} on {network})", &format!("{payer:#x}")[..10])
    }

    /// What a transfer credits for each payment that it refunds.
    fn credits<'a>(&self, transfer: &'a TransferRow) -> impl Iterator<Item = (&'a RefundPart, i128)> {
        let exact = self.refund_units(transfer);
        transfer.refunds.iter().zip(self.shares(&exact, self.round(exact.iter().sum())))
    }

    /// The same for a later change.
    fn recredits<'a>(&self, change: &'a ReclassificationRow) -> impl Iterator<Item = (&'a RefundPart, i128)> {
        let [before, after] = self.rests(change);
        change.transfer.refunds.iter().zip(self.shares(&self.refund_units(&change.transfer), before - after))
    }

    fn refund_units(&self, transfer: &TransferRow) -> Vec<i128> {
        transfer.refunds.iter().map(|it| self.units(&it.amount)).collect()
    }

    /// What the account of a transfer's kind is credited with for it, before a change and after it.
    fn rests(&self, ReclassificationRow { rest_before, rest, transfer, .. }: &ReclassificationRow) -> [i128; 2] {
        let whole = self.units(&transfer.amount);
        [rest_before, rest].map(|rest| self.change(transfer) - self.round(whole - self.units(rest)))
    }

    /// What a transfer adds to the wallet's account.
    fn change(&self, transfer: &TransferRow) -> i128 {
        self.rounded(&transfer.amount) * if transfer.direction == Direction::In { 1 } else { -1 }
    }

    fn units(&self, amount: &str) -> i128 {
        decimal::units(amount, self.asset.decimals)
    }

    fn rounded(&self, amount: &str) -> i128 {
        self.round(self.units(amount))
    }

    /// Halves go away from zero.
    fn round(&self, units: i128) -> i128 {
        units.abs().saturating_add(self.quantum / 2) / self.quantum * self.quantum * units.signum()
    }

    /// Rounds each amount up or down so that they add up to `total`, which is their sum rounded up or down. The largest
    /// remainders go up.
    fn shares(&self, exact: &[i128], total: i128) -> Vec<i128> {
        let mut shares: Vec<_> = exact.iter().map(|units| units - units.rem_euclid(self.quantum)).collect();
        let missing = (total - shares.iter().sum::<i128>()) / self.quantum;
        let mut order = Vec::from_iter(0..exact.len());
        order.sort_by_key(|index| Reverse(exact[*index].rem_euclid(self.quantum)));
        order.into_iter().zip(0..missing).for_each(|(index, _)| shares[index] += self.quantum);
        shares
    }
}

fn describe(TransferRow { direction, kind, counterparty, explanation, .. }: &TransferRow) -> String {
    let other = format!("{} {counterparty:#x}", if *direction == Direction::In { "from" } else { "to" });
    match kind {
        TransferKind::Deposit | TransferKind::Pending => format!("Top-up {other}"),
        TransferKind::Unmatched => format!("Unmatched deposit {other}"),
        TransferKind::Refund => format!("Refund {other}"),
        TransferKind::Move => format!("Move {other}"),
        TransferKind::Withdrawal => format!("Withdrawal: {}", explanation.as_deref().unwrap_or_default()),
        TransferKind::Unexplained => format!("Unexplained transfer {other}"),
    }
}

fn posting(account: String, units: i128) -> Posting {
    Posting { account, units, key: None, description: None }
}
