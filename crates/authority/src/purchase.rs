//! A purchase: one permitted action, and at most one transfer. Nothing here does I/O.

use alloy_primitives::B256;
use bursar_receipt::{Action, Attribution, Earlier, Outcome, PaymentId, ReceiptId};

use crate::ask::Ask;
use crate::attempts::Attempts;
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
    pub action: Action,
    /// An [`Echo`](bursar_receipt::Echo). It is read from the ledger only when a retry joins.
    pub echo_json: Option<String>,
    pub ceiling_units: u128,
    pub retry: RetryKey,
    pub attempts: Attempts,
    /// The transaction that the chain shows, once settled.
    pub transaction: Option<B256>,
}

impl Purchase {
    /// The purchase that a permitted call begins.
    pub fn first(ask: &Ask, ceiling_units: u128) -> Self {
        Self {
            id: ask.id,
            state: State::Held,
            reserved_at: ask.now,
            learned_at: None,
            payment_id: ask.payment_id.clone(),
            attribution: ask.attribution(),
            action: ask.action.clone(),
            echo_json: Some(ask.echo_json.clone()),
            ceiling_units,
            retry: ask.retry.key,
            attempts: Attempts::first(Some(ask.retry.arrival), ask.deadline),
            transaction: None,
        }
    }

    /// Whether its payment may have left, and the chain has not ruled the transfer out.
    pub fn may_have_paid(&self) -> bool {
        self.state != State::Released && self.attempts.outcome() > Outcome::NeverSent
    }

    /// Starts another attempt, and says what is known of those before.
    pub fn join(&mut self, ask: &Ask) -> Earlier {
        let attempts = &mut self.attempts;
        attempts.add(ask.retry.arrival, ask.deadline);
        Earlier {
            outcome: attempts.before_latest(),
            settled: self.state == State::Settled,
            transaction: self.transaction.or(attempts.claimed_transaction),
            reason: attempts.reason.clone(),
        }
    }
}
