//! Stores what a wallet has at the newest block.

use bursar_chain::Funds;
use bursar_money::Asset;
use bursar_store::{StoreError, Tx};

use super::decisions;
use super::notices::Notices;
use super::wallets::{Balance, Reading, Wallet};
use crate::state::State;

/// `low` is the wallet's token, and the units below which it is low.
pub fn record(
    tx: &mut Tx,
    wallet: i64,
    funds: &Funds,
    has_all_nonces: bool,
    low: Option<&(Asset, u128)>,
    now: u64,
) -> Result<(), StoreError> {
    let mut wallet = Wallet::get(tx, wallet)?;
    // A node that lags, or a slow read, may show a balance from before a top-up or a capture that is already known.
    let newest_known = wallet.balance.and_then(|balance| balance.block.max(wallet.cursor.map(|cursor| cursor.number)));
    if newest_known.is_some_and(|number| number > funds.block.number) {
        return Ok(());
    }
    let mut tokens = Reading { units: funds.balance_units, spent_units: 0 };
    let mut allowance = Reading { units: funds.allowance_units, spent_units: 0 };
    // A hold may have been captured since its nonce was read.
    for hold in decisions::find(tx, "nonce", funds.spent.clone())?.iter().filter(|it| it.state == State::Held) {
        let payment = &hold.action.payment;
        tokens.spent_units = tokens.spent_units.saturating_add(payment.amount);
        if payment.needs_allowance() {
            allowance.spent_units = allowance.spent_units.saturating_add(payment.amount);
        }
    }
    // If there were too many nonces to read, what has left since the books' block is taken to be held payments.
    if let Some(books_units) = wallet.books_units().filter(|_| !has_all_nonces) {
        let fall = u128::try_from(books_units).unwrap_or(0).saturating_sub(tokens.units);
        tokens.spent_units = tokens.spent_units.max(fall.min(wallet.held_units));
    }
    let balance =
        Balance { tokens, allowance: Some(allowance), block: Some(funds.block.number), at: funds.block.timestamp };
    let mut notices = Notices::default();
    notices.watch_balance(&mut wallet, low, balance, now);
    wallet.balance = Some(balance);
    wallet.save(tx)?;
    notices.save(tx)
}
