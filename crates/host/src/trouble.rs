//! Lasting faults that an operator must mend. A role raises one while it holds, and clears it when it has passed.

use std::collections::BTreeMap;
use std::sync::Arc;

use bursar_wire::one_line;
use jiff::Timestamp;
use parking_lot::Mutex;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use serde::{Deserialize, Serialize};
use strum::VariantArray;

use crate::Metrics;

const SUBJECT_CHARS: usize = 200;
const MESSAGE_CHARS: usize = 1500;

/// What is wrong.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    strum::Display,
    strum::EnumString,
    strum::IntoStaticStr,
    VariantArray,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum TroubleKind {
    /// The authority cannot bring its ledger into line with a chain, so payments stay held.
    ReconcilerStalled,
    /// The authority cannot read a wallet's balance.
    BalanceStale,
    /// The facilitator's relayer has too little for gas.
    RelayerEmpty,
    /// The facilitator's relayer will soon have too little for gas.
    RelayerLow,
    /// A server behind the paywall cannot be reached, or does not start. The subject is its name.
    UpstreamDown,
    /// The paywall's facilitator cannot be reached.
    FacilitatorDown,
    /// The paywall's facilitator will not settle.
    FacilitatorRefusing,
    /// A facilitator has rejected a listing for its bazaar.
    ListingRejected,
    /// The paywall's stored results leave no room for another sale.
    ResultsFull,
    /// The paywall cannot send the refunds of a network. The subject is the network.
    RefundsBlocked,
    /// A role's database cannot take new work. The subject is the role.
    StorageFailing,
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
pub struct Troubles {
    raised: Arc<Mutex<BTreeMap<(TroubleKind, String), Trouble>>>,
    gauges: Family<[(&'static str, &'static str); 1], Gauge>,
}

impl TroubleKind {
    /// The role that raises it. `None` if any role may, with its own name as the subject.
    pub fn role(self) -> Option<&'static str> {
        match self {
            Self::ReconcilerStalled | Self::BalanceStale => Some("authority"),
            Self::RelayerEmpty | Self::RelayerLow => Some("facilitator"),
            Self::UpstreamDown | Self::FacilitatorDown => Some("paywall"),
            Self::FacilitatorRefusing | Self::ListingRejected | Self::ResultsFull => Some("paywall"),
            Self::RefundsBlocked => Some("paywall"),
            Self::StorageFailing => None,
        }
    }

    /// A few words for a heading.
    pub fn title(self) -> &'static str {
        match self {
            Self::ReconcilerStalled => "The reconciler has stalled",
            Self::BalanceStale => "The wallet's balance is stale",
            Self::RelayerEmpty => "The relayer cannot pay for gas",
            Self::RelayerLow => "The relayer is low on gas",
            Self::UpstreamDown => "An upstream is down",
            Self::FacilitatorDown => "The facilitator is down",
            Self::FacilitatorRefusing => "The facilitator will not settle",
            Self::ListingRejected => "A bazaar listing was rejected",
            Self::ResultsFull => "There is no room for more results",
            Self::RefundsBlocked => "Refunds cannot be sent",
            Self::StorageFailing => "A database cannot take new work",
        }
    }
}

impl Trouble {
    /// The role that raised it.
    pub fn role(&self) -> &str {
        self.kind.role().unwrap_or(&self.subject)
    }
}

impl Troubles {
    /// None yet. `metrics` gets the gauge `bursar_trouble`, with a series for every kind.
    pub fn shown_in(metrics: &Metrics) -> Self {
        let troubles = Self::default();
        TroubleKind::VARIANTS.iter().for_each(|kind| troubles.set_gauge(*kind, false));
        metrics.register("trouble", "1 while a lasting fault of this kind is raised", troubles.gauges.clone());
        troubles
    }

    /// Raises a trouble, or gives a new message to one that is already raised.
    pub fn raise(&self, kind: TroubleKind, subject: impl ToString, message: String, now: Timestamp) {
        // The message may quote a provider or a facilitator, and is shown in logs, pages and chats.
        let (subject, message) = (one_line(&subject.to_string(), SUBJECT_CHARS), one_line(&message, MESSAGE_CHARS));
        let mut raised = self.raised.lock();
        let earlier = raised.get(&(kind, subject.clone())).map(|trouble| trouble.since);
        if earlier.is_none() {
            tracing::warn!(role = kind.role().unwrap_or(&subject), %kind, subject, reason = message, "trouble raised");
            self.set_gauge(kind, true);
        }
        raised.insert((kind, subject.clone()), Trouble { kind, subject, message, since: earlier.unwrap_or(now) });
    }

    /// Ends a trouble, if it is raised.
    pub fn clear(&self, kind: TroubleKind, subject: impl ToString) {
        let key = (kind, one_line(&subject.to_string(), SUBJECT_CHARS));
        let mut raised = self.raised.lock();
        if let Some(Trouble { subject, since, .. }) = raised.remove(&key) {
            tracing::info!(role = kind.role().unwrap_or(&subject), %kind, subject, %since, "trouble cleared");
            self.set_gauge(kind, raised.values().any(|other| other.kind == kind));
        }
    }

    /// The troubles that are raised now.
    pub fn all(&self) -> Vec<Trouble> {
        self.raised.lock().values().cloned().collect()
    }

    fn set_gauge(&self, kind: TroubleKind, is_raised: bool) {
        self.gauges.get_or_create(&[("kind", kind.into())]).set(is_raised.into());
    }
}
