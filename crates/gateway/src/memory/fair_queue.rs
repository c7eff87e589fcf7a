//! An order of eviction in which the agent that takes the most room loses its entries first.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use bursar_receipt::Principal;

/// Of one agent's entries, the least goes first. No two agents have the same entry.
pub struct FairQueue<Entry> {
    agents: BTreeMap<Principal, Share<Entry>>,
    /// Each agent, by its weight and then by its first entry.
    order: BTreeMap<(Reverse<usize>, Entry), Principal>,
    weight: usize,
}

struct Share<Entry> {
    entries: BTreeSet<Entry>,
    weight: usize,
}

impl<Entry: Ord + Copy> FairQueue<Entry> {
    pub fn insert(&mut self, agent: &Principal, entry: Entry, weight: usize) {
        self.change(agent, |share| {
            share.entries.insert(entry);
            share.weight += weight;
        });
    }

    /// `weight` is what the entry was inserted with.
    pub fn remove(&mut self, agent: &Principal, entry: Entry, weight: usize) {
        self.change(agent, |share| {
            share.entries.remove(&entry);
            share.weight -= weight;
        });
    }

    /// The entry to evict next, and whose it is.
    pub fn first(&self) -> Option<(Entry, &Principal)> {
        self.order.first_key_value().map(|((_, entry), agent)| (*entry, agent))
    }

    /// Of this agent's entries, the one to evict next.
    pub fn first_of(&self, agent: &Principal) -> Option<Entry> {
        self.agents.get(agent)?.entries.first().copied()
    }

    /// The sum of the entries' weights.
    pub fn weight(&self) -> usize {
        self.weight
    }

    fn change(&mut self, agent: &Principal, change: impl FnOnce(&mut Share<Entry>)) {
        let mut share = self.agents.remove(agent).unwrap_or(Share { entries: BTreeSet::new(), weight: 0 });
        if let Some(first) = share.entries.first() {
            self.order.remove(&(Reverse(share.weight), *first));
        }
        self.weight -= share.weight;
        change(&mut share);
        self.weight += share.weight;
        if let Some(first) = share.entries.first() {
            self.order.insert((Reverse(share.weight), *first), agent.clone());
            self.agents.insert(agent.clone(), share);
        }
    }
}

impl<Entry> Default for FairQueue<Entry> {
    fn default() -> Self {
        Self { agents: BTreeMap::new(), order: BTreeMap::new(), weight: 0 }
    }
}
