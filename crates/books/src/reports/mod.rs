//! The reports: for each, its filter and the type of its rows.

pub(crate) mod alerts;
mod approvals;
mod blocks;
mod budget_users;
mod budgets;
mod cards;
mod compare;
mod customers;
mod deposits;
mod freezes;
mod journal;
mod key_changes;
mod payments;
mod refusals;
mod revenue;
mod sales;
mod search;
mod settlements;
mod spending;
mod statement;
mod story;
mod troubles;
mod undelivered;
mod vendors;
mod wallet;

pub use alerts::Alerts;
pub use approvals::Approvals;
pub use blocks::Blocks;
pub use budget_users::{BudgetUser, BudgetUsers};
pub use budgets::{Budgets, Raises};
pub use bursar_authority::pause_control::PauseRow;
pub use bursar_authority::report::{
    AlertRow, ApprovalRow, ApprovalState, BudgetRow, PaymentRow, RaiseRow, RefusalRow, RevocationRow, SpendingRow,
    Statement, StatementLine, TransferRow,
};
pub use bursar_authority::report::{BudgetUse, Share};
pub use bursar_authority::report::{DepositKind, DepositRow, ReclassificationRow, Recourse, UndeliveredRow};
pub use bursar_paywall::report::{Block as BlockRow, Payee, RefundMethod, RefundState, Sale};
pub use bursar_receipt::{CardId, CardRow, CardState};
pub use cards::{Cards, Revocations};
pub use compare::{Compare, Comparison};
pub use customers::{Customer, Customers};
pub use deposits::Deposits;
pub use freezes::{ActiveFreeze, Freezes, Scope};
pub use journal::{Journal, JournalFormat};
pub use key_changes::KeyChanges;
pub use payments::Payments;
pub use refusals::Refusals;
pub use revenue::{Revenue, RevenueKey, RevenueRow};
pub use sales::Sales;
pub use search::{Found, FoundKind, Search};
pub use settlements::Settlements;
pub use spending::Spending;
pub use statement::{Side, StatementRow, Statements};
pub use story::{Story, StoryRow};
pub use troubles::{TroubleRow, Troubles};
pub use undelivered::{Disputes, Undelivered, UndeliveredTotals};
pub use vendors::{Pauses, VendorNotices};
pub use wallet::{Holding, Wallets};

pub use crate::buyer::entries::JournalLine;
pub use crate::seller::{Entry, Item, Line, Section, SellerStatement};
pub use bursar_authority::report::Grouping as GroupBy;
