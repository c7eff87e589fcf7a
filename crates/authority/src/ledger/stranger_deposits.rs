//! Decides whether a person should look at a deposit that is from no payee and names no payment. It only reads.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use alloy_primitives::Address;
use bursar_store::{StoreError, Tx, params};

use super::deposits::{CONTESTED, Deposit, DepositKind, SAME_TOKEN};

const MICROS_PER_CENT: u128 = 10_000;

/// What vendors owe in one token, in its units, and who is known to fund the wallet.
#[derive(Default)]
pub struct Sorter {
    owed_units: u128,
    /// Zero if nothing is owed.
    cent_units: u128,
    /// How many payments lack each amount, less the deposits of that amount that already wait for a person.
    wanted: BTreeMap<u128, u64>,
    is_funder: BTreeMap<Address, bool>,
}

impl Sorter {
    /// For the wallet's deposits up to the second `through`.
    pub fn load(tx: &mut Tx, wallet: i64, through: u64) -> Result<Self, StoreError> {
        let mut sorter = Self::default();
        let sql = format!(
            "SELECT captured_units, captured_micros, refunded_micros, COUNT(*) FROM authority_history
             WHERE id IN (SELECT id FROM {CONTESTED}) AND wallet IN {SAME_TOKEN} AND resolved_at <= $2
               AND refunded_micros < captured_micros AND is_mismatched = 0
             GROUP BY captured_units, captured_micros, refunded_micros"
        );
        for row in tx.query(&sql, params![wallet, through])? {
            let (units, micros, refunded, count) =
                (row.get::<u128>(0)?, row.get::<u64>(1)?, row.get::<u64>(2)?, row.get::<u64>(3)?);
            let units_of = |part: u128| units.saturating_mul(part) / u128::from(micros);
            let lacking = units_of((micros - refunded).into());
            sorter.owed_units = sorter.owed_units.saturating_add(lacking.saturating_mul(count.into()));
            sorter.cent_units = sorter.cent_units.max(units_of(MICROS_PER_CENT));
            *sorter.wanted.entry(lacking).or_default() += count;
        }
        let sql = "SELECT amount_units, COUNT(*) FROM authority_transfers
                   WHERE deposit_kind = 'unmatched' AND wallet = $1 GROUP BY amount_units";
        for row in tx.query(sql, params![wallet])? {
            let waiting = row.get(1)?;
            sorter.wanted.entry(row.get(0)?).and_modify(|count| *count = count.saturating_sub(waiting));
        }
        Ok(sorter)
    }

    /// It is unmatched if it is from a new sender, within what vendors owe, and no dust. Dust is less than a cent, and not
    /// just what a payment lacks. Call this in the chain's order.
    pub fn kind_of(&mut self, tx: &mut Tx, deposit: &Deposit) -> Result<DepositKind, StoreError> {
        let wanted = self.wanted.get_mut(&deposit.units).filter(|count| **count > 0);
        if deposit.units < self.cent_units && wanted.is_none() {
            return Ok(DepositKind::TopUp);
        }
        if deposit.units > self.owed_units {
            self.is_funder.insert(deposit.sender, true);
        }
        // Dust makes no funder: a vendor may try the address with a small transfer first.
        let is_funder = match self.is_funder.entry(deposit.sender) {
            Entry::Occupied(known) => *known.get(),
            Entry::Vacant(unknown) => *unknown.insert(deposit.is_from_funder(tx, self.cent_units)?),
        };
        if is_funder {
            return Ok(DepositKind::TopUp);
        }
        wanted.into_iter().for_each(|count| *count -= 1);
        Ok(DepositKind::Unmatched)
    }
}
