//! What the ledger holds, as rows for people and programs. Amounts are text, so that no reader rounds them.

mod budgets;
mod payments;
mod wallets;

pub use budgets::{BudgetFilter, BudgetRow, budgets};
use bursar_store::StoreError;
use jiff::Timestamp;
pub use payments::{PaymentFilter, PaymentRow, payments};
pub use wallets::{AlertRow, WalletRow, alerts, wallets};

pub use crate::{
    ledger::{alerts::AlertKind, totals::BudgetKey},
    purchase::State,
};

/// How many rows a filter lets through unless it says otherwise.
pub const DEFAULT_LIMIT: u32 = 100;

fn instant(seconds: u64) -> Result<Timestamp, StoreError> {
    Timestamp::from_second(seconds.try_into().map_err(StoreError::corrupt)?).map_err(StoreError::corrupt)
}
