//! What the ledger holds, as rows for people and programs. Amounts are text, so that no reader rounds them.

mod bought;
mod budget_users;
mod budgets;
pub(crate) mod cards;
pub(crate) mod controls;
pub(crate) mod deposits;
mod grouping;
mod horizon;
mod movements;
mod names;
pub(crate) mod outlook;
mod payments;
mod period;
mod raises;
mod refusals;
mod search;
mod spending;
mod statement;
mod statement_flows;
mod statement_lines;
mod statement_refunds;
mod story;
mod tallies;
pub(crate) mod undelivered;
mod vendor_notices;
pub(crate) mod wallets;

pub use crate::claim::{Claim, NotAClaim};
pub use crate::ledger::approvals::ApprovalState;
pub use crate::ledger::deposits::DepositKind;
pub use crate::ledger::disputes::DisputeState;
pub use crate::month::{Month, NotAMonth};
pub use crate::state::State;
pub use bought::{Bought, BoughtFilter, BoughtLines, bought};
pub use budget_users::{BudgetUse, Share, budget_users};
pub use budgets::{BudgetFilter, budgets, budgets_at, window_start};
pub use bursar_audit::{AlertKind, BudgetKey, Event, MatchMethod, Record};
pub use bursar_receipt::BudgetLeft as BudgetRow;
pub use cards::{CardFilter, RevocationRow, cards, revocations};
pub use controls::{ApprovalFilter, ApprovalRow, FreezeRow, approvals, freezes};
pub use deposits::{DepositFilter, DepositPlace, DepositRow, MatchRow, deposits};
pub use grouping::{Grouping, SumsError};
pub use horizon::horizon;
pub use movements::{Movement, movements};
pub use names::{Names, names};
pub use outlook::{Outlook, Prospect, outlook};
pub use payments::{PaymentRow, payments};
pub use raises::{RaiseFilter, RaiseRow, raises};
pub(crate) use refusals::refusing_role;
pub use refusals::{RefusalRow, refusals};
pub use search::PaymentFilter;
pub use spending::{SpendingFilter, SpendingRow, Step, spending};
pub use statement::{BalanceAt, Bridge, OnChain, Scope, Statement, StatementLine, statement};
pub use statement_flows::{Direction, ReclassificationRow, RefundPart, TransferKind, TransferRow};
pub use story::{stories, story};
pub use undelivered::{
    Recourse, UndeliveredFilter, UndeliveredRow, UndeliveredTotal, disputes, undelivered, undelivered_totals,
};
pub use vendor_notices::{VendorNoticeRow, vendor_notices};
pub use wallets::{AlertFilter, AlertRow, WalletRow, alerts, wallets};

/// How many rows a filter lets through unless it says otherwise.
pub const DEFAULT_LIMIT: u32 = 100;
