//! The reports: for each, its filter and the type of its rows.

mod alerts;
mod approvals;
mod budgets;
mod freezes;
mod payments;
mod refusals;
mod revenue;
mod sales;
mod settlements;
mod spending;
mod statement;
mod story;
mod troubles;
mod wallet;

pub use alerts::Alerts;
pub use approvals::Approvals;
pub use budgets::Budgets;
pub use bursar_authority::report::{
    AlertRow, ApprovalRow, BudgetRow, PaymentRow, RefusalRow, SpendingRow, Statement, StatementLine, TransferRow,
};
pub use bursar_paywall::report::Sale;
pub use freezes::{ActiveFreeze, Freezes, Scope};
pub use payments::Payments;
pub use refusals::Refusals;
pub use revenue::{Revenue, RevenueRow};
pub use sales::Sales;
pub use settlements::Settlements;
pub use spending::{GroupBy, Spending};
pub use statement::Statements;
pub use story::{Story, StoryRow};
pub use troubles::{TroubleRow, Troubles};
pub use wallet::{Holding, Wallets};
