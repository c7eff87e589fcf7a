//! A claim: the durable record that one authorization is buying one call.

mod admission;
mod announcements;
mod claims;
mod collection;
mod confirmation;
mod late;
mod lease;
mod notice;
mod order;
pub mod owed;
mod parts;
pub mod payers;
mod presence;
pub mod refunds;
mod request_kind;
pub mod results;
pub mod revenue;
pub mod row;
mod runs;
mod schedule;
mod sighting;
mod state;
mod summary;
mod tables;

use bursar_scheme::Obligation;
use bursar_wire::x402::Settlement;

pub use self::admission::{NewClaim, Outcome};
pub use self::claims::{Claims, RESULT_BYTES_PER_COMMIT};
pub use self::collection::Undelivered;
pub use self::lease::Lease;
pub use self::order::{Digest, Fingerprint, Flow, Order};
pub use self::request_kind::RequestKind;
pub use self::runs::PaidRun;
pub use self::sighting::{Anchor, Sighting};
pub use self::state::{Delivery, Event, NEVER_ARRIVED, Progress, State, Timing, Transfer, UNTRACED};
pub use self::tables::{NOBODY, SCHEMA, Tables};
use crate::refusal::{Code, Refusal, split_detail};

/// A claim as it was when it was read.
#[derive(Clone, Debug)]
pub struct Claim {
    pub id: i64,
    pub order: Order,
    pub progress: Progress,
    /// Rises with every change, so that a write based on an older reading changes nothing.
    pub fence: i64,
    /// The random id of the request that made the last change. It holds the lease, if there is one.
    pub owner: i64,
    /// The sale whose result this payment fetched, if it is `collected`.
    pub collected_sale: Option<i64>,
    /// Whether it was paid and the chain had not confirmed that, when the row was read.
    pub is_unconfirmed: bool,
    /// Until when a buyer who is being held, by any instance, is known to be connected.
    pub present_until_ms: Option<i64>,
    /// Set while what the chain has shown of it waits for finality.
    pub sighting: Option<Sighting>,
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
            State::Failed | State::Unpaid if self.progress.is_untraced() => (Code::SettlementUntraced, UNTRACED),
            State::Failed | State::Unpaid => (Code::SettlementFailed, "the payment was not made"),
            State::Interrupted => (Code::Interrupted, "the call was cut off"),
        };
        self.refusal_as(code, self.progress.reason.as_deref().map_or(otherwise, |reason| split_detail(reason).0))
    }

    /// A refusal that names this claim's transaction.
    pub fn refusal_as(&self, code: Code, cause: &str) -> Refusal {
        Refusal {
            transaction: self.progress.transaction,
            pending: (code == Code::SettlementPending)
                .then_some((self.order.obligation.network, self.order.obligation.payer)),
            is_collectable: code == Code::SettlementPending && self.order.fingerprint.payment_id.is_none(),
            ..code.because(cause)
        }
    }

    /// Whether it is not yet known if the money moved.
    pub fn is_in_doubt(&self) -> bool {
        matches!(self.progress.state, State::Settling | State::Unknown)
    }

    /// Whether it is paid for, may be, or has fetched the result of a sale that was.
    pub fn may_have_result(&self) -> bool {
        self.progress.state.is_paid() || self.is_in_doubt() || self.progress.state == State::Collected
    }

    /// Whether it is paid for, and nobody is fetching its result or running its tool.
    pub fn is_waiting(&self) -> bool {
        matches!((self.progress.state, self.progress.delivery), (State::Paid, _) | (State::Settled, Delivery::Waiting))
    }

    /// Whether another payment may take it: it is waiting, and no request that was held is about to fetch it.
    pub fn is_collectable(&self, now_ms: i64) -> bool {
        self.is_waiting() && self.present_until_ms.is_none_or(|until_ms| until_ms <= now_ms)
    }

    /// What the buyer is told of a payment that was made.
    pub fn settlement(&self) -> Settlement {
        let Obligation { instrument, network, payer, .. } = self.order.obligation;
        let amount = instrument.is_metered().then(|| self.progress.charge_units.to_string());
        Settlement { amount, ..Settlement::paid(network, payer, self.progress.transaction) }
    }
}
