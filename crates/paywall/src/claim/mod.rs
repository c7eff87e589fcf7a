//! A claim: the durable record that one authorization is buying one call.

mod attendance;
mod claims;
mod collection;
mod confirmation;
mod lease;
mod row;
mod standing;
mod state;
mod table;

use bursar_chain::{B256, Hold, Since};
use bursar_money::{Address, Network, Value};
use bursar_scheme::{Instrument, Obligation};
use bursar_wire::x402::Settlement;

use crate::refusal::{Code, Refusal};
pub use claims::Claims;
pub use collection::Undelivered;
pub use lease::Lease;
pub use row::read;
pub use standing::{Attempt, Standing};
pub use state::{Delivery, Event, Flow, Progress, State, Timing};
pub use table::{NOBODY, NewClaim, Outcome, SCHEMA, Table};

/// A SHA-256 hash.
pub type Digest = [u8; 32];

/// A row of the table.
#[derive(Clone, Debug)]
pub struct Claim {
    pub id: i64,
    pub order: Order,
    pub progress: Progress,
    /// Rises with every change, so that a write based on an older reading changes nothing.
    pub fence: i64,
    /// The random number of whoever made the last change, and holds the lease if there is one.
    pub owner: i64,
    /// The sale whose result this payment fetched, if it is `collected`.
    pub collected_sale: Option<i64>,
    /// Whether it was paid and the chain had not confirmed that, when the row was read.
    pub is_unconfirmed: bool,
    /// Until when a buyer who is being held, by any instance, is known to be connected.
    pub attended_until_ms: Option<i64>,
}

/// What the token contract lets happen only once.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Key {
    pub network: Network,
    pub asset: Address,
    pub payer: Address,
    pub nonce: B256,
}

/// The part of a claim that never changes: which payment, for which call.
#[derive(Clone, Debug)]
pub struct Order {
    pub key: Key,
    pub attempt: Attempt,
    pub tool: String,
    pub pay_to: Address,
    pub amount_units: u128,
    pub value: Value,
    pub valid_before: u64,
    pub flow: Flow,
    pub claimed_at_ms: i64,
}

impl Claim {
    /// The answer to a request for this claim that cannot have its result now.
    pub fn refusal(&self) -> Refusal {
        let (code, otherwise) = match self.progress.state {
            State::Claimed | State::Paid | State::Serving | State::Settled => {
                (Code::PaymentInProgress, "another request is using this payment")
            }
            State::Settling | State::Unknown => (Code::SettlementPending, "the payment is being settled"),
            State::Unserved => (Code::PaidUnserved, "the tool failed"),
            State::Cancelled => (Code::Cancelled, "the buyer cancelled the call"),
            State::Collected => (Code::Replay, "this authorization has been used"),
            State::Failed | State::Unpaid => (Code::SettlementFailed, "the payment was not made"),
            State::Interrupted => (Code::Interrupted, "the call was cut off"),
        };
        self.refusal_as(code, self.progress.reason.as_deref().unwrap_or(otherwise))
    }

    /// A refusal that names this claim's transaction.
    pub fn refusal_as(&self, code: Code, cause: &str) -> Refusal {
        Refusal {
            transaction: self.progress.transaction,
            pending: (code == Code::SettlementPending).then_some((self.order.key.network, self.order.key.payer)),
            is_collectable: code == Code::SettlementPending && self.order.attempt.payment_id.is_none(),
            ..code.because(cause)
        }
    }

    /// Whether it is not yet known if the money moved.
    pub fn is_in_doubt(&self) -> bool {
        matches!(self.progress.state, State::Settling | State::Unknown)
    }

    /// Whether it is paid for, and nobody is fetching its result or running its tool.
    pub fn is_waiting(&self) -> bool {
        matches!((self.progress.state, self.progress.delivery), (State::Paid, _) | (State::Settled, Delivery::Waiting))
    }

    /// Whether another payment may take it: it is waiting, and no request that was held is about to fetch it.
    pub fn is_collectable(&self, now_ms: i64) -> bool {
        self.is_waiting() && self.attended_until_ms.is_none_or(|until_ms| until_ms <= now_ms)
    }

    /// What the buyer is told of a payment that was made.
    pub fn settlement(&self) -> Settlement {
        Settlement::paid(self.order.key.network, self.order.key.payer, self.progress.transaction)
    }
}

impl Order {
    /// The transfer to look for on chain.
    pub fn authorization(&self) -> Hold {
        let Key { network, asset, payer, nonce } = self.key;
        let (pay_to, max_units, valid_before) = (self.pay_to, self.amount_units, self.valid_before);
        let instrument = Instrument::Eip3009;
        let obligation =
            Obligation { instrument, network, asset, payer, pay_to, max_units, valid_after: 0, valid_before, nonce };
        Hold { obligation, since: Since::Time(self.claimed_at_ms.unsigned_abs() / 1000) }
    }
}
