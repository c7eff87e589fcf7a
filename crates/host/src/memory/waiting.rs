//! The answers that wait for room, and the few that may go past the budget so that the wait always ends.
//!
//! Answers that are each half read could fill the budget and wait for one another for ever. So one request of an owner,
//! and a few of a role, are given an *overdraft*, with which they never wait. Each role has its own, since a gateway may
//! be reading the very answer that a paywall in the same process holds.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use tokio::sync::Notify;

use super::shares::{Owner, Purpose};

/// How many a role has for paid answers, and as many for unpaid ones. No one owner can take them all.
const OVERDRAFTS: usize = 2;

/// The answers of one owner that are paid for, or those that are not.
pub(super) type Line = (Owner, Purpose);

/// A request's number, which says how old it is, and a number that tells its answers apart.
pub(super) type Ticket = (u64, u64);

#[derive(Default)]
pub(super) struct Waiting {
    waiters: BTreeMap<Ticket, (Line, Arc<Notify>)>,
    overdrafts: BTreeMap<u64, Line>,
}

impl Waiting {
    pub fn join(&mut self, ticket: Ticket, line: Line, wake: Arc<Notify>) {
        self.waiters.insert(ticket, (line, wake));
    }

    pub fn leave(&mut self, ticket: Ticket) {
        self.waiters.remove(&ticket);
        self.wake();
    }

    /// Room goes to the oldest request first. Shared evenly, it would leave every answer unfinished.
    pub fn is_first(&self, request: u64, line: &Line) -> bool {
        self.older_than(request).all(|other| other != line)
    }

    pub fn has_overdraft(&self, request: u64) -> bool {
        self.overdrafts.contains_key(&request)
    }

    /// Gives the request an overdraft, if one is free and no older request could take it.
    pub fn take_overdraft(&mut self, request: u64, line: &Line) -> bool {
        let is_rival = |other: &&Line| other.0.role == line.0.role && other.1 == line.1;
        let has_none = |line: &Line| self.overdrafts.values().all(|other| other != line);
        let is_given = has_none(line)
            && self.overdrafts.values().filter(is_rival).count() < OVERDRAFTS
            && !self.older_than(request).filter(is_rival).any(has_none);
        if is_given {
            self.overdrafts.insert(request, line.clone());
        }
        is_given
    }

    pub fn end_overdraft(&mut self, request: u64) {
        self.overdrafts.remove(&request);
    }

    /// Wakes the first of each line.
    pub fn wake(&self) {
        let mut seen = BTreeSet::new();
        for ((request, _), (line, wake)) in &self.waiters {
            if seen.insert(line) || self.has_overdraft(*request) {
                wake.notify_one();
            }
        }
    }

    fn older_than(&self, request: u64) -> impl Iterator<Item = &Line> {
        self.waiters.range(..(request, 0)).map(|(_, (line, _))| line)
    }
}
