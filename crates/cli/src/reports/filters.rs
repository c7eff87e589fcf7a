//! Each report's filters. The same struct is a command's flags and the admin API's query.

use std::str::FromStr;

use bursar_authority::report::{
    self as ledger, AlertFilter, ApprovalFilter, ApprovalState, BudgetFilter, Dimension, PaymentFilter, SpendingFilter,
    State,
};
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
    /// The most keys to show of each budget [default: all]
    #[arg(long, value_name = "N")]
    limit: Option<u32>,
}

#[derive(clap::Args, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Payments {
    /// Whatever this leads to: a receipt, approval, transaction, nonce or trace id, or an agent, target, tool or task
    #[arg(long, value_name = "TEXT")]
    search: Option<String>,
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
    /// Only for this `Bursar-Task`
    #[arg(long, value_name = "NAME")]
    task: Option<String>,
    /// Only in this trace
    #[arg(long, value_name = "ID")]
    trace: Option<String>,
    /// Only with this nonce
    #[arg(long, value_name = "HASH")]
    nonce: Option<B256>,
    /// Only denials with this code
    #[arg(long, value_parser = named::<Code>)]
    code: Option<Code>,
    /// Only with this receipt
    #[arg(long, value_name = "ID", value_parser = named::<ReceiptId>)]
    receipt: Option<ReceiptId>,
    /// Only settled by this transaction
    #[arg(long, value_name = "HASH")]
    transaction: Option<B256>,
    #[command(flatten)]
    #[serde(flatten)]
    period: Period,
    /// Only older than this receipt: the last one of the page before
    #[arg(long, value_name = "ID", value_parser = named::<ReceiptId>)]
    before: Option<ReceiptId>,
    /// The most to show [default: 100 in a table, all in JSON or CSV]
    #[arg(long, value_name = "N")]
    pub(super) limit: Option<u32>,
}

#[derive(clap::Args, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Sales {
    /// Only this sale, whatever the other filters say
    #[arg(long)]
    pub(super) id: Option<i64>,
    /// Only what may need you: unknown settlements, transfers that never arrived, and what was paid for and not served
    #[arg(long)]
    #[serde(default)]
    unresolved: bool,
    /// Only in this state, such as settled, unknown, unserved, unpaid or failed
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
    #[command(flatten)]
    #[serde(flatten)]
    period: Period,
    /// Only older than this sale: the last one of the page before
    #[arg(long, value_name = "ID")]
    before: Option<i64>,
    /// The most to show [default: 100 in a table, all in JSON or CSV]
    #[arg(long, value_name = "N")]
    pub(super) limit: Option<u32>,
}

#[derive(clap::Args, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Alerts {
    /// Only those that nobody has explained
    #[arg(long)]
    #[serde(default)]
    unexplained: bool,
    /// Only those that someone has explained
    #[arg(long, conflicts_with = "unexplained")]
    #[serde(default)]
    explained: bool,
    /// Only older than this alert: the last one of the page before
    #[arg(long, value_name = "ID")]
    before: Option<i64>,
    /// The most to show [default: 100 in a table, all in JSON or CSV]
    #[arg(long, value_name = "N")]
    limit: Option<u32>,
}

#[derive(clap::Args, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Wallet {
    /// Give the balance that the ledger last read, and do not ask the chain
    #[arg(long)]
    #[serde(default)]
    pub(super) offline: bool,
}

#[derive(clap::Args, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Approvals {
    /// Also those that no longer wait
    #[arg(long)]
    #[serde(default)]
    all: bool,
    /// Only in this state: pending, approved, denied, used or expired [default: pending]
    #[arg(long, value_parser = named::<ApprovalState>)]
    state: Option<ApprovalState>,
    /// Only this request
    #[arg(long)]
    id: Option<String>,
    /// Only older than this request: the last one of the page before
    #[arg(long, value_name = "ID")]
    before: Option<String>,
    /// The most to show [default: 100 in a table, all in JSON or CSV]
    #[arg(long, value_name = "N")]
    pub(super) limit: Option<u32>,
}

#[derive(clap::Args, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Freezes {}

#[derive(clap::Args, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Spending {
    /// What to sum by [default: agent]
    #[arg(long, value_enum)]
    by: Option<By>,
    /// The length of each row's period, in UTC [default: day]
    #[arg(long, value_enum)]
    step: Option<Step>,
    #[command(flatten)]
    #[serde(flatten)]
    period: Period,
    /// Only this agent's, by the subject of its token
    #[arg(long, value_name = "NAME")]
    agent: Option<String>,
    /// Only at this target
    #[arg(long, value_name = "NAME", alias = "vendor")]
    target: Option<String>,
    /// Only for this tool
    #[arg(long, value_name = "NAME")]
    tool: Option<String>,
}

#[derive(clap::Args, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Revenue {
    /// The length of each row's period, in UTC [default: day]
    #[arg(long, value_enum)]
    step: Option<Step>,
    #[command(flatten)]
    #[serde(flatten)]
    period: Period,
}

#[derive(clap::Args, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Period {
    /// Only from this time on: a date in UTC, or RFC 3339
    #[arg(long, value_name = "TIME")]
    since: Option<Moment>,
    /// Only before this time
    #[arg(long, value_name = "TIME")]
    until: Option<Moment>,
}

#[derive(clap::Args, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Statement {
    /// The month, in UTC [default: this one]
    #[arg(long, value_name = "YYYY-MM", num_args = 0..=1)]
    pub(super) month: Option<String>,
    /// What to sum the payments by: agent, vendor or a budget's name [default: agent]
    #[arg(long, value_name = "WHAT")]
    pub(super) by: Option<String>,
}

/// A receipt's or an approval's id, a transaction, a nonce or a trace id.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Story {
    pub(super) id: String,
}

#[derive(Clone, Copy, clap::ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum By {
    Agent,
    Vendor,
    Tool,
}

#[derive(Clone, Copy, clap::ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Step {
    Hour,
    Day,
}

/// A time, or a date for its first moment in UTC.
#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub(crate) struct Moment(pub(crate) Timestamp);

impl From<Budgets> for BudgetFilter {
    fn from(Budgets { budget, key, limit }: Budgets) -> Self {
        Self { budget, key, limit }
    }
}

impl From<Payments> for PaymentFilter {
    fn from(filter: Payments) -> Self {
        let (since, until) = filter.period.bounds();
        let Payments { search, state, agent, target, tool, task, code, receipt, transaction, before, limit, .. } =
            filter;
        let (trace, nonce) = (filter.trace, filter.nonce);
        Self {
            search,
            state,
            agent,
            target,
            tool,
            task,
            code,
            receipt,
            transaction,
            trace,
            nonce,
            since,
            until,
            before,
            limit,
        }
    }
}

impl From<Sales> for sales::Filter {
    fn from(Sales { id: _, unresolved, state, payer, tool, transaction, period, before, limit }: Sales) -> Self {
        let (since, until) = period.bounds();
        Self { unresolved, state, payer, tool, transaction, since, until, before, limit }
    }
}

impl From<Approvals> for ApprovalFilter {
    fn from(Approvals { all, state, id, before, limit }: Approvals) -> Self {
        let state = state.or((!all && id.is_none()).then_some(ApprovalState::Pending));
        Self { id, state, before, limit }
    }
}

impl From<Alerts> for AlertFilter {
    fn from(Alerts { unexplained, explained, before, limit }: Alerts) -> Self {
        Self { is_explained: (explained != unexplained).then_some(explained), before, limit }
    }
}

impl Spending {
    pub(super) fn at(self, now: Timestamp) -> SpendingFilter {
        let Self { by, step, period, agent, target, tool } = self;
        let (since, until) = period.or_thirty_days(now);
        let step = if let Some(Step::Hour) = step { ledger::Step::Hour } else { ledger::Step::Day };
        let by = match by.unwrap_or(By::Agent) {
            By::Agent => Dimension::Agent,
            By::Vendor => Dimension::Vendor,
            By::Tool => Dimension::Tool,
        };
        SpendingFilter { since: Some(since), until, step, by, agent, target, tool }
    }
}

impl Revenue {
    pub(super) fn at(self, now: Timestamp) -> (Timestamp, Timestamp, sales::Step) {
        let (since, until) = self.period.or_thirty_days(now);
        let step = if let Some(Step::Hour) = self.step { sales::Step::Hour } else { sales::Step::Day };
        (since, until.unwrap_or(Timestamp::MAX), step)
    }
}

impl Period {
    pub(super) fn bounds(self) -> (Option<Timestamp>, Option<Timestamp>) {
        (self.since.map(|moment| moment.0), self.until.map(|moment| moment.0))
    }

    /// With no start, it starts at midnight, so that its first day is whole.
    fn or_thirty_days(self, now: Timestamp) -> (Timestamp, Option<Timestamp>) {
        let (since, until) = self.bounds();
        let first_day = (until.map_or(now.as_second(), |until| until.as_second() - 1)).div_euclid(86_400) - 29;
        (since.unwrap_or(Timestamp::from_second(first_day * 86_400).unwrap_or(Timestamp::MIN)), until)
    }
}

impl FromStr for Moment {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let time = text.parse().or_else(|_| format!("{text}T00:00:00Z").parse());
        time.map(Self).map_err(|_| "write a date such as 2026-03-01, or a time such as 2026-03-01T09:00:00Z")
    }
}

impl TryFrom<String> for Moment {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}

/// Serde's message lists the names that would do.
fn named<T: DeserializeOwned>(text: &str) -> Result<T, value::Error> {
    T::deserialize(text.into_deserializer())
}
