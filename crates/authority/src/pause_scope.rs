//! Whose purchases from a vendor are counted together. Nothing here does I/O.

use bursar_receipt::{CardId, Principal};
use serde::{Deserialize, Serialize};

/// All who buy from a vendor, or one agent with its cards, or one card with those under it. Each is a part of the one
/// before it.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct PauseScope {
    pub target: String,
    pub agent: Option<Principal>,
    /// Each was issued under the one before it.
    cards: Vec<CardId>,
}

impl PauseScope {
    /// The narrowest scope of a credential. `lineage` is its own card first, and is empty for a token.
    pub fn of(target: &str, agent: &Principal, lineage: impl Iterator<Item = CardId>) -> Self {
        let mut cards = Vec::from_iter(lineage);
        cards.reverse();
        Self { target: target.to_owned(), agent: Some(agent.clone()), cards }
    }

    pub fn card(&self) -> Option<CardId> {
        self.cards.last().copied()
    }

    /// The scope of all who buy from its vendor.
    pub fn whole_vendor(&self) -> Self {
        self.at_depth(0)
    }

    /// The scope of its agent, with all of that agent's cards.
    pub fn whole_agent(&self) -> Self {
        self.at_depth(1)
    }

    /// The scopes that contain it, from the vendor's to itself.
    pub fn with_wider(&self) -> impl Iterator<Item = Self> {
        (0..=self.depth()).map(|depth| self.at_depth(depth))
    }

    pub fn contains(&self, other: &Self) -> bool {
        self.target == other.target
            && (self.agent.is_none() || self.agent == other.agent)
            && other.cards.starts_with(&self.cards)
    }

    /// The agent or card, one level below it, that `inner` is within. `None` if `inner` is this very scope.
    pub fn part_with(&self, inner: &Self) -> Option<Self> {
        (inner.depth() > self.depth()).then(|| inner.at_depth(self.depth() + 1))
    }

    /// How the ledger stores it.
    pub fn key(&self) -> String {
        serde_json::to_string(self).expect("a scope is plain data")
    }

    fn depth(&self) -> usize {
        usize::from(self.agent.is_some()) + self.cards.len()
    }

    fn at_depth(&self, depth: usize) -> Self {
        let (agent, cards) = (self.agent.as_ref().filter(|_| depth > 0), &self.cards[..depth.saturating_sub(1)]);
        Self { target: self.target.clone(), agent: agent.cloned(), cards: cards.to_vec() }
    }
}
