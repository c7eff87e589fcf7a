//! The transactions that the refund wallet has signed. Each is written down before it is broadcast.

use bursar_chain::{B256, Fees, SignedTransaction};
use bursar_money::{Address, Network};
use bursar_store::{StoreError, Tx, params};

/// One transaction for one refund.
#[derive(Clone)]
pub struct Attempt {
    pub refund: i64,
    pub account_nonce: u64,
    /// That of the authorization which it carries.
    pub valid_before: u64,
    pub signed: SignedTransaction,
    pub fees: Fees,
    pub signed_at_ms: i64,
}

/// The wallet's next account nonce, and the newest transaction that was signed with it.
#[derive(Clone)]
pub struct Slot {
    pub account_nonce: u64,
    pub attempt: Option<Attempt>,
    /// Whether that transaction's refund is still being sent, under the same authorization.
    pub is_wanted: bool,
}

pub fn add(tx: &mut Tx, network: Network, wallet: Address, attempt: &Attempt) -> Result<(), StoreError> {
    let sql =
        "INSERT INTO paywall_refund_transactions (refund, network, wallet, account_nonce, valid_before, hash, raw,
                   max_fee_wei, tip_wei, signed_at_ms)
               VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10)";
    let Attempt { refund, account_nonce, valid_before, signed, fees, signed_at_ms } = attempt;
    #[rustfmt::skip]
    let values = params![
        refund, network.to_string(), wallet, account_nonce, valid_before, signed.hash, signed.raw.0, fees.max_fee,
        fees.tip, signed_at_ms,
    ];
    tx.execute(sql, values).map(drop)
}

pub fn slot(tx: &mut Tx, network: Network, wallet: Address, account_nonce: u64) -> Result<Slot, StoreError> {
    let sql = "SELECT attempt.*, (SELECT COUNT(*) FROM paywall_refunds AS it WHERE it.id = attempt.refund
                   AND it.state = 'sending' AND it.valid_before = attempt.valid_before) AS is_wanted
               FROM paywall_refund_transactions AS attempt
               WHERE network = $1 AND wallet = $2 AND account_nonce = $3 ORDER BY id DESC LIMIT 1";
    let Some(row) = tx.query_opt(sql, params![network.to_string(), wallet, account_nonce])? else {
        return Ok(Slot { account_nonce, attempt: None, is_wanted: false });
    };
    let attempt = Attempt {
        refund: row.get("refund")?,
        account_nonce,
        valid_before: row.get("valid_before")?,
        signed: SignedTransaction { hash: row.get("hash")?, raw: row.get::<Vec<u8>>("raw")?.into() },
        fees: Fees { max_fee: row.get("max_fee_wei")?, tip: row.get("tip_wei")? },
        signed_at_ms: row.get("signed_at_ms")?,
    };
    Ok(Slot { account_nonce, attempt: Some(attempt), is_wanted: row.get("is_wanted")? })
}

pub fn hashes(tx: &mut Tx, refund: i64) -> Result<Vec<B256>, StoreError> {
    let sql = "SELECT DISTINCT hash FROM paywall_refund_transactions WHERE refund = $1 ORDER BY hash";
    tx.query(sql, params![refund])?.iter().map(|row| row.get(0)).collect()
}
