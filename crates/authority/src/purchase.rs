//! A purchase: one permitted action, and at most one transfer. Nothing here does I/O.

use alloy_primitives::B256;
use bursar_receipt::{Action, ApprovalId, Attribution, EarlierAttempts, Outcome, PaymentId, ReceiptId};

use crate::attempts::Attempts;
use crate::checked_proposal::CheckedProposal;
use crate::lineage::Lineage;
use crate::pause_scope::PauseScope;
use crate::retry::RetryKey;
use crate::state::State;

/// One permitted action, and all that a retry needs to repeat it.
#[derive(Clone)]
pub struct Purchase {
    pub id: ReceiptId,
    pub state: State,
    pub reserved_at: u64,
    /// When the ledger learned that it had settled.
    pub learned_at: Option<u64>,
    pub payment_id: PaymentId,
    pub attribution: Attribution,
    pub lineage: Lineage,
    pub action: Action,
    /// An [`Echo`](bursar_receipt::Echo). It is read from the ledger only when a retry joins.
    pub echo_json: Option<String>,
    pub ceiling_units: u128,
    /// The approval that it used.
    pub approval: Option<ApprovalId>,
    pub retry: RetryKey,
    pub attempts: Attempts,
    /// The transaction that the chain shows, once settled.
    pub transaction: Option<B256>,
}

impl Purchase {
    /// The purchase that a permitted call begins.
    pub fn first(checked: &CheckedProposal, ceiling_units: u128) -> Self {
        // A client may have given up unnoticed while it waited for a person. It has as long to come back for the result
        // as it would have had to use the approval.
        let unread_seconds = checked.retry.awaited_approval.map(|_| checked.decision_settings.use_seconds);
        Self {
            id: checked.id,
            state: State::Held,
            reserved_at: checked.now,
            learned_at: None,
            payment_id: checked.payment_id.clone(),
            attribution: checked.attribution(),
            lineage: checked.credential.card.as_ref().map(Into::into).unwrap_or_default(),
            action: checked.action.clone(),
            echo_json: Some(checked.echo_json.clone()),
            ceiling_units,
            approval: None,
            retry: checked.retry.key,
            attempts: Attempts { unread_seconds, ..Attempts::first(Some(checked.retry.arrival), checked.deadline) },
            transaction: None,
        }
    }

    /// Whether its payment may have been sent, and the chain has not shown that it can never settle.
    pub fn may_have_paid(&self) -> bool {
        self.state != State::Released && self.attempts.outcome() > Outcome::NeverSent
    }

    pub fn pause_scope(&self) -> PauseScope {
        PauseScope::of(&self.attribution.target, &self.action.principal, self.lineage.cards.iter().copied())
    }

    /// Starts another attempt, and returns what is known of the earlier ones.
    pub fn join(&mut self, checked: &CheckedProposal) -> EarlierAttempts {
        let attempts = &mut self.attempts;
        attempts.add(checked.retry.arrival, checked.deadline);
        EarlierAttempts {
            outcome: attempts.before_latest(),
            settled: self.state == State::Settled,
            transaction: self.transaction.or(attempts.claimed_transaction),
            reason: attempts.reason.clone(),
        }
    }
}
