//! The life of a claim, as one pure function.
//!
//! ```text
//! settle last:   claimed ─▶ settling (result stored) ─▶ settled
//!                claimed ─▶ settled (result stored)                                  a metered charge of nothing
//! settle first:  claimed ─▶ settling ─▶ serving ─▶ settled (result stored) | unserved | cancelled
//! either:        claimed ─▶ failed | interrupted                                     nothing charged
//!                settling ◀▶ unknown ─▶ failed | settled | paid ─▶ serving | unserved
//!                unserved ─▶ settled | cancelled                                     the tool ended late; no refund yet
//!                any paid state ─▶ unpaid                                            the transfer never arrived
//! ```
//!
//! A payment that only fetches an earlier sale's result is `collected` from the start.

use std::time::Duration;

use bursar_chain::B256;
use serde::{Deserialize, Serialize};

use super::schedule::next_look_ms;
use super::{Flow, Order};
use crate::refusal::{split_detail, with_detail};

/// Where a sale stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::IntoStaticStr, strum::EnumString)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum State {
    /// The payment is being verified, or the tool is running.
    Claimed,
    /// `/settle` may have been sent.
    Settling,
    /// `/settle` did not report success, and the chain has not yet said what happened.
    Unknown,
    /// Settled first. The tool runs when the buyer repeats the call.
    Paid,
    /// Settled first, and the tool is running.
    Serving,
    /// Paid, and the result was stored or has been delivered.
    Settled,
    /// Paid, and there will be no result: a refund is owed.
    Unserved,
    /// Settled first, and stopped by its own buyer: no refund is owed.
    Cancelled,
    /// It was booked as paid, and the chain then showed that the transfer never arrived.
    Unpaid,
    /// Not charged: it fetched the result of an earlier sale, and is used up.
    Collected,
    /// Not charged: refused, answered with an error, or shown by the chain to be unpaid.
    Failed,
    /// Not charged: cut off while the tool may have run.
    Interrupted,
}

/// Whether a settled result has reached its buyer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr, strum::EnumString)]
#[strum(serialize_all = "lowercase")]
pub enum Delivery {
    Waiting,
    /// It is being sent. Only a sale with no payment id records this, since its payer's next payment must wait for it.
    Underway,
    Done,
}

/// The part of a claim that changes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Progress {
    pub state: State,
    pub delivery: Delivery,
    pub may_try_again: bool,
    /// What is to be taken and, once the chain has shown it, what was. A metered sale has 0 until its tool has run.
    pub charge_units: u128,
    pub transaction: Option<B256>,
    pub reason: Option<String>,
    /// The facilitator that reported success, if one did.
    pub reported_by: Option<String>,
    /// When the claim next needs attention: its lease ends, the chain is asked again, or its result is pruned.
    pub due_ms: Option<i64>,
}

/// A transfer that paid for a claim.
#[derive(Clone, Copy, Debug)]
pub struct Transfer {
    pub transaction: B256,
    pub units: u128,
}

/// What can happen to a claim.
#[derive(Clone, Debug)]
pub enum Event {
    /// There is nothing to charge for, and this is why.
    Failed(String),
    /// The tool gave no answer, and may have run.
    CutOff(String),
    /// The tool has succeeded, and this many units are owed. Unless that is 0, `/settle` is about to be sent.
    Charged(u128),
    /// `/settle` is about to be sent: again, or for a call that is settled first.
    Submitting,
    /// `/settle` said something other than success.
    Doubted { transaction: Option<B256>, reason: String },
    /// The money has moved.
    Paid(Transfer),
    /// The same, learned on sending `/settle` again. The sale then waits, as if recovery had found the transfer.
    PaidLate(Transfer),
    /// The chain shows that the money can never move, or that no transfer can ever be tied to this payment.
    Void(&'static str),
    /// The buyer has come back for what was paid.
    Returned,
    /// The tool of a call that was settled first has succeeded.
    Served,
    /// The same, but the store does not take its result, which is about to be sent anyway.
    SendingUnstored,
    /// The buyer of a call that was settled first has stopped it.
    Cancelled(String),
    /// The answer of such a call was being streamed to its buyer, and did not reach its end.
    BrokeOff(String),
    /// Such a call was cut off, and its effect is what is sold.
    EffectUnknown(String),
    /// The last byte of the result has left.
    Delivered,
    /// The buyer hung up before that.
    Abandoned,
    /// `due_ms` has passed.
    Due,
}

/// The spans that decide when a claim is due.
#[derive(Clone, Copy, Debug)]
pub struct Timing {
    pub lease: Duration,
    pub keep_results: Duration,
    pub clock_skew: Duration,
}

impl State {
    /// Whether the money has moved.
    pub fn is_paid(self) -> bool {
        matches!(self, Self::Paid | Self::Serving | Self::Settled | Self::Unserved | Self::Cancelled)
    }
}

impl Progress {
    pub fn claimed(Order { obligation, .. }: &Order, now_ms: i64, timing: &Timing) -> Self {
        let (state, delivery, due_ms) = (State::Claimed, Delivery::Waiting, Some(timing.lease_end_ms(now_ms)));
        let charge_units = if obligation.instrument.is_metered() { 0 } else { obligation.max_units };
        Self {
            state,
            delivery,
            may_try_again: false,
            charge_units,
            transaction: None,
            reason: None,
            reported_by: None,
            due_ms,
        }
    }

    /// Whether it ended as not paid, although the chain does not prove that nothing moved.
    pub fn is_untraced(&self) -> bool {
        self.reason.as_deref().is_some_and(|reason| reason.strip_prefix(NEVER_ARRIVED).unwrap_or(reason) == UNTRACED)
    }

    /// Whether the step to `next` leaves a sale unserved whose buyer paid in full and had nothing for the money.
    pub fn earns_automatic_refund(&self, next: &Self) -> bool {
        let reason = next.reason.as_deref().unwrap_or_default();
        let may_have_value = self.state == State::Settled
            || self.delivery == Delivery::Underway
            || [BROKE_OFF, EFFECT_UNKNOWN].iter().any(|opening| reason.starts_with(opening));
        // A payer could otherwise buy a refund's gas, and the tool's work, with a single unit.
        let is_underpaid = next.charge_units < self.charge_units;
        next.state == State::Unserved && next.charge_units > 0 && !may_have_value && !is_underpaid
    }

    /// The first and last state of a payment that fetched the result of `sale`.
    pub fn collected(sale: i64, order: &Order, now_ms: i64, timing: &Timing) -> Self {
        let reason = Some(format!("it fetched the result of sale {sale}"));
        let collected = Self { state: State::Collected, reason, ..Self::claimed(order, now_ms, timing) };
        Self { due_ms: Some(collected.next_due_ms(order, now_ms, timing)), ..collected }
    }

    /// The claim after `event`, or `None` if that cannot happen to it. A claim that is due and has no next state is over.
    pub fn after(&self, event: Event, order: &Order, now_ms: i64, timing: &Timing) -> Option<Self> {
        use State::*;
        let to = |state| Self { state, reason: None, ..self.clone() };
        let because = |state, reason: &str| {
            let (cause, detail) = split_detail(reason);
            Self { reason: Some(with_detail(cause, detail)), ..to(state) }
        };
        let unserved = |reason: &str| Self { delivery: Delivery::Waiting, ..because(Unserved, reason) };
        let settled = |delivery| Self { delivery, ..to(Settled) };
        // A buyer with an id can always ask again, so the delivery is recorded as done at once, which saves a write.
        let delivering =
            || settled(if order.fingerprint.payment_id.is_some() { Delivery::Done } else { Delivery::Underway });

        let paid = |Transfer { transaction, units }, next| Self {
            transaction: Some(transaction),
            charge_units: units,
            ..next
        };

        let next = match (self.state, event, order.flow) {
            (Claimed, Event::Failed(why), _) => Self { may_try_again: true, ..because(Failed, &why) },
            (Claimed, Event::CutOff(why), _) => because(Interrupted, &why),
            (Claimed, Event::Due, Flow::First) => Self { may_try_again: true, ..because(Failed, OWNER_GONE) },
            (Claimed, Event::Due, Flow::Last) => because(Interrupted, OWNER_GONE),
            (Claimed, Event::Charged(0), Flow::Last) => Self { charge_units: 0, ..delivering() },
            (Claimed, Event::Charged(charge_units), Flow::Last) => Self { charge_units, ..to(Settling) },
            (Claimed, Event::Submitting, Flow::First) => to(Settling),
            (Unknown, Event::Submitting, _) => Self { state: Settling, ..self.clone() },

            // A payer can ask a public facilitator to settle their own metered payment first, for a single unit.
            (Settling | Unknown | Settled, Event::Paid(transfer) | Event::PaidLate(transfer), _)
                if transfer.units < self.charge_units && self.delivery == Delivery::Waiting =>
            {
                let why = format!(
                    "the chain shows {} units paid of the {} that were charged",
                    transfer.units, self.charge_units
                );
                paid(transfer, because(Unserved, &why))
            }

            (Settling, Event::Doubted { transaction, reason }, _) => {
                Self { transaction: transaction.or(self.transaction), ..because(Unknown, &reason) }
            }
            (Settling, Event::Due, _) => because(Unknown, OWNER_GONE),
            (Settling, Event::Paid(transfer), Flow::Last) => paid(transfer, delivering()),
            (Settling, Event::Paid(transfer), Flow::First) => paid(transfer, to(Serving)),

            (Unknown, Event::Due, _) => self.clone(),
            (Unknown, Event::Paid(transfer), Flow::Last) | (Settling, Event::PaidLate(transfer), Flow::Last) => {
                paid(transfer, settled(Delivery::Waiting))
            }
            (Unknown, Event::Paid(transfer), Flow::First) | (Settling, Event::PaidLate(transfer), Flow::First) => {
                paid(transfer, to(Paid))
            }
            (Settling | Unknown, Event::Void(why), _) => {
                // The facilitator's answer stays in the record, since it may be why the payment was never made.
                let detail = self.reason.as_deref().and_then(|it| split_detail(it).1).filter(|_| why != UNTRACED);
                Self { transaction: None, ..because(Failed, &with_detail(why, detail)) }
            }

            (Paid, Event::Returned, _) => to(Serving),
            (Paid, Event::Due, _) => because(Unserved, "the buyer did not come back"),
            (Serving, Event::Served, _) => delivering(),
            (Serving, Event::SendingUnstored, _) => Self { delivery: Delivery::Underway, ..to(Serving) },
            (Serving, Event::Failed(why) | Event::CutOff(why), _) => unserved(&why),
            (Serving, Event::Cancelled(why), _) => because(Cancelled, &why),
            (Serving, Event::BrokeOff(why), _) => unserved(&format!("{BROKE_OFF}{why}")),
            (Serving, Event::EffectUnknown(why), _) => unserved(&format!("{EFFECT_UNKNOWN}{why}")),
            (Serving, Event::Due, _) if self.delivery == Delivery::Underway => unserved(GONE_WHILE_SENDING),
            (Serving, Event::Due, _) => unserved(OWNER_GONE),

            (state, Event::Void(why), _) if state.is_paid() => {
                let delivery = if self.delivery == Delivery::Done { Delivery::Done } else { Delivery::Waiting };
                Self { delivery, ..because(Unpaid, &format!("{NEVER_ARRIVED}{why}")) }
            }

            (Settled, Event::Returned, _) if self.delivery != Delivery::Done => delivering(),
            (Settled, Event::Delivered, _) if self.delivery == Delivery::Underway => settled(Delivery::Done),
            (Settled, Event::Abandoned, _) => settled(Delivery::Waiting),
            (Settled, Event::Due, _) if self.delivery == Delivery::Underway => settled(Delivery::Waiting),
            _ => return None,
        };
        Some(Self { due_ms: Some(next.next_due_ms(order, now_ms, timing)), ..next })
    }

    fn next_due_ms(&self, order: &Order, now_ms: i64, timing: &Timing) -> i64 {
        match (self.state, self.delivery) {
            (State::Claimed | State::Settling | State::Serving, _) | (_, Delivery::Underway) => {
                timing.lease_end_ms(now_ms)
            }
            (State::Unknown, _) => next_look_ms(order, now_ms, Duration::ZERO),
            _ => {
                let expiry_ms =
                    millis(Duration::from_secs(order.obligation.valid_before).saturating_add(timing.clock_skew));
                // One that failed before settlement has nothing to tell a retry, once its payment has expired.
                if self.may_try_again { expiry_ms } else { expiry_ms.max(now_ms + millis(timing.keep_results)) }
            }
        }
    }
}

impl Timing {
    pub fn lease_end_ms(&self, now_ms: i64) -> i64 {
        now_ms + millis(self.lease)
    }
}

/// The reason of a claim whose nonce was spent in a way that shows no transfer. It is stored, so it never changes.
pub const UNTRACED: &str = "the nonce was spent, and no transfer can be tied to it";

/// How the reason of an `unpaid` sale begins. It is stored too.
pub const NEVER_ARRIVED: &str = "the transfer never arrived: ";

const OWNER_GONE: &str = "the paywall stopped during the call";
const GONE_WHILE_SENDING: &str = "the paywall stopped while it was sending the result, which may have arrived";
const BROKE_OFF: &str = "the answer broke off after a part of it had been sent: ";
pub(super) const EFFECT_UNKNOWN: &str = "the call was cut off, and may have had its effect: ";

fn millis(span: Duration) -> i64 {
    span.as_millis().try_into().unwrap_or(i64::MAX)
}
