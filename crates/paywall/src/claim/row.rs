//! A claim as a row of `paywall_claims`.

use bursar_money::Value;
use bursar_store::{Row, StoreError, params};

use super::{Attempt, Claim, Flow, Key, Order, Progress, Table};

impl Table<'_, '_> {
    pub(super) fn insert(
        &mut self,
        order: &Order,
        progress: &Progress,
        owner: i64,
        collected_sale: Option<i64>,
    ) -> Result<i64, StoreError> {
        let sql =
            "INSERT INTO paywall_claims (network, asset, payer, nonce, call_digest, caller, payment_id, seal, tool,
                       pay_to, amount_units, currency, value_micros, valid_before, settle_first, claimed_at_ms,
                       due_ms, owner, state, reason, secret_hash, collected_sale, client_hash, request_hash,
                       delivery, may_try_again, fence)
                   VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15, $16, $17, $18,
                       $19, $20, $21, $22, $23, $24, 'waiting', 0, 0)";
        let Order { key, attempt, value, .. } = order;
        #[rustfmt::skip]
        let values = params![
            key.network.to_string(), key.asset, key.payer, key.nonce,
            attempt.call, attempt.caller, attempt.payment_id, attempt.seal,
            order.tool, order.pay_to, order.amount_units, value.currency.to_string(), value.micros,
            order.valid_before, order.flow == Flow::First, order.claimed_at_ms, progress.due_ms, owner,
            <&str>::from(progress.state), progress.reason, attempt.secret, collected_sale,
            attempt.client, attempt.request,
        ];
        self.tx.insert(sql, values)
    }
}

/// Reads a whole row of `paywall_claims`.
pub fn read(row: &Row) -> Result<Claim, StoreError> {
    let order = Order {
        key: Key {
            network: row.parsed("network")?,
            asset: row.get("asset")?,
            payer: row.get("payer")?,
            nonce: row.get("nonce")?,
        },
        attempt: Attempt {
            call: row.get("call_digest")?,
            caller: row.get("caller")?,
            payment_id: row.get("payment_id")?,
            secret: row.get("secret_hash")?,
            seal: row.get("seal")?,
            client: row.get("client_hash")?,
            request: row.get("request_hash")?,
        },
        tool: row.get("tool")?,
        pay_to: row.get("pay_to")?,
        amount_units: row.get("amount_units")?,
        value: Value { currency: row.parsed("currency")?, micros: row.get("value_micros")? },
        valid_before: row.get("valid_before")?,
        flow: if row.get("settle_first")? { Flow::First } else { Flow::Last },
        claimed_at_ms: row.get("claimed_at_ms")?,
    };
    let progress = Progress {
        state: row.parsed("state")?,
        delivery: row.parsed("delivery")?,
        may_try_again: row.get("may_try_again")?,
        transaction: row.get("transaction_hash")?,
        reason: row.get("reason")?,
        vouched_by: row.get("vouched_by")?,
        due_ms: row.get("due_ms")?,
    };
    Ok(Claim {
        id: row.get("id")?,
        order,
        progress,
        fence: row.get("fence")?,
        owner: row.get("owner")?,
        collected_sale: row.get("collected_sale")?,
        is_unconfirmed: row.get::<Option<i64>>("confirm_due_ms")?.is_some(),
        attended_until_ms: row.get("attended_until_ms")?,
    })
}
