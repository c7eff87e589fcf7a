//! Lasting faults that an operator must mend. A role raises one while it holds, and clears it when it has passed.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

/// What is wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TroubleKind {
    /// The authority cannot bring its ledger into line with a chain, so payments stay held.
    ReconcilerStalled,
    /// The authority cannot read a wallet's balance.
    BalanceStale,
    /// The facilitator's relayer has too little for gas.
    RelayerEmpty,
    /// The paywall's facilitator will not settle.
    FacilitatorRefusing,
    /// A facilitator has rejected a listing for its bazaar.
    ListingRejected,
}

/// One lasting fault.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Trouble {
    /// What is wrong.
    pub kind: TroubleKind,
    /// With what, such as a network or a tool.
    pub subject: String,
    /// The cause and the remedy, in sentences for an operator. It holds no secret.
    pub message: String,
    /// When it was first raised.
    pub since: Timestamp,
}

/// The troubles of one process. Clones share them.
#[derive(Clone, Default)]
pub struct Troubles(Arc<Mutex<BTreeMap<(TroubleKind, String), Trouble>>>);

impl Troubles {
    /// Raises a trouble, or gives a new message to one that is already raised.
    pub fn raise(&self, kind: TroubleKind, subject: impl ToString, message: String, now: Timestamp) {
        let (subject, mut raised) = (subject.to_string(), self.0.lock());
        let since = raised.get(&(kind, subject.clone())).map_or(now, |trouble| trouble.since);
        raised.insert((kind, subject.clone()), Trouble { kind, subject, message, since });
    }

    /// Ends a trouble, if it is raised.
    pub fn clear(&self, kind: TroubleKind, subject: impl ToString) {
        self.0.lock().remove(&(kind, subject.to_string()));
    }

    /// The troubles that are raised now.
    pub fn all(&self) -> Vec<Trouble> {
        self.0.lock().values().cloned().collect()
    }
}
