//! The atomic step: each call of a group joins a purchase, reserves for a new one, or is denied.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::Arc;

use bursar_gate::Permit;
use bursar_money::Value;
use bursar_receipt::{Action, Freezes};
use bursar_store::{StoreError, Tx};

use super::notices::Notices;
use super::purchases::{Candidates, Match, OpenAttempt};
use super::recount::Coverage;
use super::ruling::{NewHold, Ruling};
use super::totals::{Sums, TotalKey, Totals};
use super::wallets::{Wallet, WalletKey};
use super::{approvals, echoes, filing, freezes, restores};
use crate::ask::{Ask, Denial};
use crate::purchase::Purchase;

/// A ruling with its signed receipt, or what must happen before the call can be ruled on.
pub type Ruled = Result<(Ruling, String), Postponed>;

/// Why a call has no ruling yet. Nothing of it has been recorded.
pub enum Postponed {
    /// It is a retry if the gateway behind one of these attempts has crashed.
    Gateways(Vec<OpenAttempt>),
    /// The policy's budgets have yet to count earlier payments.
    Recount,
}

/// Rules on each call in turn, as if it were alone, and then writes each changed row once.
pub fn decide(tx: &mut Tx, asks: &[Arc<Ask>]) -> Result<Vec<Ruled>, StoreError> {
    let mut decisions = Vec::with_capacity(asks.len());
    for same_policy in asks.chunk_by(|one, next| one.policy_version() == next.policy_version()) {
        decisions.extend(decide_under_one_policy(tx, same_policy)?);
    }
    Ok(decisions)
}

fn decide_under_one_policy(tx: &mut Tx, asks: &[Arc<Ask>]) -> Result<Vec<Ruled>, StoreError> {
    let earliest = asks.iter().min_by_key(|ask| ask.time).expect("a chunk is never empty");
    let (policy, mut coverage) = (&earliest.procedure.policy, Coverage::load(tx)?);
    restores::compare(tx, asks.iter().filter_map(|ask| ask.last_signed).collect(), earliest.time)?;
    let mut group = Group {
        is_behind: restores::is_behind(tx)?,
        is_counted: coverage.advance(tx, policy, earliest.now)?,
        freezes: freezes::load(tx)?,
        candidates: Candidates::load(tx, &Vec::from_iter(asks.iter().map(|ask| ask.retry)))?,
        totals: Totals::of(tx, asks.iter().flat_map(|ask| &ask.verdict).flat_map(|permit| &permit.charges))?,
        wallets: BTreeMap::new(),
        notices: Notices::default(),
    };
    let rulings = asks.iter().map(|ask| group.rule(tx, ask)).collect::<Result<Vec<_>, _>>()?;

    let ruled: Vec<_> = asks.iter().zip(&rulings).filter_map(|(ask, it)| Some((&**ask, it.as_ref().ok()?))).collect();
    let mut receipts = filing::file(tx, &ruled)?.into_iter();
    let reserved = ruled.iter().filter(|(_, ruling)| matches!(ruling, Ruling::Reserved(_)));
    if let Some(first) = reserved.map(|(ask, _)| ask.id).min() {
        coverage.note_missed(tx, first, policy.budgets())?;
    }
    group.candidates.save(tx, earliest.now)?;
    group.totals.save(tx)?;
    group.wallets.values().try_for_each(|wallet| wallet.save_held(tx))?;
    group.notices.save(tx)?;
    let mut with_receipt = |ruling| (ruling, receipts.next().expect("each ruling was filed"));
    Ok(rulings.into_iter().map(|ruling| ruling.map(&mut with_receipt)).collect())
}

/// The part of the ledger that one group reads and changes.
struct Group {
    is_behind: bool,
    /// Whether `totals` count every payment.
    is_counted: bool,
    freezes: Freezes,
    candidates: Candidates,
    totals: Totals,
    wallets: BTreeMap<WalletKey, Wallet>,
    notices: Notices,
}

impl Group {
    /// The checks, in order of precedence. A retry spends nothing more, so it comes before the policy.
    fn rule(&mut self, tx: &mut Tx, ask: &Ask) -> Result<Result<Ruling, Postponed>, StoreError> {
        let deny = |denial| Ok(Ok(Ruling::Denied(denial, None)));
        if let Some(denial) = self.stops_retries_too(ask) {
            return deny(denial.of_a_retry(self.candidates.retried_by(ask.retry).any(Purchase::may_have_paid)));
        }
        match self.candidates.join(ask) {
            Match::Retry(mut purchase, earlier) => {
                if purchase.echo_json.is_none() {
                    purchase.echo_json = echoes::load(tx, purchase.id)?;
                }
                return Ok(Ok(Ruling::Joined(purchase, earlier)));
            }
            Match::Conflict => return deny(Denial::key_is_taken()),
            Match::Fresh => {}
        }
        let elsewhere: Vec<_> = self.candidates.open_elsewhere(ask.retry).collect();
        match &ask.verdict {
            _ if !elsewhere.is_empty() && !ask.has_waited => Ok(Err(Postponed::Gateways(elsewhere))),
            Err(denial) => deny(denial.clone()),
            Ok(_) if !self.is_counted => Ok(Err(Postponed::Recount)),
            Ok(permit) => self.reserve(tx, ask, permit).map(Ok),
        }
    }

    fn stops_retries_too(&self, ask: &Ask) -> Option<Denial> {
        // It was refused before its vendor saw it, and is here only to go on record.
        if ask.action.payment.is_unquoted() {
            return ask.verdict.as_ref().err().cloned();
        }
        // A retry pays the payee of the purchase that it joins, whoever the vendor names now.
        let joined = self.candidates.retried_by(ask.retry).filter(|it| it.is_joined_by(ask));
        let mut payments = joined.map(|it| (&it.attribution.target, &it.action)).chain([(&ask.target, &ask.action)]);
        let stopping = |(target, action): (&String, &Action)| {
            self.freezes.stopping(Some(&action.principal), target, &[action.payment.pay_to])
        };
        payments.find_map(stopping).map(Denial::frozen).or_else(|| self.is_behind.then(Denial::ledger_is_behind))
    }

    fn reserve(&mut self, tx: &mut Tx, ask: &Ask, permit: &Permit) -> Result<Ruling, StoreError> {
        let (Value { currency, micros }, payment) = (permit.value, &ask.action.payment);
        let mut used_before = Vec::new();
        for charge in &permit.charges {
            let used = self.totals.against(tx, charge, ask.now)?.used();
            if used.saturating_add(micros) > charge.limit.micros {
                self.notices.budget_refused(charge, used, micros, ask.now);
                return Ok(Ruling::Denied(Denial::over_budget(permit, charge, used), None));
            }
            used_before.push(used);
        }
        if let Some(objection) = &ask.objection {
            return Ok(Ruling::Denied(Denial::would_be_stopped(permit, objection), None));
        }

        let wallet = match self.wallets.entry(payment.into()) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(unknown) => unknown.insert(Wallet::open(tx, payment.into(), ask.now)?),
        };
        // Before anyone is asked to approve it, since the gateway may take another offer instead.
        if wallet.lacks_allowance(payment) {
            return Ok(Ruling::Denied(Denial::allowance_is_too_low(permit, wallet.key), None));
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

        if wallet.lacks(payment.amount) {
            self.notices.wallet_empty(wallet.key, ask.now);
            return Ok(Ruling::Denied(Denial::wallet_is_empty(permit, wallet.key), None));
        }

        if let Some(id) = &approval {
            approvals::use_up(tx, id, ask.id)?;
        }
        wallet.hold(payment);
        for key in TotalKey::of(&permit.charges) {
            self.totals.add(&key, currency, ask.now, Sums::held(micros));
        }
        for (charge, used) in permit.charges.iter().zip(used_before) {
            self.notices.budget_charged(charge, used, micros, ask.now);
        }
        let purchase = Box::new(Purchase::first(ask, permit.ceiling_units));
        // Later calls of this group must find it, as they would in a later one.
        self.candidates.add(Purchase::clone(&purchase));
        Ok(Ruling::Reserved(NewHold { wallet: wallet.id, purchase, approval }))
    }
}
