//! The atomic step: each call of a group joins a purchase, reserves for a new one, or is denied.

use std::{
    collections::{BTreeMap, btree_map::Entry},
    sync::Arc,
};

use bursar_gate::Permit;
use bursar_money::Value;
use bursar_receipt::{Action, Earlier};
use bursar_store::{StoreError, Tx};

use super::{
    approvals, decisions,
    freezes::Freezes,
    notices::Notices,
    purchases::{Candidates, Relation},
    totals::{Totals, start_of},
    wallets::{Wallet, WalletKey},
};
use crate::{
    ask::{Ask, Denial},
    purchase::{Purchase, State},
};

/// What the ledger made of one call.
pub enum Ruling {
    Reserved(Reservation),
    Joined(Box<Purchase>, Earlier),
    /// With the end of the wait for a person, if this denial begins one.
    Denied(Denial, Option<u64>),
}

pub struct Reservation {
    pub wallet: i64,
    pub ceiling_units: u128,
    /// The approval that it used up.
    pub approval: Option<String>,
}

/// Rules on each call in turn, as if it were alone, and then writes each changed row once.
/// Each ruling comes with its signed receipt.
pub fn decide(tx: &mut Tx, asks: &[Arc<Ask>]) -> Result<Vec<(Ruling, String)>, StoreError> {
    let times = || asks.iter().map(|ask| ask.now);
    let retry_keys = asks.iter().map(|ask| ask.retry.digest).collect();
    let mut books = Books {
        freezes: Freezes::load(tx)?,
        candidates: Candidates::load(tx, retry_keys, times().max().unwrap_or(0))?,
        totals: Totals::of(tx, asks.iter().flat_map(|ask| &ask.verdict).flat_map(|permit| &permit.charges))?,
        wallets: BTreeMap::new(),
        notices: Notices::default(),
    };
    let rulings = asks.iter().map(|ask| books.rule(tx, ask)).collect::<Result<Vec<_>, _>>()?;

    let receipts = decisions::file(tx, asks, &rulings)?;
    books.candidates.save(tx, times().min().unwrap_or(0))?;
    books.totals.save(tx)?;
    books.wallets.values().try_for_each(|wallet| wallet.save_held(tx))?;
    books.notices.save(tx)?;
    Ok(rulings.into_iter().zip(receipts).collect())
}

/// The part of the ledger that one group reads and changes.
struct Books {
    freezes: Freezes,
    candidates: Candidates,
    totals: Totals,
    wallets: BTreeMap<WalletKey, Wallet>,
    notices: Notices,
}

impl Books {
    /// The checks, in order of precedence. A retry spends nothing more, so only a freeze comes before it.
    fn rule(&mut self, tx: &mut Tx, ask: &Ask) -> Result<Ruling, StoreError> {
        let deny = |denial| Ok(Ruling::Denied(denial, None));
        let earlier = || self.candidates.met_by(ask.retry, ask.now);
        // A retry pays the payee of the purchase that it joins, whoever the vendor names now.
        let joined = earlier().filter(|it| it.is_joined_by(ask)).map(|it| (&it.target, &it.action));
        let stopping = |(target, action): (&String, &Action)| {
            self.freezes.stopping(&action.principal, target, action.payment.pay_to)
        };
        if let Some(scope) = joined.chain([(&ask.target, &ask.action)]).find_map(stopping) {
            return deny(Denial::frozen(scope, earlier().any(Purchase::may_have_paid)));
        }
        match (self.candidates.join(ask), &ask.verdict) {
            (Relation::Retry(purchase, earlier), _) => Ok(Ruling::Joined(purchase, earlier)),
            (Relation::Conflict, _) => deny(Denial::key_is_taken()),
            (Relation::Fresh, Err(denial)) => deny(denial.clone()),
            (Relation::Fresh, Ok(permit)) => self.reserve(tx, ask, permit),
        }
    }

    fn reserve(&mut self, tx: &mut Tx, ask: &Ask, permit: &Permit) -> Result<Ruling, StoreError> {
        let (Value { currency, micros }, payment) = (permit.value, &ask.action.payment);
        let (keys, mut used_before) = (ask.budget_keys(), Vec::new());
        for (charge, key) in permit.charges.iter().zip(&keys) {
            let used = self.totals.sums(tx, key, currency, start_of(charge.window, ask.now))?.used();
            if used.saturating_add(micros) > charge.limit.micros {
                self.notices.budget_refused(charge, used, micros, ask.now);
                return Ok(Ruling::Denied(Denial::over_budget(permit, charge, used), None));
            }
            used_before.push(used);
        }

        let approval = match permit.needs_approval.then(|| approvals::seek(tx, ask, permit)).transpose()? {
            None => None,
            Some(approvals::Answer::Approved(id)) => Some(id),
            Some(approvals::Answer::Refused(denial)) => return Ok(Ruling::Denied(denial, None)),
            Some(approvals::Answer::Unasked) => {
                let (id, expires_at) = approvals::open(tx, ask, permit)?;
                self.notices.approval_wanted(ask, permit, &id, expires_at);
                return Ok(Ruling::Denied(Denial::awaits_approval(permit, id, expires_at), Some(expires_at)));
            }
        };

        let wallet = match self.wallets.entry(payment.into()) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(unknown) => unknown.insert(Wallet::open(tx, payment.into(), ask.now)?),
        };
        if wallet.lacks(payment.amount) {
            self.notices.wallet_empty(wallet.key, ask.now);
            return Ok(Ruling::Denied(Denial::wallet_is_empty(permit, wallet.key), None));
        }

        if let Some(id) = &approval {
            approvals::use_up(tx, id, ask.id)?;
        }
        wallet.held_units = wallet.held_units.saturating_add(payment.amount);
        for ((charge, key), used) in permit.charges.iter().zip(&keys).zip(used_before) {
            self.totals.add(key, currency, ask.now, State::Held.counts(micros));
            self.notices.budget_charged(charge, used, micros, ask.now);
        }
        if ask.retry.is_explicit {
            self.candidates.add(Purchase::first(ask, permit.ceiling_units));
        }
        Ok(Ruling::Reserved(Reservation { wallet: wallet.id, ceiling_units: permit.ceiling_units, approval }))
    }
}
