//! What the signer has agreed to sign, for reports.

use alloy_primitives::B256;
use bursar_money::{Address, Network, Value};
use bursar_receipt::{ReceiptId, SignedPayment, Terms};
use bursar_store::{Row, Store, StoreError, params};
use jiff::Timestamp;
use jiff::civil::Date;
use jiff::tz::TimeZone;
use serde::Serialize;

use crate::limits::DAY_SECONDS;

/// One recorded payment. Only the authority knows whether it was settled.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Payment {
    /// The purchase.
    pub receipt_id: ReceiptId,
    /// When it was first asked for.
    pub recorded_at: Timestamp,
    /// The chain.
    pub network: Network,
    /// The token's contract.
    pub asset: Address,
    /// The wallet.
    pub payer: Address,
    /// The payee.
    pub pay_to: Address,
    /// In the token's smallest units, in decimal.
    pub amount: String,
    /// The authorization's nonce.
    pub nonce: B256,
    /// Unix seconds, exclusive.
    pub valid_before: u64,
}

/// What was counted against `maxPerDay` on one day, in one currency.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Day {
    /// The day, in UTC.
    pub date: Date,
    /// The sum of its payments.
    pub signed: Value,
}

/// The newest `limit` payments, to `pay_to` if that is given.
pub async fn payments(store: &Store, pay_to: Option<Address>, limit: u32) -> Result<Vec<Payment>, StoreError> {
    let sql = "SELECT * FROM signer_payments WHERE $1 IS NULL OR pay_to = $1 ORDER BY receipt_id DESC LIMIT $2";
    store.read(move |tx| tx.query(sql, params![pay_to, limit])?.iter().map(payment).collect()).await
}

/// The newest `limit` daily totals.
pub async fn days(store: &Store, limit: u32) -> Result<Vec<Day>, StoreError> {
    let sql = "SELECT * FROM signer_days ORDER BY day DESC, currency LIMIT $1";
    store.read(move |tx| tx.query(sql, params![limit])?.iter().map(day).collect()).await
}

/// The oldest `limit` payments after the purchase `after`, with all that a ledger needs to book them.
pub async fn record(store: &Store, after: Option<ReceiptId>, limit: u32) -> Result<Vec<SignedPayment>, StoreError> {
    let sql = "SELECT * FROM signer_payments WHERE receipt_id > $1 ORDER BY receipt_id LIMIT $2";
    let after = after.map(String::from).unwrap_or_default();
    store.read(move |tx| tx.query(sql, params![after, limit])?.iter().map(signed_payment).collect()).await
}

fn signed_payment(row: &Row) -> Result<SignedPayment, StoreError> {
    let Payment { receipt_id, network, asset, payer, pay_to, nonce, valid_before, .. } = payment(row)?;
    let instrument = serde_json::from_str(&row.get::<String>("instrument")?).map_err(StoreError::corrupt)?;
    let terms = Terms { instrument, network, asset, pay_to, amount: row.get("amount_units")?, max_timeout_seconds: 0 };
    let payment = bursar_receipt::Payment::for_terms(&terms, payer, valid_before);
    let purchase = row.get::<Option<String>>("purchase")?.map(|json| serde_json::from_str(&json)).transpose();
    Ok(SignedPayment { receipt_id, nonce, payment, purchase: purchase.map_err(StoreError::corrupt)? })
}

fn payment(row: &Row) -> Result<Payment, StoreError> {
    let receipt_id: ReceiptId = row.parsed("receipt_id")?;
    Ok(Payment {
        receipt_id,
        recorded_at: moment(row.get("recorded_at")?)?,
        network: row.parsed("network")?,
        asset: row.get("asset")?,
        payer: row.get("payer")?,
        pay_to: row.get("pay_to")?,
        amount: row.get("amount_units")?,
        nonce: receipt_id.nonce(row.get("canonical_digest")?),
        valid_before: row.get("valid_before")?,
    })
}

fn day(row: &Row) -> Result<Day, StoreError> {
    let midnight = moment(row.get::<u64>("day")?.saturating_mul(DAY_SECONDS))?;
    let signed = Value { currency: row.parsed("currency")?, micros: row.get("micros")? };
    Ok(Day { date: TimeZone::UTC.to_datetime(midnight).date(), signed })
}

fn moment(seconds: u64) -> Result<Timestamp, StoreError> {
    Timestamp::from_second(seconds.try_into().map_err(StoreError::corrupt)?).map_err(StoreError::corrupt)
}
