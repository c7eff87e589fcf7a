//! The product's roles, and the steps at which one can crash.

use strum::IntoEnumIterator;

/// One of the product's five roles.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, strum::EnumIter)]
#[allow(missing_docs)]
pub enum Role {
    Gateway,
    Authority,
    Signer,
    Paywall,
    Facilitator,
}

/// A point just before or after a write or a message. To others, any crash looks like a crash at one of these.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::EnumIter)]
pub enum Step {
    /// A request has arrived.
    OnRequest,
    /// A write is about to be committed.
    BeforeWrite,
    /// A write is committed, and its caller does not know yet.
    AfterWrite,
    /// A request or a transaction is about to leave.
    BeforeSend,
    /// It has left.
    AfterSend,
    /// An answer is ready, and has not left.
    BeforeAnswer,
    /// It has left.
    AfterAnswer,
}

impl Role {
    pub(crate) fn steps(self) -> impl Iterator<Item = Step> {
        Step::iter().filter(move |step| match step {
            Step::BeforeWrite | Step::AfterWrite => self != Self::Gateway,
            Step::BeforeSend | Step::AfterSend => !matches!(self, Self::Authority | Self::Signer),
            Step::OnRequest | Step::BeforeAnswer | Step::AfterAnswer => true,
        })
    }
}
