//! The atomic step: each call of a group joins a purchase, reserves for a new one, or is denied.

use std::{
    collections::{BTreeMap, btree_map::Entry},
    sync::Arc,
};

use bursar_gate::{Charge, Permit, Window};
use bursar_money::Value;
use bursar_receipt::{Code, Earlier};
use bursar_store::{StoreError, Tx, params};

use super::{
    purchases::{Candidates, Relation},
    to_json,
    totals::{BudgetKey, Totals, start_of},
    wallets::{Wallet, WalletKey},
};
use crate::{
    ask::{Ask, Denial},
    purchase::{Attempts, Purchase, State},
};

/// What the ledger made of one call.
pub enum Ruling {
    Reserved { ceiling_units: u128 },
    Joined(Box<Purchase>, Earlier),
    Denied(Denial),
}

/// Rules on each call in turn, as if it were alone, and then writes each changed row once.
pub fn decide(tx: &mut Tx, asks: &[Arc<Ask>]) -> Result<Vec<Ruling>, StoreError> {
    let times = || asks.iter().map(|ask| ask.now);
    let charges = asks.iter().flat_map(|ask| &ask.verdict).flat_map(|permit| &permit.charges);
    let mut books = Books {
        candidates: Candidates::load(
            tx,
            asks.iter().map(|ask| ask.retry.digest).collect(),
            times().max().unwrap_or(0),
        )?,
        totals: Totals::load(tx, charges.map(|charge| key_of(charge).id(charge.limit.currency)).collect())?,
        wallets: BTreeMap::new(),
        reserved: Vec::new(),
    };
    let rulings = asks.iter().map(|ask| books.rule(tx, ask)).collect::<Result<Vec<_>, _>>()?;

    insert_reservations(tx, &books.reserved)?;
    insert_denials(tx, asks, &rulings)?;
    books.candidates.save(tx, times().min().unwrap_or(0))?;
    books.totals.save(tx)?;
    books.wallets.values().try_for_each(|wallet| wallet.save(tx))?;
    Ok(rulings)
}

/// The part of the ledger that one group reads and changes.
struct Books<'a> {
    candidates: Candidates,
    totals: Totals,
    wallets: BTreeMap<WalletKey, Wallet>,
    reserved: Vec<Reservation<'a>>,
}

struct Reservation<'a> {
    ask: &'a Ask,
    permit: &'a Permit,
    wallet: i64,
    keys: Vec<BudgetKey>,
}

impl<'a> Books<'a> {
    /// The checks, in order of precedence. A retry comes first because it spends nothing more.
    fn rule(&mut self, tx: &mut Tx, ask: &'a Ask) -> Result<Ruling, StoreError> {
        let permit = match (self.candidates.join(ask), &ask.verdict) {
            (Relation::Retry(purchase, earlier), _) => return Ok(Ruling::Joined(purchase, earlier)),
            (Relation::Conflict, _) => return Ok(Ruling::Denied(key_is_taken())),
            (Relation::Fresh, Err(denial)) => return Ok(Ruling::Denied(denial.clone())),
            (Relation::Fresh, Ok(permit)) => permit,
        };
        let deny = |code, message| Ok(Ruling::Denied(Denial { code, rule: Some(permit.rule.clone()), message }));
        let (Value { currency, micros }, payment) = (permit.value, &ask.action.payment);

        let keys: Vec<_> = permit.charges.iter().map(key_of).collect();
        for (charge, key) in permit.charges.iter().zip(&keys) {
            let used = self.totals.used(tx, key, currency, start_of(charge.window, ask.now))?;
            if used.saturating_add(micros) > charge.limit.micros {
                return deny(Code::BudgetExceeded, over_budget(charge, used, permit.value));
            }
        }
        if permit.needs_approval {
            return deny(Code::ApprovalRequired, needs_approval(permit));
        }
        let wallet = match self.wallets.entry(payment.into()) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(unknown) => unknown.insert(Wallet::open(tx, payment.into(), ask.now)?),
        };
        if wallet.spendable_units().is_some_and(|spendable| spendable < payment.amount) {
            return deny(Code::WalletEmpty, wallet_is_empty(wallet.key));
        }

        wallet.held_units = wallet.held_units.saturating_add(payment.amount);
        keys.iter().for_each(|key| self.totals.add(key, currency, ask.now, State::Held.counts(micros)));
        self.reserved.push(Reservation { ask, permit, wallet: wallet.id, keys });
        if ask.retry.is_explicit {
            self.candidates.add(Purchase::first(ask, permit.ceiling_units));
        }
        Ok(Ruling::Reserved { ceiling_units: permit.ceiling_units })
    }
}

fn key_of(charge: &Charge) -> BudgetKey {
    BudgetKey { budget: charge.budget.clone(), key: charge.key.clone() }
}

/// The first nine columns of every decision.
fn described(ask: &Ask, state: State) -> [bursar_store::Value; 9] {
    let Ask { id, now, action, target, task, policy_version, .. } = ask;
    let (id, state) = (id.to_string(), state.to_string());
    params![id, state, now, action.principal.sub, target, action.request.name, task, to_json(action), policy_version]
}

fn insert_reservations(tx: &mut Tx, reserved: &[Reservation]) -> Result<(), StoreError> {
    let row = |Reservation { ask, permit, wallet, keys }: &Reservation| {
        let (Value { currency, micros }, retry) = (permit.value, ask.retry);
        let reservation =
            params![permit.rule, wallet, ask.id.nonce(ask.digest), currency.to_string(), micros, to_json(keys)];
        let joinable_at = if retry.is_explicit { 0 } else { ask.deadline };
        let attempts = to_json(&Attempts::first(ask.deadline));
        let for_retries =
            params![permit.ceiling_units, ask.echo_json, retry.digest, retry.is_explicit, joinable_at, attempts];
        let due_at = params![ask.action.payment.valid_before];
        described(ask, State::Held).into_iter().chain(reservation).chain(for_retries).chain(due_at).collect::<Vec<_>>()
    };
    tx.execute_many(
        "INSERT INTO authority_payments (id, state, decided_at, agent, target, tool, task, action, policy_version,
             rule, wallet, nonce, currency, micros, charges,
             ceiling_units, echo, retry_key, has_key, joinable_at, attempts, due_at)
         VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15, $16, $17, $18, $19, $20, $21, $22)",
        reserved.iter().map(row),
    )?;
    Ok(())
}

fn insert_denials(tx: &mut Tx, asks: &[Arc<Ask>], rulings: &[Ruling]) -> Result<(), StoreError> {
    let row = |(ask, ruling): (&Arc<Ask>, &Ruling)| {
        let Ruling::Denied(Denial { code, rule, message }) = ruling else { return None };
        Some(
            described(ask, State::Denied)
                .into_iter()
                .chain(params![rule, code.to_string(), message])
                .collect::<Vec<_>>(),
        )
    };
    tx.execute_many(
        "INSERT INTO authority_payments (id, state, decided_at, agent, target, tool, task, action, policy_version,
             rule, code, reason)
         VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12)",
        asks.iter().zip(rulings).filter_map(row),
    )?;
    Ok(())
}

fn key_is_taken() -> Denial {
    let message = "This idempotency key was already used for a different call. Use a new key for each new call.";
    Denial { code: Code::IdempotencyConflict, rule: None, message: message.to_owned() }
}

fn over_budget(Charge { budget, limit, window, .. }: &Charge, used: u64, price: Value) -> String {
    let left = Value { micros: limit.micros.saturating_sub(used), ..*limit };
    let advice = match window {
        Window::Calendar { end, .. } if price.micros <= limit.micros => format!("Wait until it starts again at {end}"),
        Window::Rolling(_) if price.micros <= limit.micros => "Wait until earlier payments leave its window".to_owned(),
        _ => "Make a cheaper call".to_owned(),
    };
    format!(
        "The budget `{budget}` has {left} left of {limit}, and this call costs {price}. \
         {advice}, or ask an operator to raise the limit."
    )
}

fn needs_approval(Permit { rule, value, .. }: &Permit) -> String {
    format!(
        "The price of {value} is above `approvalAbove` in the rule `{rule}`, and no person has approved this call. \
         Make a cheaper call, or ask an operator."
    )
}

fn wallet_is_empty(WalletKey { network, payer, .. }: WalletKey) -> String {
    format!(
        "The wallet {payer} has too little on {network} for this call, counting payments that are still spendable. \
         Ask an operator to top it up."
    )
}
