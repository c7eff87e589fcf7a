//! One life of one instance of a role, and the steps at which it can end.

use std::future::pending;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use bursar_host::Tasks;
use bursar_store::{Access, Fault as StoreFault};
use strum::IntoEnumIterator;

use crate::fault::Fault;
use crate::tally::Kind;
use crate::world::World;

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

/// A moment next to something that others can see. A crash anywhere else looks like a crash at one of these.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::EnumIter)]
pub enum Step {
    /// A request has arrived.
    OnRequest,
    /// A write is about to be committed.
    BeforeWrite,
    /// A write is committed, and its caller has not heard.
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

pub struct Process {
    pub world: Arc<World>,
    pub role: Role,
    pub instance: usize,
    pub tasks: Tasks,
    is_dead: AtomicBool,
}

impl Process {
    pub(super) fn new(world: Arc<World>, role: Role, instance: usize) -> Arc<Self> {
        Arc::new(Self { world, role, instance, tasks: Tasks::default(), is_dead: AtomicBool::new(false) })
    }

    /// Passes a step, or dies there and never returns.
    pub async fn step(&self, step: Step) {
        if !self.survives(step) {
            pending::<()>().await;
        }
    }

    /// Ends it at once. It comes back after a while, with nothing but its database.
    pub fn kill(&self) {
        if !self.is_dead.swap(true, Relaxed) {
            self.world.note((), format_args!("{:?} {} is down", self.role, self.instance));
            self.tasks.kill();
            super::restart(&self.world, self.role, self.instance);
        }
    }

    /// What becomes of a read or a write. The task that dies in one runs on to its next pause, so the dead are refused.
    pub(super) fn store_fault(&self, access: Access) -> Option<StoreFault> {
        let (world, writes) = (&self.world, access == Access::Write);
        if self.is_dead.load(Relaxed) || writes && !self.survives(Step::BeforeWrite) {
            return Some(StoreFault::BeforeCommit);
        }
        if world.cluster.is_store_away(self.role) || world.strikes(Fault::StoreError) {
            return Some(StoreFault::BeforeCommit);
        }
        if writes && (!self.survives(Step::AfterWrite) || world.strikes(Fault::StoreAckLost)) {
            return Some(StoreFault::AfterCommit);
        }
        if world.strikes(Fault::StoreStall) {
            return Some(StoreFault::Slow(world.dice.millis(500..12_000)));
        }
        // With no pause, nothing could come between a read and the write that rests on it.
        world.dice.one_in(2).then(|| StoreFault::Slow(world.dice.millis(1..4)))
    }

    fn survives(&self, step: Step) -> bool {
        let world = &self.world;
        if !self.is_dead.load(Relaxed) && (world.cluster.is_aimed_at(self.role, step) || world.strikes(Fault::Crash)) {
            world.count(Kind::Crash(self.role, step));
            self.kill();
        }
        !self.is_dead.load(Relaxed)
    }
}
