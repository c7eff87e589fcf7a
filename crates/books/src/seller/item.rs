//! The lines of a seller's statement.

use serde::{Deserialize, Serialize};

/// A group of lines. One that ends with a total is the sum of the lines above it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Section {
    /// From sales to net.
    Revenue,
    /// How the period's refunds were made.
    Refunds,
    /// From sales to what the chain shows as received.
    Receipts,
    /// From the payee's opening balance to its closing one.
    Balance,
    /// Payments that are in no sum.
    Uncounted,
    /// In the network's own coin.
    Gas,
}

/// What a line counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[allow(missing_docs, reason = "each has its label")]
pub enum Item {
    Sales,
    Refunds,
    RefundsOfEarlierSales,
    RefundsWithdrawn,
    Net,

    RefundedByWallet,
    RefundedByHand,
    RefundedUnchecked,
    RefundsUnderWay,
    RefundsNeverSent,
    RefundsMade,

    LandedLater,
    LandedEarlier,
    Unconfirmed,
    Missing,
    UncheckedSales,
    EarlierSales,
    LaterSales,
    UndecidedReceipts,
    UntracedReceipts,
    OtherReceipts,
    Received,

    Opening,
    Sent,
    Unfound,
    Closing,

    Undecided,
    NeverArrived,
    Untraced,

    SettlementGas,
    RefundGas,
    Gas,
}

impl Section {
    /// In the order in which they are shown.
    pub const ALL: [Self; 6] =
        [Self::Revenue, Self::Refunds, Self::Receipts, Self::Balance, Self::Uncounted, Self::Gas];

    /// Its heading.
    pub fn title(self) -> &'static str {
        match self {
            Self::Revenue => "Revenue",
            Self::Refunds => "How refunds were made",
            Self::Receipts => "From sales to the chain",
            Self::Balance => "The payee's balance",
            Self::Uncounted => "Not counted as sales",
            Self::Gas => "Gas",
        }
    }

    /// Its lines, and its total if it has one.
    pub(super) fn items(self) -> (&'static [Item], Option<Item>) {
        use Item::*;
        match self {
            Self::Revenue => (&[Sales, Refunds, RefundsOfEarlierSales, RefundsWithdrawn], Some(Net)),
            Self::Refunds => (
                &[RefundedByWallet, RefundedByHand, RefundedUnchecked, RefundsUnderWay, RefundsNeverSent],
                Some(RefundsMade),
            ),
            Self::Receipts => {
                #[rustfmt::skip]
                let items = &[
                    Sales, LandedLater, LandedEarlier, Unconfirmed, Missing, UncheckedSales,
                    EarlierSales, LaterSales, UndecidedReceipts, UntracedReceipts, OtherReceipts,
                ];
                (items, Some(Received))
            }
            Self::Balance => (&[Opening, Received, Sent, Unfound], Some(Closing)),
            Self::Uncounted => (&[Undecided, NeverArrived, Untraced], None),
            Self::Gas => (&[SettlementGas, RefundGas], Some(Gas)),
        }
    }
}

impl Item {
    /// What people read.
    pub fn label(self) -> &'static str {
        match self {
            Self::Sales => "Sales",
            Self::Refunds => "Refunds of these sales",
            Self::RefundsOfEarlierSales => "Refunds of earlier sales",
            Self::RefundsWithdrawn => "Earlier refunds that were withdrawn",
            Self::Net => "Net",
            Self::RefundedByWallet => "Refunded by the refund wallet, seen on chain",
            Self::RefundedByHand => "Refunded by hand, seen on chain",
            Self::RefundedUnchecked => "Refunded on someone's word, not checked on chain",
            Self::RefundsUnderWay => "Refunds not yet in a final block",
            Self::RefundsNeverSent => "Refunds that were later withdrawn, unsent",
            Self::RefundsMade => "Refunds",
            Self::LandedLater => "Sales whose transfer landed after the period",
            Self::LandedEarlier => "Sales whose transfer landed before the period",
            Self::Unconfirmed => "Sales not yet in a final block",
            Self::Missing => "Sales whose transfer the chain does not show",
            Self::UncheckedSales => "Sales of the last release with no transfer found",
            Self::EarlierSales => "Earlier sales whose transfer landed in the period",
            Self::LaterSales => "Later sales whose transfer landed in the period",
            Self::UndecidedReceipts => "Receipts from payers whose sale is undecided",
            Self::UntracedReceipts => "Receipts that match an untraced payment",
            Self::OtherReceipts => "Receipts that are no sale",
            Self::Received => "Received on chain",
            Self::Opening => "Opening balance",
            Self::Sent => "Transfers out",
            Self::Unfound => "In the balance, and in no transfer",
            Self::Closing => "Closing balance",
            Self::Undecided => "Payments that are still undecided",
            Self::NeverArrived => "Reported as paid, and never arrived",
            Self::Untraced => "Untraced: spent, with no transfer tied to it",
            Self::SettlementGas => "For settling sales, paid by the relayer",
            Self::RefundGas => "For refunds, paid by the refund wallet",
            Self::Gas => "Gas",
        }
    }

    /// Whether its amounts are taken away in their section.
    pub(super) fn is_deduction(self) -> bool {
        use Item::*;
        matches!(
            self,
            Refunds
                | RefundsOfEarlierSales
                | LandedLater
                | LandedEarlier
                | Unconfirmed
                | Missing
                | UncheckedSales
                | Sent
        )
    }

    /// Whether people should see it even when it is zero.
    pub fn is_always_shown(self) -> bool {
        use Item::*;
        matches!(self, Sales | Refunds | Net | Received | Opening | Sent | Closing | SettlementGas | Gas)
    }
}
