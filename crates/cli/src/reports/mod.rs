//! The commands that read the books, from the local databases or through an admin listener.

mod books;
pub(crate) mod filters;
pub(crate) mod layout;
pub(crate) mod output;
pub(crate) mod remote;
pub(crate) mod source;
mod statement;
mod wallet;

use std::path::Path;

pub(crate) use books::LocalBooks;
use bursar_admin::Pager;
use layout::Layout;
use output::{Form, Format, Output};
use serde::Serialize;
use serde_json::Value;
use source::{Place, Source};
pub(crate) use wallet::balance;

use crate::controls::{self, Action, AlertAction, ApprovalAction, SaleAction};

#[derive(clap::Subcommand)]
pub(crate) enum Report {
    /// The payer's address, and per network its balance and what is still spendable
    Wallet(Args<filters::Wallet>),
    /// What each budget has settled, holds and has left
    Budgets(Args<filters::Budgets>),
    /// What agents bought, and what they were denied
    Payments(Args<filters::Payments>),
    /// What was spent over time, by agent, vendor or tool. Without --since, in the last 30 days
    Spending(Args<filters::Spending>),
    /// How many purchases were refused, by code and role
    Refusals(Args<filters::Period>),
    /// A month of the wallet, from its opening balance to its closing one
    Statement(Args<filters::Statement>),
    /// Calls that wait for a person; approves or denies one
    Approvals(Actionable<filters::Approvals, ApprovalAction>),
    /// Stops one agent, one vendor or all spending, at once and on every instance
    Freeze(Args<controls::Freezing>),
    /// Lifts a freeze
    Unfreeze(Args<controls::Freezing>),
    /// The freezes in force
    Freezes(Args<filters::Freezes>),
    /// Transfers out of the wallet that have no receipt; explains one
    Alerts(Actionable<filters::Alerts, AlertAction>),
    /// What the paywall sold; marks a sale as refunded
    Sales(Actionable<filters::Sales, SaleAction>),
    /// What the paywall took over time, by tool. Without --since, in the last 30 days
    Revenue(Args<filters::Revenue>),
}

#[derive(clap::Args)]
pub(crate) struct Args<Own: clap::Args> {
    #[command(flatten)]
    own: Own,
    #[command(flatten)]
    form: Form,
    #[command(flatten)]
    place: Place,
}

/// A report whose subcommands act on its rows.
#[derive(clap::Args)]
#[command(disable_help_subcommand = true)]
pub(crate) struct Actionable<Filter: clap::Args, Acts: clap::Subcommand> {
    #[command(flatten)]
    args: Args<Filter>,
    #[command(subcommand)]
    action: Option<Acts>,
}

pub(crate) async fn run(file: &Path, report: Report) -> anyhow::Result<()> {
    match report {
        Report::Wallet(args) => args.print(file, &layout::WALLET).await,
        Report::Budgets(args) => args.print(file, &layout::BUDGETS).await,
        Report::Payments(args) => args.print(file, &layout::PAYMENTS).await,
        Report::Spending(args) => args.print(file, &layout::SPENDING).await,
        Report::Refusals(args) => args.print(file, &layout::REFUSALS).await,
        Report::Statement(args) => args.print(file, &layout::STATEMENT).await,
        Report::Approvals(args) => args.run(file, &layout::APPROVALS).await,
        Report::Freeze(Args { own, form, place }) => own.freeze().take(file, &layout::FREEZES, form, place).await,
        Report::Unfreeze(Args { own, form, place }) => own.unfreeze().take(file, &layout::FREEZES, form, place).await,
        Report::Freezes(args) => args.print(file, &layout::FREEZES).await,
        Report::Alerts(args) => args.run(file, &layout::ALERTS).await,
        Report::Sales(args) => args.run(file, &layout::SALES).await,
        Report::Revenue(args) => args.print(file, &layout::REVENUE).await,
    }
}

/// How many of the newest rows a table of payments, sales, approvals or alerts shows, unless `--limit` is given.
const TABLE_ROWS: usize = 100;

impl<Filter: clap::Args + Serialize> Args<Filter> {
    async fn print(self, file: &Path, layout: &'static Layout) -> anyhow::Result<()> {
        let (source, format) = (Source::for_report(file, self.place, layout.name).await?, self.form.format());
        let filter = serde_json::to_value(self.own)?;
        let is_budgets = layout.name == layout::BUDGETS.name;
        let asked = filter["limit"].as_u64().map(usize::try_from).transpose()?;
        let limit = asked.or((format == Format::Table && !is_budgets).then_some(TABLE_ROWS));
        let given = filter.as_object().into_iter().flatten().filter(|(_, value)| **value != Value::Null);
        let mut pager =
            Pager::new(layout.name, given.map(|(name, value)| (name.clone(), layout::text(value))).collect(), limit);

        let mut output = Output::new(format, layout);
        while let Some(query) = pager.query() {
            output.write(pager.advance(source.report(layout.name, &query).await?));
        }
        output.finish();

        // What was left out goes to standard error, so that JSON and CSV stay well formed.
        match limit.filter(|_| pager.is_cut_short()) {
            Some(limit) if is_budgets => {
                eprintln!("A budget has more keys than the first {limit}; without --limit, all are shown.");
            }
            Some(limit) => eprintln!("These are the newest {limit}, and there are more; a higher --limit shows them."),
            None => {}
        }
        if [layout::SPENDING.name, layout::REVENUE.name].contains(&layout.name) && filter["since"].is_null() {
            eprintln!("This covers 30 days, from midnight UTC; --since sets another start.");
        }
        Ok(())
    }
}

impl<Filter: clap::Args + Serialize, Acts: clap::Subcommand + Into<Action>> Actionable<Filter, Acts> {
    async fn run(self, file: &Path, layout: &'static Layout) -> anyhow::Result<()> {
        match self.action {
            Some(action) => action.into().take(file, layout, self.args.form, self.args.place).await,
            None => self.args.print(file, layout).await,
        }
    }
}
