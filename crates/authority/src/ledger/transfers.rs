//! Deposits and withdrawals that are not payments, and the check of the books against the chain's balance.

use alloy_primitives::{Address, B256};
use bursar_chain::{Block, Inflow, Movement, Outflow};
use bursar_store::{StoreError, Tx, params};

use super::{
    signed,
    wallets::{Balance, Wallet},
};

pub fn book_in(tx: &mut Tx, wallet: &mut Wallet, inflow: &Inflow) -> Result<(), StoreError> {
    let Inflow { transaction, block, log_index, from, value } = *inflow;
    Transfer { is_in: true, transaction, block, log_index, counterparty: from, units: value }.book(tx, wallet)
}

pub fn book_out(tx: &mut Tx, wallet: &mut Wallet, log: &Outflow, to: Address, units: u128) -> Result<(), StoreError> {
    let Outflow { transaction, block, log_index, .. } = *log;
    Transfer { is_in: false, transaction, block, log_index, counterparty: to, units }.book(tx, wallet)
}

/// Forgets the transfers of blocks that are about to be read again.
pub fn undo_after(tx: &mut Tx, wallet: &mut Wallet, block_number: u64) -> Result<(), StoreError> {
    let sql = "DELETE FROM authority_transfers WHERE wallet = $1 AND block_number > $2 RETURNING is_in, amount_units";
    for row in tx.query(sql, params![wallet.id, block_number])? {
        wallet.net_units = wallet.net_units.saturating_sub(change(row.get(0)?, row.get(1)?));
    }
    Ok(())
}

/// Forgets a transfer out that has turned out to be a payment. Says whether it had been booked.
pub fn undo_out(tx: &mut Tx, wallet: &mut Wallet, block_number: u64, log_index: u64) -> Result<bool, StoreError> {
    let sql = "DELETE FROM authority_transfers
               WHERE wallet = $1 AND block_number = $2 AND log_index = $3 AND is_in = 0 RETURNING amount_units";
    let Some(row) = tx.query_opt(sql, params![wallet.id, block_number, log_index])? else { return Ok(false) };
    wallet.net_units = wallet.net_units.saturating_add(signed(row.get(0)?));
    Ok(true)
}

/// Whether these outflows alone lead from the wallet's books to `balance`, so that nothing can have come in.
pub fn account_for_balance(wallet: &Wallet, outflows: &[Outflow], balance: Balance) -> bool {
    let net = outflows.iter().fold(wallet.net_units, |net, outflow| match outflow.movement {
        Movement::Transfer { value, .. } => net.saturating_sub(signed(value)),
        Movement::Cancellation { .. } => net,
    });
    wallet.gap_units == Some(signed(balance.tokens.final_units).saturating_sub(net))
}

/// Records the balance at a block of this time. Every transfer up to that block must have been booked.
pub fn take_balance(tx: &mut Tx, wallet: &mut Wallet, time: u64, balance: Balance) -> Result<(), StoreError> {
    let gap = signed(balance.tokens.final_units).saturating_sub(wallet.net_units);
    if wallet.gap_units != Some(gap) {
        let sql = "INSERT INTO authority_gaps (wallet, read_at, gap_units) VALUES ($1, $2, $3)";
        tx.execute(sql, params![wallet.id, time, gap.to_string()])?;
    }
    (wallet.balance, wallet.read_at, wallet.gap_units) = (Some(balance), Some(time), Some(gap));
    Ok(())
}

struct Transfer {
    is_in: bool,
    transaction: B256,
    block: Block,
    log_index: u64,
    counterparty: Address,
    units: u128,
}

impl Transfer {
    fn book(self, tx: &mut Tx, wallet: &mut Wallet) -> Result<(), StoreError> {
        let Self { is_in, transaction, block, log_index, counterparty, units } = self;
        // Stepping back after a reorganisation can reach blocks that the opening balance already includes.
        if Some(block.number) <= wallet.first_block {
            return Ok(());
        }
        let inserted = tx.execute(
            "INSERT INTO authority_transfers
                 (wallet, block_number, log_index, is_in, happened_at, transaction_hash, counterparty, amount_units)
             VALUES ($1, $2, $3, $4, $5, $6, $7, $8) ON CONFLICT DO NOTHING",
            params![wallet.id, block.number, log_index, is_in, block.timestamp, transaction, counterparty, units],
        )?;
        if inserted > 0 {
            wallet.net_units = wallet.net_units.saturating_add(change(is_in, units));
        }
        Ok(())
    }
}

fn change(is_in: bool, units: u128) -> i128 {
    if is_in { signed(units) } else { -signed(units) }
}
