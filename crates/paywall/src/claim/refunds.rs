//! A refund as a row. Its sale's mark changes in the same transaction as it does.

use bursar_chain::{B256, Block};
use bursar_money::{Address, Network, Value};
use bursar_store::{Row, StoreError, Tx, params};
use serde::{Deserialize, Serialize};

use super::{Claim, NOBODY, State, owed, results, row};

/// The condition of the index `paywall_refunds_standing`, which allows each sale one such refund.
pub const STANDING: &str = "state NOT IN ('failed', 'withdrawn')";

/// How the money goes back.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::IntoStaticStr, strum::EnumString)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum RefundMethod {
    /// The paywall sends it from the refund wallet.
    Wallet,
    /// A person sent it, and named the transaction.
    Hand,
    /// A person returned it in some other way.
    OffChain,
}

/// Where a refund stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::IntoStaticStr, strum::EnumString)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum RefundState {
    /// It is to be sent, and no authorization for it can be redeemed.
    Ordered,
    /// Its transfer may land at any moment.
    Sending,
    /// A block shows its transfer.
    Sent,
    /// A final block shows its transfer.
    Confirmed,
    /// A person says that the money was returned, and the chain has not been asked.
    Unchecked,
    /// The refund wallet has not sent it, and never will.
    Failed,
    /// A person took it back.
    Withdrawn,
}

/// A refund as it was when it was read.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RefundRow {
    pub id: i64,
    pub sale: i64,
    pub method: RefundMethod,
    pub state: RefundState,
    pub network: Network,
    pub asset: Address,
    pub payer: Address,
    pub units: u128,
    pub value: Value,
    pub ordered_at_ms: i64,
    /// `None` if the paywall ordered it by itself.
    pub ordered_by: Option<String>,
    pub note: String,
    /// The wallet that the money leaves.
    pub wallet: Option<Address>,
    /// The nonce and the end of the refund wallet's authorization.
    pub nonce: Option<B256>,
    pub valid_before: Option<u64>,
    /// When it was counted against the daily cap.
    pub accepted_at_ms: Option<i64>,
    pub transaction: Option<B256>,
    pub block_number: Option<u64>,
    pub block_time_ms: Option<i64>,
    pub gas_wei: Option<u128>,
    /// Why it waits or has failed.
    pub reason: Option<String>,
    /// Whether that reason is one for a person to hear of.
    pub is_blocked: bool,
    pub withdrawn_by: Option<String>,
    pub withdrawal_note: Option<String>,
    pub changed_at_ms: i64,
    pub due_ms: Option<i64>,
    pub fence: i64,
}

impl RefundState {
    /// Whether it keeps its sale from having another refund.
    pub fn is_standing(self) -> bool {
        !matches!(self, Self::Failed | Self::Withdrawn)
    }
}

impl RefundRow {
    /// An order for the refund wallet, not yet stored.
    pub fn order(sale: &Claim, units: u128, ordered_by: Option<String>, note: String, now_ms: i64) -> Self {
        let obligation = &sale.order.obligation;
        Self {
            id: 0,
            sale: sale.id,
            method: RefundMethod::Wallet,
            state: RefundState::Ordered,
            network: obligation.network,
            asset: obligation.asset,
            payer: obligation.payer,
            units,
            value: sale.order.value_of(units),
            ordered_at_ms: now_ms,
            ordered_by,
            note,
            wallet: None,
            nonce: None,
            valid_before: None,
            accepted_at_ms: None,
            transaction: None,
            block_number: None,
            block_time_ms: None,
            gas_wei: None,
            reason: None,
            is_blocked: false,
            withdrawn_by: None,
            withdrawal_note: None,
            changed_at_ms: now_ms,
            due_ms: Some(now_ms),
            fence: 0,
        }
    }

    /// The same in another state, which has no block and no reason yet.
    pub fn moved_to(&self, state: RefundState) -> Self {
        Self { state, block_number: None, block_time_ms: None, reason: None, is_blocked: false, ..self.clone() }
    }

    /// The same, with its transfer in `block`.
    pub fn sent_in(&self, transaction: B256, block: Block) -> Self {
        Self {
            transaction: Some(transaction),
            block_number: Some(block.number),
            block_time_ms: Some(block.timestamp.cast_signed().saturating_mul(1000)),
            ..self.moved_to(RefundState::Sent)
        }
    }
}

/// Gives a sale that has no standing refund this one. From then on its payment buys nothing, not even a stored result.
pub fn add(tx: &mut Tx, sale: &Claim, refund: &RefundRow) -> Result<(), StoreError> {
    let (state, reason) = match sale.progress.state {
        State::Paid => (State::Unserved, Some("it was refunded before the tool ran")),
        state => (state, sale.progress.reason.as_deref()),
    };
    // Only the history has a column for the mark.
    row::archive(tx, sale.id, sale.id)?;
    // The fence stops a retry that has already read the claim.
    let sql = "UPDATE paywall_claims SET refunded_at_ms = $1, state = $2, reason = $3, owner = $4, fence = fence + 1
               WHERE id = $5";
    tx.execute(sql, params![refund.ordered_at_ms, <&str>::from(state), reason, NOBODY, sale.id])?;
    results::delete(tx, sale.id, refund.payer)?;
    owed::remove(tx, sale.id)?;
    let sql = "INSERT INTO paywall_refunds (sale, method, state, network, asset, payer, tool, currency, amount_units,
                   value_micros, ordered_at_ms, ordered_by, note, wallet, transaction_hash, block_number, block_time_ms,
                   gas_wei, changed_at_ms, due_ms)
               VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15, $16, $17, $18, $19, $20)";
    #[rustfmt::skip]
    let values = params![
        sale.id, <&str>::from(refund.method), <&str>::from(refund.state), refund.network.to_string(), refund.asset,
        refund.payer, sale.order.tool, refund.value.currency.to_string(), refund.units, refund.value.micros,
        refund.ordered_at_ms, refund.ordered_by, refund.note, refund.wallet, refund.transaction, refund.block_number,
        refund.block_time_ms, refund.gas_wei, refund.changed_at_ms, refund.due_ms,
    ];
    tx.execute(sql, values).map(drop)
}

/// Moves the standing refund `before` on to `next` and returns it as stored, unless someone else has changed it.
pub fn save(tx: &mut Tx, before: &RefundRow, next: &RefundRow, now_ms: i64) -> Result<Option<RefundRow>, StoreError> {
    let Some(sale) = row::find(tx, "id = $1", &params![before.sale])? else { return Ok(None) };
    let has_moved = next.state != before.state;
    let next = RefundRow {
        value: sale.order.value_of(next.units),
        changed_at_ms: if has_moved { now_ms } else { before.changed_at_ms },
        fence: before.fence + 1,
        ..next.clone()
    };
    let sql = "UPDATE paywall_refunds SET state = $1, amount_units = $2, value_micros = $3, wallet = $4, nonce = $5,
                   valid_before = $6, accepted_at_ms = $7, transaction_hash = $8, block_number = $9, block_time_ms = $10,
                   gas_wei = $11, reason = $12, is_blocked = $13, withdrawn_by = $14, withdrawal_note = $15,
                   changed_at_ms = $16, due_ms = $17, fence = $18,
                   needs_evidence = CASE WHEN state = $1 THEN needs_evidence ELSE 1 END
               WHERE id = $19 AND fence = $20";
    #[rustfmt::skip]
    let values = params![
        <&str>::from(next.state), next.units, next.value.micros, next.wallet, next.nonce, next.valid_before,
        next.accepted_at_ms, next.transaction, next.block_number, next.block_time_ms, next.gas_wei, next.reason,
        next.is_blocked, next.withdrawn_by, next.withdrawal_note, next.changed_at_ms, next.due_ms, next.fence,
        before.id, before.fence,
    ];
    if tx.execute(sql, values)? == 0 {
        return Ok(None);
    }
    if !next.state.is_standing() {
        tx.execute("UPDATE paywall_claims SET refunded_at_ms = NULL WHERE id = $1", params![sale.id])?;
    }
    if next.due_ms.is_none() {
        tx.execute("DELETE FROM paywall_refund_transactions WHERE refund = $1", params![before.id])?;
    }
    Ok(Some(next))
}

pub fn standing(tx: &mut Tx, sale: i64) -> Result<Option<RefundRow>, StoreError> {
    Ok(find(tx, &format!("sale = $1 AND {STANDING}"), &params![sale])?.pop())
}

/// `condition` may end with an order and a limit.
pub fn find(tx: &mut Tx, condition: &str, values: &[bursar_store::Value]) -> Result<Vec<RefundRow>, StoreError> {
    tx.query(&format!("SELECT * FROM paywall_refunds WHERE {condition}"), values)?.iter().map(read).collect()
}

pub fn read(row: &Row) -> Result<RefundRow, StoreError> {
    Ok(RefundRow {
        id: row.get("id")?,
        sale: row.get("sale")?,
        method: row.parsed("method")?,
        state: row.parsed("state")?,
        network: row.parsed("network")?,
        asset: row.get("asset")?,
        payer: row.get("payer")?,
        units: row.get("amount_units")?,
        value: Value { currency: row.parsed("currency")?, micros: row.get("value_micros")? },
        ordered_at_ms: row.get("ordered_at_ms")?,
        ordered_by: row.get("ordered_by")?,
        note: row.get("note")?,
        wallet: row.get("wallet")?,
        nonce: row.get("nonce")?,
        valid_before: row.get("valid_before")?,
        accepted_at_ms: row.get("accepted_at_ms")?,
        transaction: row.get("transaction_hash")?,
        block_number: row.get("block_number")?,
        block_time_ms: row.get("block_time_ms")?,
        gas_wei: row.get("gas_wei")?,
        reason: row.get("reason")?,
        is_blocked: row.get("is_blocked")?,
        withdrawn_by: row.get("withdrawn_by")?,
        withdrawal_note: row.get("withdrawal_note")?,
        changed_at_ms: row.get("changed_at_ms")?,
        due_ms: row.get("due_ms")?,
        fence: row.get("fence")?,
    })
}
