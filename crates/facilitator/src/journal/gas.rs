//! Sums of what settlements cost. The journal is pruned within days, and a month's statement needs all of its gas.

use std::ops::Range;

use bursar_money::{Address, Network};
use bursar_store::{StoreError, Tx, params};

const QUARTER_HOUR_MS: i64 = 900_000;
const WEI_PER_GWEI: u128 = 1_000_000_000;

/// The sums of some rows of `facilitator_settlements`, in the order of the columns of `facilitator_gas`. Wei are summed in
/// two parts, the last nine digits apart, since their sum may not fit a `BIGINT`.
const SUMS: &str = "COUNT(CASE WHEN state = 'settled' AND gas_wei IS NOT NULL THEN 1 END),
    CAST(COALESCE(SUM(CASE WHEN LENGTH(gas_wei) > 9 THEN CAST(SUBSTR(gas_wei, 1, LENGTH(gas_wei) - 9) AS BIGINT) END), 0)
        AS BIGINT),
    CAST(COALESCE(SUM(CAST(SUBSTR('000000000' || gas_wei, LENGTH(gas_wei) + 1) AS BIGINT)), 0) AS BIGINT)";

/// What the relayer paid to settle one payee's payments in a period.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct GasSpent {
    /// For payments that settled and those that failed, the L1 data fee included.
    pub wei: u128,
    /// How many payments settled in a transaction whose cost is on record.
    pub settled: u64,
    /// How many are still pending, so that their cost is not known.
    pub pending: u64,
    /// Whether the period ends or begins within a kept sum, so that `wei` cannot be exact.
    pub is_cut: bool,
}

/// Keeps the cost of a settlement that is about to be pruned.
pub(super) fn keep(tx: &mut Tx, settlement: i64) -> Result<(), StoreError> {
    let sql = format!(
        "INSERT INTO facilitator_gas AS sums
         SELECT chain_id, asset, pay_to, created_at / {QUARTER_HOUR_MS} * {QUARTER_HOUR_MS}, {SUMS}
         FROM facilitator_settlements WHERE id = $1 GROUP BY 1, 2, 3, 4
         ON CONFLICT (chain_id, asset, pay_to, start_ms) DO UPDATE SET settled = sums.settled + excluded.settled,
             whole_gwei = sums.whole_gwei + excluded.whole_gwei, further_wei = sums.further_wei + excluded.further_wei"
    );
    tx.execute(&sql, params![settlement]).map(drop)
}

/// A settlement counts when it was journalled.
pub(crate) fn spent(
    tx: &mut Tx,
    network: Network,
    asset: Address,
    pay_to: Address,
    period_ms: Range<i64>,
) -> Result<GasSpent, StoreError> {
    let values = params![network.chain_id(), asset, pay_to, period_ms.start, period_ms.end];
    let payee = "chain_id = $1 AND asset = $2 AND pay_to = $3";
    let sql = format!(
        "SELECT {SUMS}, COUNT(CASE WHEN state = 'pending' THEN 1 END) FROM facilitator_settlements
         WHERE {payee} AND created_at >= $4 AND created_at < $5"
    );
    let live = tx.query_one(&sql, &values)?;
    let sql = format!(
        "SELECT CAST(COALESCE(SUM(settled), 0) AS BIGINT), CAST(COALESCE(SUM(whole_gwei), 0) AS BIGINT),
             CAST(COALESCE(SUM(further_wei), 0) AS BIGINT),
             COUNT(CASE WHEN start_ms < $4 OR start_ms + {QUARTER_HOUR_MS} > $5 THEN 1 END)
         FROM facilitator_gas WHERE {payee} AND start_ms > CAST($4 AS BIGINT) - {QUARTER_HOUR_MS} AND start_ms < $5"
    );
    let kept = tx.query_one(&sql, &values)?;
    let mut spent = GasSpent { pending: live.get(3)?, is_cut: kept.get::<u64>(3)? > 0, ..GasSpent::default() };
    for sums in [live, kept] {
        spent.settled += sums.get::<u64>(0)?;
        spent.wei += u128::from(sums.get::<u64>(1)?) * WEI_PER_GWEI + u128::from(sums.get::<u64>(2)?);
    }
    Ok(spent)
}
