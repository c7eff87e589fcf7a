//! The events that a webhook can ask for.

use bursar_host::TroubleKind;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use strum::VariantArray;

/// What a notification is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, strum::Display, VariantArray)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum NoticeKind {
    /// A call waits for a person.
    ApprovalWanted,
    /// A budget has reached 80%.
    BudgetWarning,
    /// A budget has reached 100%, or has too little left for a call.
    BudgetExhausted,
    /// A wallet is below `lowWallet`, or has too little for a call.
    WalletLow,
    /// Calls are refused because a signer still has a payment key that was replaced.
    OldKeyInUse,
    /// A payment left, and no result came.
    OutcomeUnknown,
    /// A vendor gave nothing for several payments in a row, and is paused.
    VendorPaused,
    /// A vendor asks to be paid at another address than before, or at one that the policy does not list.
    PayeeChanged,
    /// A tool's price has risen by half or more.
    PriceRise,
    /// An agent buys the same call again and again.
    RepeatedCall,
    /// Money left a wallet otherwise than the ledger expected.
    UnexplainedTransfer,
    /// A person matched a deposit to payments, which gave their budgets room.
    DepositMatched,
    /// The ledger lacks payments that were made, and permits nothing.
    LedgerBehind,
    /// The paywall owes a payer money back.
    RefundOwed,
    /// A sale's transfer never arrived, or is long overdue.
    SaleUnconfirmed,
    /// The authority cannot bring its ledger into line with a chain, and later that it can again.
    ReconcilerStalled,
    /// The authority cannot read a wallet's balance, and later that it can again.
    BalanceStale,
    /// The facilitator's relayer has too little for gas, and later that it has enough.
    RelayerEmpty,
    /// The facilitator's relayer will soon have too little for gas, and later that it has plenty.
    RelayerLow,
    /// A server behind the paywall is down, and later that it is back.
    UpstreamDown,
    /// The paywall's facilitator is down, and later that it is back.
    FacilitatorDown,
    /// The paywall's facilitator will not settle, and later that it does again.
    FacilitatorRefusing,
    /// A facilitator has rejected a listing for its bazaar, and later that this has passed.
    ListingRejected,
    /// The paywall has no room for more results, and later that it has.
    ResultsFull,
    /// The paywall cannot send a refund, and later that it can again.
    RefundsBlocked,
    /// A role's database cannot take new work, and later that it can again.
    StorageFailing,
}

impl NoticeKind {
    /// Whether this role's outbox may hold it.
    pub(crate) fn comes_from(self, role: &str) -> bool {
        let of_event = if self.is_about_sales() { "paywall" } else { "authority" };
        self.trouble().map_or(Some(of_event), TroubleKind::role).is_none_or(|own| own == role)
    }

    /// Whether the webhooks of another role's section may get it. What agents spend stays with the authority's.
    pub(crate) fn is_for_any_section(self) -> bool {
        self.is_trouble() || self.is_about_sales()
    }

    fn is_about_sales(self) -> bool {
        matches!(self, Self::RefundOwed | Self::SaleUnconfirmed)
    }

    fn is_trouble(self) -> bool {
        self.trouble().is_some()
    }

    fn trouble(self) -> Option<TroubleKind> {
        TroubleKind::VARIANTS.iter().copied().find(|trouble| Self::from(*trouble) == self)
    }

    /// The `type` of the message that says that a trouble of this kind is over.
    pub(crate) fn end_type(self) -> String {
        format!("{self}_ended")
    }

    /// The `type` of each message that a webhook gets by asking for this kind.
    pub(crate) fn types(self) -> impl Iterator<Item = String> {
        std::iter::once(self.to_string()).chain(self.is_trouble().then(|| self.end_type()))
    }

    /// The page of the console that a message with this `type` and `data` links to.
    pub(crate) fn console_page(message_type: &str, data: &Value) -> Option<String> {
        match Self::VARIANTS.iter().find(|kind| kind.to_string() == message_type)? {
            Self::ApprovalWanted => Some("approvals".into()),
            Self::VendorPaused | Self::PayeeChanged | Self::PriceRise | Self::RepeatedCall => Some("vendors".into()),
            kind if kind.is_about_sales() && data["count"] == 1 => Some(format!("sales/{}", data["sales"][0]["id"])),
            kind if kind.is_about_sales() => Some("sales?state=unresolved".into()),
            kind => kind.is_trouble().then(String::new),
        }
    }
}

impl From<TroubleKind> for NoticeKind {
    fn from(kind: TroubleKind) -> Self {
        match kind {
            TroubleKind::ReconcilerStalled => Self::ReconcilerStalled,
            TroubleKind::BalanceStale => Self::BalanceStale,
            TroubleKind::RelayerEmpty => Self::RelayerEmpty,
            TroubleKind::RelayerLow => Self::RelayerLow,
            TroubleKind::UpstreamDown => Self::UpstreamDown,
            TroubleKind::FacilitatorDown => Self::FacilitatorDown,
            TroubleKind::FacilitatorRefusing => Self::FacilitatorRefusing,
            TroubleKind::ListingRejected => Self::ListingRejected,
            TroubleKind::ResultsFull => Self::ResultsFull,
            TroubleKind::RefundsBlocked => Self::RefundsBlocked,
            TroubleKind::StorageFailing => Self::StorageFailing,
        }
    }
}
