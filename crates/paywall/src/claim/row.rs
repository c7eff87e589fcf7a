//! A claim as a row, in one of two tables.
//!
//! A claim starts in [`OPEN`], which is small and has few indexes, so that a sale's own writes are cheap. Once its
//! payment is decided, a background round moves it to [`HISTORY`], in a batch with others. It never moves back.

use bursar_money::Value;
use bursar_scheme::{Instrument, Obligation};
use bursar_store::{Row, StoreError, Tx, params};

use super::{Anchor, Claim, Fingerprint, Flow, Order, Progress, Sighting, Transfer, revenue};

/// The open claims, for a `FROM`. It has no columns for a refund, since a claim is archived before it gets one.
pub const OPEN: &str = "(SELECT *, CAST(NULL AS BIGINT) AS refunded_at_ms FROM paywall_open_claims) AS open_claims";
pub const HISTORY: &str = "paywall_claims";

/// The states in which it is not yet known whether the payment will be made. All such claims are in [`OPEN`].
pub const UNDECIDED: &str = "state IN ('claimed', 'settling', 'unknown')";

/// The sales that may need the operator. It is the condition of the index `paywall_claims_unresolved`.
pub const UNRESOLVED: &str = "refunded_at_ms IS NULL
    AND (state IN ('unknown', 'paid', 'unserved') OR state = 'settled' AND delivery = 'waiting'
        OR state = 'unpaid' AND due_ms IS NOT NULL
        OR reason = 'the nonce was spent, and no transfer can be tied to it'
        OR reason = 'the transfer never arrived: the nonce was spent, and no transfer can be tied to it')";

/// The columns that both tables have.
const COLUMNS: &str = "id, network, asset, payer, nonce, call_digest, caller, payment_id, seal, tool, pay_to,
    amount_units, currency, value_micros, valid_before, settle_first, claimed_at_ms, state, delivery, may_try_again,
    transaction_hash, reason, due_ms, owner, fence, secret_hash, collected_sale, buyer_left, present_until_ms,
    client_hash, request_hash, answer_unwanted, reported_by, confirm_due_ms, overdue, scheme, transfer_method,
    facilitator_address, max_units, max_micros, sighted_at, anchor_number, anchor_hash";

/// A query of both tables.
pub fn select_all(columns: &str, condition: &str) -> String {
    format!(
        "SELECT {columns} FROM {OPEN} WHERE {condition} UNION ALL SELECT {columns} FROM {HISTORY} WHERE {condition}"
    )
}

/// A claim that meets `condition`, in either table.
pub fn find(tx: &mut Tx, condition: &str, values: &[bursar_store::Value]) -> Result<Option<Claim>, StoreError> {
    tx.query_opt(&select_all(COLUMNS, condition), values)?.as_ref().map(read).transpose()
}

/// Runs an `UPDATE` or `DELETE` of one claim in whichever table holds it, and says whether it matched.
/// In `sql`, `{claims}` stands for the table.
pub fn change(tx: &mut Tx, sql: &str, values: &[bursar_store::Value]) -> Result<bool, StoreError> {
    Ok(tx.execute(&sql.replace("{claims}", "paywall_open_claims"), values)? > 0
        || tx.execute(&sql.replace("{claims}", HISTORY), values)? > 0)
}

/// Moves the decided claims with these ids from [`OPEN`] to [`HISTORY`], and into the sums of revenue.
pub fn archive(tx: &mut Tx, first_id: i64, last_id: i64) -> Result<(), StoreError> {
    revenue::add_sales(tx, first_id, last_id)?;
    let decided = format!("FROM paywall_open_claims WHERE id >= $1 AND id <= $2 AND NOT ({UNDECIDED})");
    tx.execute(&format!("INSERT INTO {HISTORY} ({COLUMNS}) SELECT {COLUMNS} {decided}"), params![first_id, last_id])?;
    tx.execute(&format!("DELETE {decided}"), params![first_id, last_id]).map(drop)
}

/// Adds an open claim, and returns its id.
pub(super) fn insert(
    tx: &mut Tx,
    order: &Order,
    progress: &Progress,
    owner: i64,
    collected_sale: Option<i64>,
) -> Result<i64, StoreError> {
    let id = tx.query_one("UPDATE paywall_last_claim SET id = id + 1 RETURNING id", params![])?.get(0)?;
    let sql =
        "INSERT INTO paywall_open_claims (id, network, asset, payer, nonce, call_digest, caller, payment_id, seal,
                   tool, pay_to, amount_units, currency, value_micros, valid_before, settle_first, claimed_at_ms,
                   due_ms, owner, state, reason, secret_hash, collected_sale, client_hash, request_hash,
                   scheme, transfer_method, facilitator_address, max_units, max_micros, delivery, may_try_again, fence)
               VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15, $16, $17, $18,
                   $19, $20, $21, $22, $23, $24, $25, $26, $27, $28, $29, $30, 'waiting', 0, 0)";
    let Order { obligation, fingerprint, max_value, .. } = order;
    let (instrument, value) = (obligation.instrument, order.value_of(progress.charge_units));
    #[rustfmt::skip]
    let values = params![
        id, obligation.network.to_string(), obligation.asset, obligation.payer, obligation.nonce,
        fingerprint.call, fingerprint.caller, fingerprint.payment_id, fingerprint.payment_hash,
        order.tool, obligation.pay_to, progress.charge_units, value.currency.to_string(), value.micros,
        obligation.valid_before, order.flow == Flow::First, order.claimed_at_ms, progress.due_ms, owner,
        <&str>::from(progress.state), progress.reason, fingerprint.secret, collected_sale,
        fingerprint.client, fingerprint.request,
        instrument.scheme(), instrument.transfer_method(), instrument.facilitator(),
        obligation.max_units, max_value.micros,
    ];
    tx.execute(sql, values).map(|_| id)
}

/// Reads a whole row of either table.
pub fn read(row: &Row) -> Result<Claim, StoreError> {
    let (scheme, method): (String, Option<String>) = (row.get("scheme")?, row.get("transfer_method")?);
    let instrument = Instrument::named(&scheme, method.as_deref(), row.get("facilitator_address")?);
    // A row of version 1 has no maximum of its own, since every price was exact.
    let (charge_units, charge_micros) = (row.get("amount_units")?, row.get("value_micros")?);
    let order = Order {
        obligation: Obligation {
            instrument: instrument.map_err(StoreError::corrupt)?,
            network: row.parsed("network")?,
            asset: row.get("asset")?,
            payer: row.get("payer")?,
            pay_to: row.get("pay_to")?,
            max_units: row.get::<Option<_>>("max_units")?.unwrap_or(charge_units),
            // It had passed when the claim was made, so it is not stored.
            valid_after: 0,
            valid_before: row.get("valid_before")?,
            nonce: row.get("nonce")?,
        },
        fingerprint: Fingerprint {
            call: row.get("call_digest")?,
            caller: row.get("caller")?,
            payment_id: row.get("payment_id")?,
            secret: row.get("secret_hash")?,
            payment_hash: row.get("seal")?,
            client: row.get("client_hash")?,
            request: row.get("request_hash")?,
        },
        tool: row.get("tool")?,
        max_value: Value {
            currency: row.parsed("currency")?,
            micros: row.get::<Option<_>>("max_micros")?.unwrap_or(charge_micros),
        },
        flow: if row.get("settle_first")? { Flow::First } else { Flow::Last },
        claimed_at_ms: row.get("claimed_at_ms")?,
    };
    let progress = Progress {
        state: row.parsed("state")?,
        delivery: row.parsed("delivery")?,
        may_try_again: row.get("may_try_again")?,
        charge_units,
        transaction: row.get("transaction_hash")?,
        reason: row.get("reason")?,
        reported_by: row.get("reported_by")?,
        due_ms: row.get("due_ms")?,
    };
    let anchor = match (row.get("anchor_number")?, row.get("anchor_hash")?, progress.transaction) {
        (Some(number), Some(hash), Some(transaction)) => {
            Some(Anchor { number, hash, transfer: Transfer { transaction, units: charge_units } })
        }
        _ => None,
    };
    Ok(Claim {
        id: row.get("id")?,
        order,
        progress,
        fence: row.get("fence")?,
        owner: row.get("owner")?,
        collected_sale: row.get("collected_sale")?,
        is_unconfirmed: row.get::<Option<i64>>("confirm_due_ms")?.is_some(),
        present_until_ms: row.get("present_until_ms")?,
        sighting: row.get::<Option<u64>>("sighted_at")?.map(|timestamp| Sighting { timestamp, anchor }),
    })
}
