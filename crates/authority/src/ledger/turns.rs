//! Whether a call may pay now, or must wait for its vendor to answer earlier payments.
//!
//! A pause counts only payments that have failed, which is too late for those that leave together. So a call waits if
//! it would be refused were the unanswered ones to fail. But a slow vendor looks the same as one that will never answer,
//! and a call that waited for it could outlast its client. So the gateway ends that wait after a few seconds, and only
//! payments that their agents have given up on hold a call for longer.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use bursar_receipt::SLOW_ANSWER_MS;
use bursar_store::{StoreError, Tx};

use super::failures;
use super::standing::Standing;
use super::unanswered::{self, Unanswered};
use crate::checked_proposal::CheckedProposal;
use crate::pause_rules::{RESULTS_TO_TRUST, is_own_purchase};
use crate::pause_scope::PauseScope;
use crate::purchase::Purchase;

/// The unanswered payments that may hold up a group of calls.
pub struct Turns {
    standing: Standing,
    /// Under the scope of a vendor or an agent, once they have been needed.
    unanswered: BTreeMap<PauseScope, Vec<Unanswered>>,
}

impl Turns {
    pub fn new(standing: Standing) -> Self {
        Self { standing, unanswered: BTreeMap::new() }
    }

    /// Whether a call that would send a payment for the first time must wait.
    pub fn must_wait(&mut self, tx: &mut Tx, checked: &CheckedProposal) -> Result<bool, StoreError> {
        let (rules, is_on_probation) = (checked.decision_settings.pause_rules, self.is_on_probation(checked));
        if !rules.is_on() || (!is_on_probation && self.standing.awaiting.is_empty()) {
            return Ok(false);
        }
        let spender = checked.pause_scope();
        let is_exempt = !is_on_probation && !self.standing.awaiting.contains(&spender.whole_agent());
        if is_exempt || is_own_purchase(&checked.action.request.name) {
            return Ok(false);
        }
        let (is_failing, results) = (self.standing.is_failing(&spender), self.standing.results(&checked.target));
        for scope in spender.with_wider().filter(|scope| is_on_probation || scope.agent.is_some()) {
            let open =
                Vec::from_iter(self.around(tx, &scope, checked)?.iter().filter(|it| scope.contains(&it.spender)));
            if open.is_empty() {
                break;
            }
            let mut failures = if is_failing { failures::behind(tx, &scope)? } else { Vec::new() };
            failures.retain(|it| it.spared_units < checked.action.payment.amount);
            // Other agents' hang-ups say too little of a vendor to hold a call for long.
            let given_up = if scope.agent.is_some() { given_up(&open, checked.now) } else { Vec::new() };
            if !given_up.is_empty() && rules.is_full(&scope, &failures, &given_up, 0) {
                return Ok(true);
            }
            let open = Vec::from_iter(open.iter().map(|it| &it.spender));
            if is_on_probation
                && !checked.sender.has_waited_for_turn
                && rules.is_full(&scope, &failures, &open, results)
            {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// The latest attempt at `purchase` may now send its payment for the first time.
    pub fn note_purchase(
        &mut self,
        tx: &mut Tx,
        checked: &CheckedProposal,
        purchase: &Purchase,
    ) -> Result<(), StoreError> {
        if !checked.decision_settings.pause_rules.is_on() || !self.is_on_probation(checked) {
            return Ok(());
        }
        let Some(mut payment) = Unanswered::of(purchase, checked.now) else { return Ok(()) };
        payment.is_hasty = checked.sender.is_hasty && checked.sender.gives_up_silently;
        let (scopes, rules) =
            ([payment.spender.whole_vendor(), payment.spender.whole_agent()], checked.decision_settings.pause_rules);
        // One that goes on after its wait adds nothing to what holds up the next.
        if checked.sender.has_waited_for_turn && self.around(tx, &scopes[0], checked)?.len() >= rules.most_at_once() {
            return Ok(());
        }
        for scope in &scopes {
            self.around(tx, scope, checked)?.push(payment.clone());
        }
        payment.save(tx)
    }

    fn is_on_probation(&self, checked: &CheckedProposal) -> bool {
        self.standing.results(&checked.target) < RESULTS_TO_TRUST
    }

    /// Those of the vendor if `scope` is for all, and otherwise those of its agent.
    fn around(
        &mut self,
        tx: &mut Tx,
        scope: &PauseScope,
        checked: &CheckedProposal,
    ) -> Result<&mut Vec<Unanswered>, StoreError> {
        // That is more than one agent can have, and so enough to show that several fill the vendor.
        let limit = 4 * checked.decision_settings.pause_rules.most_at_once();
        Ok(match self.unanswered.entry(if scope.agent.is_some() { scope.whole_agent() } else { scope.clone() }) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(unknown) => unknown.insert(match scope.agent {
                Some(_) => unanswered::of_agent(tx, &scope.whole_agent(), checked.now)?,
                None => unanswered::of_vendor(tx, &scope.target, checked.now, limit)?,
            }),
        })
    }
}

/// The spenders of the payments that nobody waits for. `open` is oldest first.
///
/// A hasty client does not say when it gives up. Calls of its that began one by one, each a timeout after the last, are
/// taken to have been given up. Of those that began together only one is.
fn given_up<'a>(open: &[&'a Unanswered], now: u64) -> Vec<&'a PauseScope> {
    let mut next_began_at = now;
    let is_given_up = |payment: &&&Unanswered| {
        let has_timed_out = payment.is_hasty && payment.began_at + SLOW_ANSWER_MS / 1000 <= next_began_at;
        if has_timed_out {
            next_began_at = payment.began_at;
        }
        has_timed_out || payment.is_abandoned
    };
    open.iter().rev().filter(is_given_up).map(|it| &it.spender).collect()
}
