//! The commands for payments that a vendor may owe back: `undelivered` and `disputes`.

use bursar_books::controls::{CloseDispute, Dispute, Receipts};
use bursar_books::reports::{Disputes, Undelivered, UndeliveredRow, UndeliveredTotals};
use bursar_receipt::ReceiptId;
use bursar_wire::excerpt;

use super::cells::{sum, text, time};
use super::controls::{ActorArgs, Invocation};
use super::feedback::Feedback;
use super::layout::{Column, Layout};

/// One long text would pad every row to its width.
const CELL_CHARS: usize = 100;

#[derive(clap::Args)]
pub(crate) struct UndeliveredArgs {
    /// Sum them by vendor, with the disputed payments that were delivered
    #[arg(long)]
    pub(super) totals: bool,
    #[command(flatten)]
    pub(super) filter: Undelivered,
}

#[derive(clap::Subcommand)]
pub(crate) enum DisputeAction {
    /// Marks settled payments as disputed. It tells the vendor nothing, and changes no budget
    Open {
        /// The payments, as `bursar undelivered` or `bursar payments` lists them
        #[arg(value_name = "RECEIPT", required = true)]
        payments: Vec<ReceiptId>,
        /// What is disputed, such as the vendor's ticket
        #[arg(long, value_name = "TEXT", alias = "reason")]
        note: String,
        #[command(flatten)]
        actor: ActorArgs,
    },
    /// Ends disputes, and so writes off what has not come back. A full refund ends one by itself
    Close {
        /// The payments, as `bursar disputes` lists them
        #[arg(value_name = "RECEIPT", required = true)]
        payments: Vec<ReceiptId>,
        /// Why, for the evidence
        #[arg(long, value_name = "TEXT", alias = "reason")]
        note: Option<String>,
        #[command(flatten)]
        actor: ActorArgs,
    },
}

impl DisputeAction {
    pub(super) async fn run(self, invocation: Invocation<'_>) -> anyhow::Result<()> {
        match self {
            Self::Open { payments, note, actor } => {
                invocation.apply(Dispute { payments: Receipts(payments), note }, actor).await
            }
            Self::Close { payments, note, actor } => {
                invocation.apply(CloseDispute { payments: Receipts(payments), note }, actor).await
            }
        }
    }
}

impl Layout for Undelivered {
    const EMPTY: &'static str = "No such payment went undelivered.";
    const COLUMNS: &'static [Column<Self>] = &[
        ("TIME (ZONE)", |row| time(row.time)),
        ("TARGET", |row| text(&row.target)),
        ("TOOL", |row| text(&row.tool)),
        ("PAID", |row| sum(&row.paid, row.currency)),
        ("REFUNDED", |row| sum(&row.refunded, row.currency)),
        ("STATUS", |row| text(&row.status)),
        ("RECEIPT", |row| text(&row.receipt_id)),
        ("WHAT HAPPENED", |row| excerpt(&row.what_happened, CELL_CHARS).into()),
    ];

    fn hint(&self, _: &bursar_books::Books) -> Option<&'static str> {
        Some("--csv has each payee and transaction, to send to the vendor. --totals sums by vendor.")
    }
}

impl Layout for UndeliveredTotals {
    const EMPTY: &'static str = Undelivered::EMPTY;
    const COLUMNS: &'static [Column<Self>] = &[
        ("TARGET", |row| text(&row.target)),
        ("PAYMENTS", |row| text(&row.count)),
        ("DISPUTED", |row| text(&row.disputed)),
        ("PAID", |row| sum(&row.paid, row.currency)),
        ("REFUNDED", |row| sum(&row.refunded, row.currency)),
        ("WRITTEN OFF", |row| sum(&row.written_off, row.currency)),
        ("OWED", |row| sum(&row.owed, row.currency)),
    ];
}

impl Layout for Disputes {
    const EMPTY: &'static str = "No disputes.";
    const COLUMNS: &'static [Column<Self>] = &[
        ("PAID (ZONE)", |row| time(row.time)),
        ("TARGET", |row| text(&row.target)),
        ("PAID", |row| sum(&row.paid, row.currency)),
        ("REFUNDED", |row| sum(&row.refunded, row.currency)),
        ("STATUS", |row| text(&row.status)),
        ("RECEIPT", |row| text(&row.receipt_id)),
        ("BY", |row| text(&row.disputed_by)),
        ("NOTE", |row| excerpt(&text(&row.note), CELL_CHARS).into()),
    ];
}

impl Feedback for Dispute {
    fn confirmation(row: &UndeliveredRow) -> String {
        let owed = sum(&row.unrefunded, row.currency);
        format!("Disputed {owed} of {} with {}. Bursar has not told the vendor.", row.receipt_id, row.target)
    }
}

impl Feedback for CloseDispute {
    fn confirmation(row: &UndeliveredRow) -> String {
        let lost = sum(&row.unrefunded, row.currency);
        format!("Closed the dispute of {}. {lost} has not come back, and stays spent.", row.receipt_id)
    }
}
