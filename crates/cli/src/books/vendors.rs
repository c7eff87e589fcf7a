//! The `vendors` commands that read the books: pauses, resuming, and notices.

use std::path::Path;

use bursar_books::controls::ResumeVendor;
use bursar_books::reports::{PauseRow, Pauses, VendorNotices};

use super::cells::{text, time};
use super::controls::{ActorArgs, Invocation};
use super::feedback::Feedback;
use super::layout::{Column, Layout};
use super::output::FormatArgs;
use super::source::RemoteArgs;

#[derive(clap::Args)]
pub(crate) struct ResumeArgs {
    /// The vendor, as `bursar vendors pauses` lists it
    vendor: String,
    /// Why, for the evidence
    #[arg(long, value_name = "TEXT", alias = "reason")]
    note: Option<String>,
    #[command(flatten)]
    actor: ActorArgs,
}

impl ResumeArgs {
    pub(super) async fn run(self, file: &Path, format: FormatArgs, remote: RemoteArgs) -> anyhow::Result<()> {
        Invocation { file, format, remote }
            .apply(ResumeVendor { vendor: self.vendor, note: self.note }, self.actor)
            .await
    }
}

impl Layout for Pauses {
    const EMPTY: &'static str = "No vendor is paused.";
    const COLUMNS: &'static [Column<Self>] = &[
        ("VENDOR", |row| text(&row.vendor)),
        ("FOR", |row| text(&row.whom())),
        ("SINCE (ZONE)", |row| time(row.since)),
        ("FAILED", |row| text(&row.payments)),
        ("CHARGED", |row| text(&row.charged)),
        ("TRIALS", |row| text(&row.trials)),
        ("NEXT TRIAL (ZONE)", |row| time(row.next_trial)),
    ];
}

impl Layout for VendorNotices {
    const EMPTY: &'static str = "No notices.";
    const COLUMNS: &'static [Column<Self>] = &[
        ("TIME (ZONE)", |row| time(row.time)),
        ("KIND", |row| text(&row.kind)),
        ("MESSAGE", |row| text(&row.message)),
    ];
}

impl Feedback for ResumeVendor {
    fn confirmation(row: &PauseRow) -> String {
        format!("Resumed {} for {}.", row.vendor, row.whom())
    }
}
