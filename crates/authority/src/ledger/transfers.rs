//! Deposits and withdrawals that are not payments, and the check of the books against the chain's balance.

use std::collections::BTreeSet;

use alloy_primitives::{Address, B256};
use bursar_chain::{Block, Inflow, Outflow};
use bursar_store::{StoreError, Tx, params};

use super::deposits::DepositKind;
use super::wallets::Wallet;
use super::{postings, reclassifications, signed};

pub fn book_in(tx: &mut Tx, wallet: &mut Wallet, inflows: &[Inflow]) -> Result<(), StoreError> {
    let transfer = |&Inflow { transaction, block, log_index, from, value }: &Inflow| Transfer {
        is_in: true,
        transaction,
        block,
        log_index,
        counterparty: from,
        units: value,
    };
    book(tx, wallet, inflows.iter().map(transfer).collect())
}

pub fn book_out(tx: &mut Tx, wallet: &mut Wallet, log: &Outflow, to: Address, units: u128) -> Result<(), StoreError> {
    let Outflow { transaction, block, log_index, .. } = *log;
    book(tx, wallet, vec![Transfer { is_in: false, transaction, block, log_index, counterparty: to, units }])
}

/// Forgets the transfers of blocks that are about to be read again.
pub fn undo_after(tx: &mut Tx, wallet: &mut Wallet, block_number: u64) -> Result<(), StoreError> {
    let sql = "DELETE FROM authority_transfers WHERE wallet = $1 AND block_number > $2 RETURNING is_in, amount_units";
    for row in tx.query(sql, params![wallet.id, block_number])? {
        wallet.net_units = wallet.net_units.saturating_sub(change(row.get(0)?, row.get(1)?));
    }
    reclassifications::forget(tx, "wallet = $1 AND block_number > $2", &params![wallet.id, block_number])
}

/// The block and the transaction of the newest transfer after the block `after` and before `before`.
pub fn last(tx: &mut Tx, wallet: i64, after: u64, before: u64) -> Result<Option<(u64, B256)>, StoreError> {
    let sql = "SELECT block_number, transaction_hash FROM authority_transfers
               WHERE wallet = $1 AND block_number > $2 AND block_number < $3 ORDER BY block_number DESC LIMIT 1";
    tx.query_opt(sql, params![wallet, after, before])?.map(|row| Ok((row.get(0)?, row.get(1)?))).transpose()
}

/// Forgets a transfer out that has turned out to be a payment. Says whether it had been booked.
pub fn undo_out(tx: &mut Tx, wallet: &mut Wallet, block_number: u64, log_index: u64) -> Result<bool, StoreError> {
    let sql = "DELETE FROM authority_transfers
               WHERE wallet = $1 AND block_number = $2 AND log_index = $3 AND is_in = 0 RETURNING amount_units";
    let Some(row) = tx.query_opt(sql, params![wallet.id, block_number, log_index])? else { return Ok(false) };
    wallet.net_units = wallet.net_units.saturating_add(signed(row.get(0)?));
    Ok(true)
}

/// Compares the books with the balance at a block, up to which every transfer that could be found has been booked.
/// Gives what has left the wallet unseen since the last comparison, if anything has.
pub fn compare(
    tx: &mut Tx,
    wallet: &mut Wallet,
    since: u64,
    block: Block,
    units: u128,
) -> Result<Option<u128>, StoreError> {
    let later = postings::captures_after(tx, wallet.id, block.number)?.units;
    let gap = signed(units).saturating_sub(wallet.net_units.saturating_add(later));
    let before = wallet.gap_units.replace(gap);
    if before != Some(gap) {
        let sql = "INSERT INTO authority_gaps (wallet, read_at, gap_units, since) VALUES ($1, $2, $3, $4)";
        tx.execute(sql, params![wallet.id, block.timestamp, gap.to_string(), before.map(|_| since)])?;
    }
    Ok(before.filter(|before| gap < *before).map(|before| before.abs_diff(gap)))
}

struct Transfer {
    is_in: bool,
    transaction: B256,
    block: Block,
    log_index: u64,
    counterparty: Address,
    units: u128,
}

/// Books those that are new. Anyone can send thousands of deposits, so they are inserted together.
fn book(tx: &mut Tx, wallet: &mut Wallet, mut transfers: Vec<Transfer>) -> Result<(), StoreError> {
    // Stepping back after a reorganisation can reach blocks that the opening balance already includes.
    transfers.retain(|it| Some(it.block.number) > wallet.first_block);
    let blocks = transfers.iter().map(|it| it.block.number);
    let Some((first, last)) = blocks.clone().min().zip(blocks.max()) else { return Ok(()) };
    let sql = "SELECT block_number, log_index, is_in FROM authority_transfers
               WHERE wallet = $1 AND block_number >= $2 AND block_number <= $3";
    let mut known = BTreeSet::new();
    for row in tx.query(sql, params![wallet.id, first, last])? {
        known.insert((row.get(0)?, row.get(1)?, row.get(2)?));
    }
    transfers.retain(|it| known.insert((it.block.number, it.log_index, it.is_in)));

    let row = |Transfer { is_in, transaction, block, log_index, counterparty, units }| {
        wallet.net_units = wallet.net_units.saturating_add(change(is_in, units));
        let kind = if is_in { DepositKind::Pending } else { DepositKind::TopUp }.to_string();
        params![wallet.id, block.number, log_index, is_in, block.timestamp, transaction, counterparty, units, kind]
    };
    let table = "authority_transfers
        (wallet, block_number, log_index, is_in, happened_at, transaction_hash, counterparty, amount_units, deposit_kind)";
    tx.insert_rows(table, transfers.into_iter().map(row))
}

fn change(is_in: bool, units: u128) -> i128 {
    if is_in { signed(units) } else { -signed(units) }
}
