//! A purchase: one permitted action, and at most one transfer. Nothing here does I/O.

use alloy_primitives::B256;
use bursar_receipt::{Action, Attribution, Earlier, Outcome, PaymentId, ReceiptId};
use serde::{Deserialize, Serialize};

use crate::{ask::Ask, attempts::Attempts, ledger::totals::Sums, retry::RetryKey};

/// Where a payment stands. Only the chain moves one on from `Held`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display, strum::EnumString)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum State {
    /// Reserved, and perhaps signed and spendable. It counts against its budgets.
    Held,
    /// The chain shows the transfer. It counts against its budgets.
    Settled,
    /// The chain shows that the transfer can never happen.
    Released,
    /// It was refused, and nothing was reserved.
    Denied,
}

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
    /// An [`Echo`](bursar_receipt::Echo). It stays text, since only a retry reads it.
    pub echo_json: String,
    pub ceiling_units: u128,
    pub retry: RetryKey,
    pub attempts: Attempts,
    /// The transaction that the chain shows, once settled.
    pub transaction: Option<B256>,
}

impl State {
    /// What a payment worth `micros` adds to each of its budgets while it is in this state.
    pub(crate) fn counts(self, micros: u64) -> Sums {
        let micros = i64::try_from(micros).unwrap_or(i64::MAX);
        match self {
            Self::Held => Sums { held: micros, settled: 0 },
            Self::Settled => Sums { held: 0, settled: micros },
            Self::Released | Self::Denied => Sums::default(),
        }
    }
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
            echo_json: ask.echo_json.clone(),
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
