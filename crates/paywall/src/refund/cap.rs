//! The refund wallet's daily cap. A refund counts on the UTC day on which its authorization was allowed.

use bursar_money::Value;
use bursar_store::{StoreError, Tx, params};

use super::wallet::RefundWallet;
use crate::claim::refunds::RefundRow;
use crate::claim::revenue::{DAY_MS, floor};

pub const TOMORROW: &str = "it goes on after midnight UTC, or once that is raised";

/// `maxPerDay` in one currency.
#[derive(Clone, Copy)]
pub struct Cap(pub Value);

impl Cap {
    /// `None` if `maxPerDay` has nothing in that currency.
    pub fn on(value: Value, wallet: &RefundWallet) -> Option<Self> {
        wallet.max_per_day.get(&value.currency).copied().map(Self)
    }

    /// Why the refund does not fit today, if it does not. What a fast clock has counted for a later day counts too.
    pub fn obstacle(self, tx: &mut Tx, refund: &RefundRow, now_ms: i64) -> Result<Option<String>, StoreError> {
        let sql = "SELECT CAST(COALESCE(SUM(value_micros), 0) AS BIGINT) FROM paywall_refunds
                   WHERE accepted_at_ms >= $1 AND currency = $2 AND state <> 'failed'";
        let used_micros = tx.query_one(sql, params![floor(now_ms, DAY_MS), self.0.currency.to_string()])?.get(0)?;
        Ok(self.obstacle_after(used_micros, refund.value))
    }

    /// The same, for a day of which this much is used.
    pub fn obstacle_after(self, used_micros: u64, value: Value) -> Option<String> {
        let Self(most) = self;
        if value.micros > most.micros {
            Some(format!("it is more than `refunds.maxPerDay` ({most}); raise that, or refund it by hand"))
        } else if used_micros.saturating_add(value.micros) > most.micros {
            Some(format!("today's refunds leave too little of `refunds.maxPerDay` ({most}); {TOMORROW}"))
        } else {
            None
        }
    }
}
