//! Previews how the freezes and budgets would treat a purchase, without making it.

use alloy_primitives::Address;
use bursar_gate::{Charge, Permit, Policy};
use bursar_receipt::{Principal, Refusal};
use bursar_store::{Store, StoreError, Tx};
use jiff::Timestamp;

use super::{BudgetRow, budgets::show};
use crate::{
    denial::Denial,
    ledger::{
        freezes,
        recount::Coverage,
        restores, seconds,
        totals::{Sums, TotalKey, Totals},
    },
};

/// A possible purchase, with the policy's verdict.
#[derive(Clone, Debug)]
pub struct Prospect {
    /// Who would pay.
    pub principal: Principal,
    /// The vendor's name.
    pub target: String,
    /// The payee.
    pub pay_to: Address,
    /// The gate's permit, if it gave one.
    pub permit: Option<Permit>,
}

/// What the ledger adds to the gate's answer.
#[derive(Clone, Debug, Default)]
pub struct Outlook {
    /// The totals that it would be charged to, as they stand.
    pub budgets: Vec<BudgetRow>,
    /// The freeze or the budget that would stop it.
    pub refusal: Option<Refusal>,
}

/// How the freezes and budgets stand for `prospect` at `now`.
pub async fn outlook(
    store: &Store,
    policy: &Policy,
    prospect: Prospect,
    now: Timestamp,
) -> Result<Outlook, StoreError> {
    let policy = policy.clone();
    store.read(move |tx| of(tx, &policy, &prospect, now)).await
}

pub(crate) fn of(tx: &mut Tx, policy: &Policy, prospect: &Prospect, now: Timestamp) -> Result<Outlook, StoreError> {
    let Prospect { principal, target, pay_to, permit } = prospect;
    let payees = [policy.payees_of(target), vec![*pay_to]].concat();
    let frozen = freezes::load(tx)?.stopping(Some(principal), target, &payees).map(Denial::frozen);
    let mut denial = frozen.or(restores::is_behind(tx)?.then(Denial::ledger_is_behind));
    let mut budgets = Vec::new();
    if let Some(permit) = permit {
        for ((row, used), charge) in totals(tx, policy, &permit.charges, now)?.into_iter().zip(&permit.charges) {
            if used.saturating_add(permit.value.micros) > charge.limit.micros {
                denial.get_or_insert_with(|| Denial::over_budget(permit, charge, used));
            }
            budgets.push(row);
        }
    }
    Ok(Outlook { budgets, refusal: denial.map(Into::into) })
}

/// The total that each of the policy's charges names, with the millionths that count against it.
pub(crate) fn totals(
    tx: &mut Tx,
    policy: &Policy,
    charges: &[Charge],
    now: Timestamp,
) -> Result<Vec<(BudgetRow, u64)>, StoreError> {
    let (mut totals, mut rows) = (Totals::of(tx, charges)?, Vec::new());
    let uncounted = Coverage::load(tx)?.uncounted(tx, policy, seconds(now))?;
    for charge in charges {
        let missed = TotalKey::counted_by(charge).into_iter().filter_map(|key| uncounted.get(&key).copied());
        let sums = missed.fold(totals.against(tx, charge, seconds(now))?, Sums::plus);
        let budget = policy.budgets().iter().find(|budget| budget.name() == charge.budget);
        rows.extend(budget.map(|budget| (show(budget, charge.key.clone(), sums, now), sums.used())));
    }
    Ok(rows)
}
