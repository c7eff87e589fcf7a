//! Makes each budget's totals count every payment that it covers, whenever the budget was written.
//!
//! A decision adds to the totals of its own policy, and notes that every other definition has missed it. Before a
//! policy permits anything, its budgets count what they missed. That holds for a new budget, for one that comes back,
//! and for instances that run different policies during a rollout.

use std::collections::{BTreeMap, BTreeSet, btree_map::Entry};

use alloy_primitives::B256;
use bursar_gate::{Budget, Known, PastPurchase, Policy, Purchase};
use bursar_money::Value;
use bursar_receipt::{Action, BudgetKey, ReceiptId};
use bursar_store::{Row, StoreError, Tx, params};
use serde_json::Map;

use super::{
    claims, evidence, from_json, from_optional_json, instant, to_json,
    totals::{Sums, TotalKey, Totals, start_of},
};
use crate::purchase::State;

/// Few enough that other writes do not wait long for their turn.
const PAYMENTS_PER_COMMIT: usize = 2000;
/// A count begins this long before the window, so that a clock that is a little behind does not need another.
const MARGIN_SECONDS: u64 = 3600;

/// How complete the totals of each definition are.
pub struct Coverage(BTreeMap<String, Counted>);

#[derive(Clone, Copy)]
struct Counted {
    from: u64,
    uncounted_from: Option<ReceiptId>,
}

/// A payment, and the totals that have missed it.
struct Missed {
    id: ReceiptId,
    reserved_at: u64,
    value: Value,
    sums: Sums,
    counted: BTreeSet<TotalKey>,
    missed: BTreeSet<TotalKey>,
}

impl Coverage {
    pub fn load(tx: &mut Tx) -> Result<Self, StoreError> {
        let read = |row: &Row| {
            let uncounted_from = row.get::<Option<String>>(2)?.map(|_| row.parsed(2)).transpose()?;
            Ok((row.get(0)?, Counted { from: row.get(1)?, uncounted_from }))
        };
        let rows = tx.query("SELECT definition, counted_from, uncounted_from FROM authority_definitions", [])?;
        rows.iter().map(read).collect::<Result<_, _>>().map(Self)
    }

    /// Whether the totals of the policy's budgets are complete for their windows at `now`.
    pub fn is_complete(&self, policy: &Policy, now: u64) -> bool {
        self.incomplete(policy, now).is_empty()
    }

    /// Counts one batch of the payments that the policy's budgets have missed. Says whether that was the last.
    pub fn advance(&mut self, tx: &mut Tx, policy: &Policy, now: u64) -> Result<bool, StoreError> {
        let behind = self.incomplete(policy, now);
        let Some(from) = behind.iter().filter_map(|(_, counted)| counted.uncounted_from).min() else { return Ok(true) };
        let (payments, next) = read_batch(tx, policy, &behind, from)?;

        let mut totals = Totals::load(tx, payments.iter().flat_map(|it| &it.missed).map(TotalKey::id).collect())?;
        for Missed { reserved_at, value, sums, missed, .. } in &payments {
            missed.iter().for_each(|key| totals.add(key, value.currency, *reserved_at, *sums));
        }
        totals.save(tx)?;
        let listed = payments.iter().map(|it| params![it.id.to_string(), to_json(&(&it.counted | &it.missed))]);
        tx.execute_many("UPDATE authority_payments SET totals = $2 WHERE id = $1", listed)?;

        for (budget, counted) in behind {
            let uncounted_from = next.and_then(|next| counted.uncounted_from.max(Some(next)));
            self.save(tx, budget.definition().to_owned(), Counted { uncounted_from, ..counted })?;
        }
        Ok(next.is_none())
    }

    /// Notes that payments from `first` on were added to the totals of `budgets` and to no others.
    pub fn note_missed(&mut self, tx: &mut Tx, first: ReceiptId, budgets: &[Budget]) -> Result<(), StoreError> {
        let has_missed = |(definition, counted): &(&String, &Counted)| {
            counted.uncounted_from.is_none_or(|from| first < from)
                && budgets.iter().all(|it| it.definition() != *definition)
        };
        let missed: Vec<_> = self.0.iter().filter(has_missed).map(|(name, counted)| (name.clone(), *counted)).collect();
        missed.into_iter().try_for_each(|(name, it)| self.save(tx, name, Counted { uncounted_from: Some(first), ..it }))
    }

    /// What the policy's budgets have missed in their windows at `now`. It writes nothing, so that reports can use it.
    pub fn uncounted(&self, tx: &mut Tx, policy: &Policy, now: u64) -> Result<BTreeMap<TotalKey, Sums>, StoreError> {
        let (behind, mut uncounted) = (self.incomplete(policy, now), BTreeMap::<_, Sums>::new());
        let starts: BTreeMap<_, _> = behind.iter().map(|(it, _)| (it.definition(), window_start(it, now))).collect();
        let mut next = behind.iter().filter_map(|(_, counted)| counted.uncounted_from).min();
        while let Some(from) = next {
            let payments;
            (payments, next) = read_batch(tx, policy, &behind, from)?;
            for Missed { reserved_at, sums, missed, .. } in payments {
                for key in missed.into_iter().filter(|key| reserved_at >= starts[key.0.as_str()]) {
                    let total = uncounted.entry(key).or_default();
                    *total = total.plus(sums);
                }
            }
        }
        Ok(uncounted)
    }

    /// The budgets that must count payments before they are right at `now`, each with where it must begin.
    fn incomplete<'a>(&self, policy: &'a Policy, now: u64) -> Vec<(&'a Budget, Counted)> {
        let lacking = |budget: &'a Budget| {
            let start = window_start(budget, now);
            let from = start.saturating_sub(MARGIN_SECONDS);
            let whole_window = Counted { from, uncounted_from: Some(ReceiptId::new(from * 1000, [0; 16])) };
            match self.0.get(budget.definition()).filter(|counted| counted.from <= start) {
                Some(Counted { uncounted_from: None, .. }) => None,
                Some(counted) if counted.uncounted_from >= whole_window.uncounted_from => Some((budget, *counted)),
                _ => Some((budget, whole_window)),
            }
        };
        policy.budgets().iter().filter_map(lacking).collect()
    }

    fn save(&mut self, tx: &mut Tx, definition: String, counted: Counted) -> Result<(), StoreError> {
        tx.execute(
            "INSERT INTO authority_definitions (definition, counted_from, uncounted_from) VALUES ($1, $2, $3)
             ON CONFLICT (definition) DO UPDATE SET counted_from = $2, uncounted_from = $3",
            params![definition, counted.from, counted.uncounted_from.map(String::from)],
        )?;
        self.0.insert(definition, counted);
        Ok(())
    }
}

fn window_start(budget: &Budget, now: u64) -> u64 {
    start_of(budget.window_at(instant(now)), now)
}

/// The payments that `budgets` have missed among one batch of decisions, and where the next batch begins.
fn read_batch(
    tx: &mut Tx,
    policy: &Policy,
    budgets: &[(&Budget, Counted)],
    from: ReceiptId,
) -> Result<(Vec<Missed>, Option<ReceiptId>), StoreError> {
    let sql =
        "SELECT id, state, decided_at, target, task, action, policy_version, currency, micros, charges, totals, claims
               FROM authority_payments WHERE id >= $1 ORDER BY id LIMIT $2";
    let mut rows = tx.query(sql, params![from.to_string(), PAYMENTS_PER_COMMIT + 1])?;
    let next = rows.drain(PAYMENTS_PER_COMMIT.min(rows.len())..).next().map(|row| row.parsed("id")).transpose()?;
    let digests = rows.iter().filter_map(|row| row.get::<Option<B256>>("claims").transpose());
    let all_claims = claims::load(tx, digests.collect::<Result<_, _>>()?)?;

    let (mut payments, mut earlier_policies) = (Vec::new(), BTreeMap::<String, Vec<Budget>>::new());
    for row in rows {
        let (id, state): (ReceiptId, State) = (row.parsed("id")?, row.parsed("state")?);
        if state == State::Denied {
            continue;
        }
        let value = Value { currency: row.parsed("currency")?, micros: row.get("micros")? };
        let counted: BTreeSet<TotalKey> = from_optional_json(&row, "totals")?.unwrap_or_default();
        let has_missed = |(budget, progress): &&(&Budget, Counted)| {
            budget.limit().currency == value.currency
                && progress.uncounted_from.is_some_and(|from| from <= id)
                && counted.iter().all(|key| key.0 != budget.definition())
        };
        if !budgets.iter().any(|it| has_missed(&it)) {
            continue;
        }
        let earlier = match earlier_policies.entry(row.get("policy_version")?) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => {
                let text = evidence::policy_text(tx, new.key())?;
                new.insert(text.map(|text| policy.earlier_budgets(&text)).unwrap_or_default())
            }
        };
        let claims = row.get::<Option<B256>>("claims")?.and_then(|digest| all_claims.get(&digest));
        let missed = keys_of(&row, value, claims, earlier, budgets.iter().filter(has_missed).map(|(it, _)| *it))?;
        if !missed.is_empty() {
            let (reserved_at, sums) = (row.get("decided_at")?, state.counts(value.micros));
            payments.push(Missed { id, reserved_at, value, sums, counted, missed });
        }
    }
    Ok((payments, next))
}

/// The totals of `budgets` that cover a payment. `earlier` are the budgets of the policy that decided it.
fn keys_of<'a>(
    row: &Row,
    value: Value,
    claims: Option<&Map<String, serde_json::Value>>,
    earlier: &[Budget],
    budgets: impl Iterator<Item = &'a Budget>,
) -> Result<BTreeSet<TotalKey>, StoreError> {
    let Action { principal, request, payment, .. } = from_json(row, "action")?;
    let (target, task): (String, Option<String>) = (row.get("target")?, row.get("task")?);
    let known = match claims {
        Some(_) => Known::Claims,
        None if principal.iss.is_empty() => Known::Payment,
        None => Known::Agent,
    };
    let identity = Map::from_iter([("iss".into(), principal.iss.into()), ("sub".into(), principal.sub.into())]);
    let purchase = Purchase {
        claims: claims.unwrap_or(&identity),
        target: &target,
        tool: &request.name,
        arguments: None,
        task: task.as_deref(),
        network: payment.network,
        asset: payment.asset,
        pay_to: payment.pay_to,
        amount_units: payment.amount,
    };
    let charges: Vec<BudgetKey> = from_json(row, "charges")?;
    let keys_in =
        |budget: &Budget| charges.iter().filter(|it| it.budget == budget.name()).map(|it| it.key.clone()).collect();
    let charged =
        earlier.iter().filter(|it| it.limit().currency == value.currency).map(|it| (it, keys_in(it))).collect();
    let past = PastPurchase { purchase, known, charged };
    let totals = |budget: &'a Budget| {
        budget.keys_of_past(&past).into_iter().map(move |key| TotalKey(budget.definition().to_owned(), key))
    };
    Ok(budgets.flat_map(totals).collect())
}
