//! Each report's filters. The same struct is a command's flags and the admin API's query.

use bursar_authority::report::{BudgetFilter, PaymentFilter, State};
use bursar_chain::B256;
use bursar_money::Address;
use bursar_paywall::report as sales;
use bursar_receipt::{Code, ReceiptId};
use jiff::Timestamp;
use serde::de::{DeserializeOwned, IntoDeserializer, value};
use serde::{Deserialize, Serialize};

#[derive(clap::Args, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Budgets {
    /// Only this budget
    #[arg(long, value_name = "NAME")]
    budget: Option<String>,
    /// Only this value of a budget's `per`
    #[arg(long)]
    key: Option<String>,
    /// The most keys to show of each budget [default: 100]
    #[arg(long, value_name = "N")]
    limit: Option<u32>,
}

#[derive(clap::Args, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Payments {
    /// Only in this state: held, settled, released or denied
    #[arg(long, value_parser = named::<State>)]
    state: Option<State>,
    /// Only this agent's, by the subject of its token
    #[arg(long, value_name = "NAME")]
    agent: Option<String>,
    /// Only at this target
    #[arg(long, value_name = "NAME", alias = "vendor")]
    target: Option<String>,
    /// Only for this tool
    #[arg(long, value_name = "NAME")]
    tool: Option<String>,
    /// Only denials with this code
    #[arg(long, value_parser = named::<Code>)]
    code: Option<Code>,
    /// Only with this receipt
    #[arg(long, value_name = "ID", value_parser = named::<ReceiptId>)]
    receipt: Option<ReceiptId>,
    /// Only settled by this transaction
    #[arg(long, value_name = "HASH")]
    transaction: Option<B256>,
    /// Only from this time on: a date in UTC, or RFC 3339
    #[arg(long, value_name = "TIME", value_parser = moment)]
    since: Option<Timestamp>,
    /// Only before this time
    #[arg(long, value_name = "TIME", value_parser = moment)]
    until: Option<Timestamp>,
    /// Only older than this receipt: the last one of the page before
    #[arg(long, value_name = "ID", value_parser = named::<ReceiptId>)]
    before: Option<ReceiptId>,
    /// The most to show [default: 100 in a table, all in JSON or CSV]
    #[arg(long, value_name = "N")]
    limit: Option<u32>,
}

#[derive(clap::Args, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Sales {
    /// Only what may need you: settlements of unknown outcome, and what was paid for and never served
    #[arg(long)]
    #[serde(default)]
    unresolved: bool,
    /// Only in this state, such as settled, unknown, unserved or failed
    #[arg(long, value_parser = named::<sales::State>)]
    state: Option<sales::State>,
    /// Only from this payer
    #[arg(long, value_name = "ADDRESS")]
    payer: Option<Address>,
    /// Only of this tool
    #[arg(long, value_name = "NAME")]
    tool: Option<String>,
    /// Only settled by this transaction
    #[arg(long, value_name = "HASH")]
    transaction: Option<B256>,
    /// Only from this time on: a date in UTC, or RFC 3339
    #[arg(long, value_name = "TIME", value_parser = moment)]
    since: Option<Timestamp>,
    /// Only before this time
    #[arg(long, value_name = "TIME", value_parser = moment)]
    until: Option<Timestamp>,
    /// Only older than this sale: the last one of the page before
    #[arg(long, value_name = "ID")]
    before: Option<i64>,
    /// The most to show [default: 100 in a table, all in JSON or CSV]
    #[arg(long, value_name = "N")]
    limit: Option<u32>,
}

#[derive(clap::Args, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Alerts {
    /// The most to show [default: 100]
    #[arg(long, value_name = "N")]
    pub(super) limit: Option<u32>,
}

#[derive(clap::Args, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Wallet {}

impl From<Budgets> for BudgetFilter {
    fn from(Budgets { budget, key, limit }: Budgets) -> Self {
        Self { budget, key, limit }
    }
}

impl From<Payments> for PaymentFilter {
    fn from(filter: Payments) -> Self {
        let Payments { state, agent, target, tool, code, receipt, transaction, since, until, before, limit } = filter;
        Self { state, agent, target, tool, code, receipt, transaction, since, until, before, limit }
    }
}

impl From<Sales> for sales::Filter {
    fn from(filter: Sales) -> Self {
        let Sales { unresolved, state, payer, tool, transaction, since, until, before, limit } = filter;
        Self { unresolved, state, payer, tool, transaction, since, until, before, limit }
    }
}

/// Serde's message lists the names that would do.
fn named<T: DeserializeOwned>(text: &str) -> Result<T, value::Error> {
    T::deserialize(text.into_deserializer())
}

fn moment(text: &str) -> Result<Timestamp, &'static str> {
    text.parse()
        .or_else(|_| format!("{text}T00:00:00Z").parse())
        .ok()
        .ok_or("write a date such as 2026-03-01, or a time such as 2026-03-01T09:00:00Z")
}
