//! The promises, checked at every event that could break one.

pub mod agreement;
mod budgets;
mod buying;
mod facts;
mod selling;

use std::fmt;

use bytes::Bytes;
use http::{Response, StatusCode};

use self::facts::Moment;
pub use self::{
    facts::{Client, Facts},
    selling::ran,
};
use crate::{
    cluster::Role,
    letter::{Heard, Letter, Site},
    world::World,
};

/// What a check guards.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Promise {
    /// Money spent plus money still spendable never exceeds a budget.
    P1,
    /// One receipt makes at most one transfer, and a retry cannot cost twice.
    P3,
    /// One authorization buys one call and is charged at most once.
    P6,
    /// Whoever paid can get the result, nobody gets it unpaid, and a failed tool costs nothing.
    P7,
    /// "Unknown" is never reported as "failed", and never answered with fresh terms.
    P8,
    /// Once the faults stop, the chain, the ledger and the sales say the same.
    Agreement,
    /// No role panics or hangs, and service resumes by itself.
    Service,
}

/// A broken promise.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Violation {
    /// Which.
    pub promise: Promise,
    /// How.
    pub detail: String,
}

type Checked = Result<(), Violation>;

impl Promise {
    pub(crate) fn broken(self, detail: String) -> Violation {
        Violation { promise: self, detail }
    }
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {}", self.promise, self.detail)
    }
}

macro_rules! require {
    ($promise:ident, $holds:expr, $($otherwise:tt)+) => {
        if !$holds {
            return Err($crate::checks::Promise::$promise.broken(format!($($otherwise)+)));
        }
    };
}
use require;

/// A request has left its sender.
pub fn sent(world: &World, letter: &Letter) -> Checked {
    let (Some(payment), facts) = (&letter.payment, &mut *world.facts.lock()) else { return Ok(()) };
    match (letter.to, &letter.call) {
        (Site::Tools, _) => Err(Promise::P6.broken("the paywall passed a payment on to the tool".into())),
        (Site::Role(Role::Facilitator), _) if payment.has_proof() => {
            Err(Promise::P7.broken("the facilitator was shown a payment's id or secret".into()))
        }
        (Site::Role(Role::Facilitator), _) if letter.path() == "/settle" => selling::submitted(world, facts, payment),
        (_, Some(call)) => match facts.jobs[call.item.job].client {
            Client::Agent { agent, has_key } => buying::paid(world, facts, call, payment, agent, has_key),
            Client::Buyer => Ok(()),
        },
        (_, None) => Ok(()),
    }
}

/// A request has reached a role.
pub fn arrived(world: &World) -> Moment {
    world.facts.lock().tick()
}

/// A role's answer has left it.
pub fn answered(world: &World, letter: &Letter, arrival: Moment, answer: &Response<Bytes>) -> Checked {
    require!(Service, answer.status() != StatusCode::INTERNAL_SERVER_ERROR, "{letter} was answered with a 500");
    let facts = &mut *world.facts.lock();
    match (letter.to, &letter.call) {
        (Site::Role(Role::Gateway), Some(call)) => buying::told(world, facts, call, arrival, &Heard::read(answer)),
        (Site::Role(Role::Paywall), Some(call)) => {
            selling::told(world, facts, letter, call, arrival, &Heard::read(answer))
        }
        (Site::Role(Role::Signer), _) => {
            buying::signed(facts, letter.request.body(), answer.body());
            Ok(())
        }
        (Site::Role(Role::Facilitator), _) => selling::reported(world, facts, letter, answer.body()),
        _ => Ok(()),
    }
}
