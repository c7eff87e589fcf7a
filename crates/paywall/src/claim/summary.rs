//! Any number of sales as one message for operators: all of them counted and summed, and the first few named.

use std::collections::BTreeMap;

use bursar_chain::B256;
use bursar_money::{Address, Currency, Network, Value};
use bursar_notify::{Notice, NoticeKind};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::Order;

/// How many sales a message's data names, and how many of them its sentence does.
const NAMED_IN_DATA: usize = 50;
const NAMED_IN_SENTENCE: usize = 10;

/// Why operators are told of a sale.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Cause {
    Unserved,
    Overcharged,
    Untraced,
    Unpaid,
    Overdue,
}

/// The sales of one kind of notice that have not been announced yet. It is stored as JSON, and its size is bounded.
#[derive(Default, Serialize, Deserialize)]
pub struct Summary {
    counts: BTreeMap<Cause, u64>,
    total_micros: BTreeMap<Currency, u64>,
    sales: Vec<NamedSale>,
}

#[derive(Serialize, Deserialize)]
struct NamedSale {
    id: i64,
    cause: Cause,
    payer: Address,
    tool: String,
    network: Network,
    asset: Address,
    /// What is owed or missing, in the token's units.
    units: String,
    /// The same as a decimal in `currency`.
    amount: String,
    currency: Currency,
    transaction: Option<B256>,
}

impl Cause {
    pub fn kind(self) -> NoticeKind {
        match self {
            Self::Unserved | Self::Overcharged | Self::Untraced => NoticeKind::RefundOwed,
            Self::Unpaid | Self::Overdue => NoticeKind::SaleUnconfirmed,
        }
    }

    /// It follows a number of sales.
    fn label(self) -> &'static str {
        match self {
            Self::Unserved => "paid for and not served in time",
            Self::Overcharged => "where more was taken than charged",
            Self::Untraced => "whose payment cannot be traced",
            Self::Unpaid => "whose transfer never arrived",
            Self::Overdue => "that the chain is long overdue in deciding",
        }
    }
}

impl Summary {
    pub fn add(&mut self, cause: Cause, id: i64, order: &Order, units: u128, transaction: Option<B256>) {
        let (value, obligation) = (order.value_of(units), &order.obligation);
        *self.counts.entry(cause).or_default() += 1;
        let total = self.total_micros.entry(value.currency).or_default();
        *total = total.saturating_add(value.micros);
        if self.sales.len() < NAMED_IN_DATA {
            self.sales.push(NamedSale {
                id,
                cause,
                payer: obligation.payer,
                tool: order.tool.clone(),
                network: obligation.network,
                asset: obligation.asset,
                units: units.to_string(),
                amount: value.decimal(),
                currency: value.currency,
                transaction,
            });
        }
    }

    /// `None` if no sale was added.
    pub fn notice(&self, now_ms: i64) -> Option<Notice> {
        let (first, count) = (self.sales.first()?, self.counts.values().sum::<u64>());
        let totals: Vec<_> = self.total_micros.iter().map(|(&currency, &micros)| Value { currency, micros }).collect();
        let sum = totals.iter().map(Value::to_string).collect::<Vec<_>>().join(" and ");
        let sentence = if count == 1 { first.sentence(&sum) } else { self.sentence(first.cause.kind(), count, &sum) };
        let totals: Vec<_> =
            totals.iter().map(|it| json!({ "currency": it.currency, "amount": it.decimal() })).collect();
        let details = json!({ "count": count, "causes": self.counts, "totals": totals, "sales": self.sales });
        let occasion = (first.id, first.cause, now_ms);
        Some(Notice::new(first.cause.kind(), occasion, now_ms.unsigned_abs() / 1000, sentence, details))
    }

    /// By the time it is read, any of the sales may have been refunded or served late.
    fn sentence(&self, kind: NoticeKind, count: u64, sum: &str) -> String {
        let opening = match kind {
            NoticeKind::RefundOwed => format!("Refunds of up to {sum} in all may be owed for {count} sales"),
            _ => format!("{count} sales of {sum} in all are not confirmed"),
        };
        let causes: Vec<_> = self.counts.iter().map(|(cause, count)| format!("{count} {}", cause.label())).collect();
        let ids: Vec<_> = self.sales.iter().take(NAMED_IN_SENTENCE).map(|sale| sale.id.to_string()).collect();
        let others = count - ids.len() as u64;
        let others = if others == 0 { String::new() } else { format!(" and {others} more") };
        format!("{opening}: {}. They are sales {}{others}.", causes.join(", "), ids.join(", "))
    }
}

impl NamedSale {
    /// It leaves out the tool's name, which under a pattern is the buyer's to choose.
    fn sentence(&self, sum: &str) -> String {
        let Self { id, payer, .. } = self;
        match self.cause {
            Cause::Unserved => format!(
                "A refund of {sum} is owed to {payer}, unless it has been made or the result has come since: sale {id} \
                 was paid for and not served in time."
            ),
            Cause::Overcharged => format!(
                "A refund of {sum} is owed to {payer}, unless it has been made since: sale {id} took that much more than \
                 it was charged."
            ),
            Cause::Untraced => format!(
                "A refund of {sum} may be owed to {payer}: the nonce of sale {id} was spent, and no transfer can be \
                 tied to it. Check whether the money arrived."
            ),
            Cause::Unpaid => {
                format!("The {sum} of sale {id}, from {payer}, never arrived. The sale is taken out of revenue.")
            }
            Cause::Overdue => format!(
                "The chain should long since have shown whether {payer} paid the {sum} of sale {id}. Check the \
                 network's RPC provider."
            ),
        }
    }
}
