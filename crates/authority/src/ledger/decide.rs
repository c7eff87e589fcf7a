//! The atomic step: each call of a group joins a purchase, reserves for a new one, or is denied.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use alloy_primitives::B256;
use bursar_gate::Permit;
use bursar_money::Value;
use bursar_receipt::{Action, Freezes};
use bursar_store::{StoreError, Tx};

use super::ledger_decision::{LedgerDecision, NewHold};
use super::notices::Notices;
use super::pauses::Pauses;
use super::purchases::{Candidates, Match, OpenAttempt};
use super::raises::Raises;
use super::recount::Coverage;
use super::revocations::Revoked;
use super::standing::Standing;
use super::totals::{RefusedPrice, Sums, TotalKey, Totals};
use super::turns::Turns;
use super::wallets::{Wallet, WalletKey};
use super::{approvals, echoes, freezes, persist, restores, spent_keys};
use crate::checked_proposal::CheckedProposal;
use crate::denial::Denial;
use crate::purchase::Purchase;
use crate::recent_denials::RecentDenials;

/// A decision with its signed receipt, or why there is none.
pub type DecideResult = Result<(LedgerDecision, String), Unrecorded>;

/// Why nothing has been recorded for a call. All but a repeat are to be decided again.
pub enum Unrecorded {
    /// It is a retry if the gateway behind one of these attempts has crashed.
    Gateways(Vec<OpenAttempt>),
    /// The policy's budgets have yet to count earlier payments.
    Recount,
    /// The wallet seems unable to pay, and may have been topped up since it was read.
    Funds,
    /// Its vendor has yet to answer too many payments.
    Turn,
    /// It is denied, as too many like it have been. It is to be counted.
    Repeat(Denial),
}

/// Decides each call in order, as if it were alone, and then writes each changed row once.
///
/// `recent` is not rolled back with the transaction. After a failure, denials are only counted a little sooner.
pub fn decide(
    tx: &mut Tx,
    proposals: &[Arc<CheckedProposal>],
    recent: &RecentDenials,
) -> Result<Vec<DecideResult>, StoreError> {
    let mut decisions = Vec::with_capacity(proposals.len());
    for same_policy in proposals.chunk_by(|one, next| one.policy_version() == next.policy_version()) {
        decisions.extend(decide_under_one_policy(tx, same_policy, recent)?);
    }
    Ok(decisions)
}

fn decide_under_one_policy(
    tx: &mut Tx,
    proposals: &[Arc<CheckedProposal>],
    recent: &RecentDenials,
) -> Result<Vec<DecideResult>, StoreError> {
    let earliest = proposals.iter().min_by_key(|checked| checked.time).expect("a chunk is never empty");
    let (policy, mut coverage) = (&earliest.decision_settings.policy, Coverage::load(tx)?);
    restores::check_signed(tx, proposals.iter().filter_map(|checked| checked.last_signed).collect(), earliest.time)?;
    let card_charges: Vec<_> = proposals.iter().flat_map(|checked| checked.card_charges()).collect();
    let budget_charges = proposals.iter().flat_map(|checked| &checked.verdict).flat_map(|permit| &permit.charges);
    let pausable = || proposals.iter().map(|checked| &**checked).filter(|it| it.decision_settings.pause_rules.is_on());
    let standing = Standing::load(tx, pausable().map(CheckedProposal::pause_scope))?;
    let mut batch = Batch {
        is_behind: restores::is_behind(tx)?,
        is_counted: coverage.advance(tx, policy, earliest.now)?,
        freezes: freezes::load(tx)?,
        pauses: if standing.has_pauses { Pauses::load(tx, pausable())? } else { Pauses::default() },
        turns: Turns::new(standing),
        revoked: Revoked::among(tx, proposals.iter().map(|it| (&it.action.principal, &it.credential)))?,
        candidates: Candidates::load(tx, &Vec::from_iter(proposals.iter().map(|checked| checked.retry)))?,
        spent_keys: spent_keys::among(tx, proposals.iter().map(|checked| checked.retry.key))?,
        totals: Totals::of(tx, budget_charges.chain(&card_charges))?,
        raises: Raises::load(tx, earliest.now)?,
        wallets: BTreeMap::new(),
        notices: Notices::default(),
    };
    let decide_one = |checked: &Arc<CheckedProposal>| match batch.decide_one(tx, checked)? {
        // A denial that opens an approval is always recorded. The limit on pending approvals bounds those.
        Ok(LedgerDecision::Denied(denial, None)) if !recent.should_record(checked, &denial) => {
            Ok(Err(Unrecorded::Repeat(denial)))
        }
        result => Ok(result),
    };
    let results = proposals.iter().map(decide_one).collect::<Result<Vec<_>, StoreError>>()?;

    let decided: Vec<_> =
        proposals.iter().zip(&results).filter_map(|(checked, it)| Some((&**checked, it.as_ref().ok()?))).collect();
    let mut receipts = persist::save_decisions(tx, &decided)?.into_iter();
    let reserved = decided.iter().filter(|(_, decision)| matches!(decision, LedgerDecision::Reserved(_)));
    if let Some(first) = reserved.map(|(checked, _)| checked.id).min() {
        coverage.note_missed(tx, first, policy.budgets())?;
        batch.wallets.values().try_for_each(|wallet| wallet.save_held(tx))?;
    }
    batch.candidates.save(tx, earliest.now)?;
    batch.totals.save(tx)?;
    batch.notices.save(tx)?;
    let mut with_receipt = |decision| (decision, receipts.next().expect("each decision was saved"));
    Ok(results.into_iter().map(|decision| decision.map(&mut with_receipt)).collect())
}

/// The part of the ledger that one group reads and changes.
struct Batch {
    is_behind: bool,
    /// Whether `totals` count every payment.
    is_counted: bool,
    freezes: Freezes,
    pauses: Pauses,
    turns: Turns,
    revoked: Revoked,
    candidates: Candidates,
    spent_keys: BTreeSet<B256>,
    totals: Totals,
    raises: Raises,
    wallets: BTreeMap<WalletKey, Wallet>,
    notices: Notices,
}

impl Batch {
    /// The checks, in order of precedence. A retry spends nothing more, so it comes before the policy.
    fn decide_one(
        &mut self,
        tx: &mut Tx,
        checked: &CheckedProposal,
    ) -> Result<Result<LedgerDecision, Unrecorded>, StoreError> {
        self.notices.begin_call(checked);
        let deny = |denial| Ok(Ok(LedgerDecision::Denied(denial, None)));
        let is_spent = self.spent_keys.contains(&checked.retry.key.digest);
        if let Some(denial) = self.denial_even_for_retries(checked) {
            let may_have_paid = is_spent || self.candidates.retried_by(checked.retry).any(Purchase::may_have_paid);
            return deny(denial.for_retry(may_have_paid));
        }
        if is_spent {
            return deny(Denial::key_is_spent());
        }
        // A retry of a payment that never left would be the first to pay the vendor, as a new purchase is.
        let is_first_sending = self.candidates.joins_only_unsent(checked);
        if is_first_sending && let Some(denial) = self.pauses.denial(checked) {
            return deny(denial);
        }
        if is_first_sending && self.must_wait(tx, checked)? {
            return Ok(Err(Unrecorded::Turn));
        }
        match self.candidates.join(checked) {
            Match::Retry(mut purchase, earlier) => {
                if is_first_sending {
                    self.note_first_sending(tx, checked, &purchase)?;
                }
                if purchase.echo_json.is_none() {
                    purchase.echo_json = echoes::load(tx, purchase.id)?;
                }
                return Ok(Ok(LedgerDecision::Joined(purchase, earlier)));
            }
            Match::Conflict => return deny(Denial::key_is_taken()),
            Match::Anothers => return deny(Denial::purchase_is_anothers()),
            Match::Fresh => {}
        }
        let elsewhere: Vec<_> = self.candidates.open_elsewhere(checked.retry).collect();
        match &checked.verdict {
            _ if !elsewhere.is_empty() && !checked.has_waited => Ok(Err(Unrecorded::Gateways(elsewhere))),
            Err(denial) => deny(denial.clone()),
            Ok(_) if !self.is_counted => Ok(Err(Unrecorded::Recount)),
            Ok(permit) => {
                if let Some(denial) = self.pauses.denial(checked) {
                    return deny(denial);
                }
                let payment = &checked.action.payment;
                let wallet = open_wallet(&mut self.wallets, tx, checked)?;
                if !checked.has_fresh_funds && (wallet.lacks_allowance(payment) || wallet.lacks_funds(payment.amount)) {
                    return Ok(Err(Unrecorded::Funds));
                }
                self.reserve(tx, checked, permit)
            }
        }
    }

    /// A trial does not wait, since its pause lets only one through.
    fn must_wait(&mut self, tx: &mut Tx, checked: &CheckedProposal) -> Result<bool, StoreError> {
        Ok(!self.pauses.covers(checked) && self.turns.must_wait(tx, checked)?)
    }

    fn note_first_sending(
        &mut self,
        tx: &mut Tx,
        checked: &CheckedProposal,
        purchase: &Purchase,
    ) -> Result<(), StoreError> {
        self.pauses.note_purchase(tx, checked, purchase.id)?;
        self.turns.note_purchase(tx, checked, purchase)
    }

    fn denial_even_for_retries(&self, checked: &CheckedProposal) -> Option<Denial> {
        // Screening has already refused it, before its vendor saw it. It is here only to be recorded.
        if checked.action.payment.is_unquoted() {
            return checked.verdict.as_ref().err().cloned();
        }
        if self.revoked.covers(&checked.action.principal, &checked.credential) {
            return Some(Denial::revoked(&checked.credential));
        }
        // A retry pays the payee of the purchase that it joins, whoever the vendor names now.
        let joined = self.candidates.retried_by(checked.retry).filter(|it| it.is_joined_by(checked));
        let mut payments =
            joined.map(|it| (&it.attribution.target, &it.action)).chain([(&checked.target, &checked.action)]);
        let stopping = |(target, action): (&String, &Action)| match &checked.credential.card {
            Some(card) if !card.allows(target) => Some(Denial::card_lacks_target(target)),
            _ => self.freezes.stopping(Some(checked.spender()), target, &[action.payment.pay_to]).map(Denial::frozen),
        };
        payments.find_map(stopping).or_else(|| self.is_behind.then(Denial::ledger_is_behind))
    }

    fn reserve(
        &mut self,
        tx: &mut Tx,
        checked: &CheckedProposal,
        permit: &Permit,
    ) -> Result<Result<LedgerDecision, Unrecorded>, StoreError> {
        let deny = |denial| Ok(Ok(LedgerDecision::Denied(denial, None)));
        let (Value { currency, micros }, payment) = (permit.value, &checked.action.payment);
        for (charge, card) in checked.card_charges().zip(checked.credential.card.iter().cycle()) {
            let used = self.totals.against(tx, &charge, checked.now)?.used();
            if used.saturating_add(micros) > charge.limit.micros {
                return deny(Denial::over_card(permit, card, &charge, used));
            }
        }
        let mut before = Vec::new();
        for charge in permit.charges.iter().map(|charge| self.raises.at(charge, checked.now)) {
            let sums = self.totals.against(tx, &charge, checked.now)?;
            if !sums.has_room(&charge, micros) {
                // A call that costs more than the whole limit does not show that the budget is used up.
                if micros <= charge.limit.micros {
                    self.totals.note_refusal(&charge, RefusedPrice { at: checked.now, micros });
                    self.notices.budget_refused(&charge, sums, checked.now);
                }
                return deny(Denial::over_budget(permit, &charge, sums));
            }
            before.push((charge, sums));
        }
        if let Some(objection) = &checked.objection {
            return deny(Denial::would_be_stopped(permit, objection));
        }

        let wallet = open_wallet(&mut self.wallets, tx, checked)?;
        if wallet.is_retired {
            self.notices.old_key_in_use(wallet, checked.now);
            return deny(Denial::wallet_is_retired(permit, wallet.key));
        }
        // This comes before asking for an approval, since the gateway may fall back to another offer.
        if wallet.lacks_allowance(payment) {
            return deny(Denial::allowance_is_too_low(permit, wallet.key));
        }

        let approval = match permit.needs_approval.then(|| approvals::look_up(tx, checked, permit)).transpose()? {
            None => None,
            Some(approvals::ApprovalStatus::Approved(id)) => Some(id),
            Some(approvals::ApprovalStatus::Refused(denial)) => return deny(denial),
            Some(approvals::ApprovalStatus::NotRequested) => {
                let (id, expires_at) = approvals::open(tx, checked, permit)?;
                self.notices.approval_wanted(checked, permit, &id, expires_at);
                let denial = Denial::awaits_approval(permit, id, expires_at);
                return Ok(Ok(LedgerDecision::Denied(denial, Some(expires_at))));
            }
        };

        if wallet.lacks_funds(payment.amount) {
            self.notices.wallet_empty(wallet, checked.now);
            return deny(Denial::wallet_is_empty(permit, wallet.key));
        }

        // This comes last, so that no call waits only to be denied.
        if self.must_wait(tx, checked)? {
            return Ok(Err(Unrecorded::Turn));
        }

        if let Some(id) = &approval {
            approvals::use_up(tx, id, checked.id)?;
        }
        let wallet = open_wallet(&mut self.wallets, tx, checked)?;
        wallet.hold(payment);
        let wallet = wallet.id;
        let mut totals = TotalKey::of(&permit.charges);
        totals.extend(checked.card_charges().map(|it| TotalKey(it.definition, it.key)));
        for key in &totals {
            self.totals.add(key, currency, checked.now, Sums::held(micros));
        }
        for (charge, sums) in before {
            self.notices.budget_charged(&charge, sums, micros, checked.now);
        }
        let mut purchase = Box::new(Purchase::first(checked, permit.ceiling_units));
        purchase.approval = approval.as_ref().and_then(|id| id.parse().ok());
        self.note_first_sending(tx, checked, &purchase)?;
        // Later calls of this group must find it, as they would in a later one.
        self.candidates.add(Purchase::clone(&purchase));
        Ok(Ok(LedgerDecision::Reserved(NewHold { wallet, purchase, approval, totals })))
    }
}

fn open_wallet<'a>(
    wallets: &'a mut BTreeMap<WalletKey, Wallet>,
    tx: &mut Tx,
    checked: &CheckedProposal,
) -> Result<&'a mut Wallet, StoreError> {
    let key = (&checked.action.payment).into();
    Ok(match wallets.entry(key) {
        Entry::Occupied(known) => known.into_mut(),
        Entry::Vacant(unknown) => unknown.insert(Wallet::open(tx, key, checked.now)?),
    })
}
