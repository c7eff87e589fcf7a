//! The `pauses` and `vendor-notices` reports.

use bursar_authority::pause_control::{PauseRow, pauses};
use bursar_authority::report::{VendorNoticeRow, vendor_notices};
use serde::{Deserialize, Serialize};

use crate::horizon::Horizon;
use crate::{Books, BooksError, InZone, Period, Report};

const NOTICES: u32 = 200;

/// The vendors that are paused: those for all agents first, and then the newest.
#[derive(Clone, Default, clap::Args, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Pauses {
    /// How to show times
    #[command(flatten)]
    #[serde(flatten)]
    pub zone: InZone,
}

/// The newest 200 notices of pauses, changed payees, price rises and repeated calls.
#[derive(Clone, Default, clap::Args, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct VendorNotices {
    /// Only in this period
    #[command(flatten)]
    #[serde(flatten)]
    pub period: Period,
}

impl Report for Pauses {
    const NAME: &'static str = "pauses";
    const HEADINGS: &'static str = "vendor,agent,card,since,payments,charged,trials,nextTrial,receiptId";
    type Row = PauseRow;

    async fn read(self, books: &Books) -> Result<Vec<PauseRow>, BooksError> {
        Ok(pauses(books.ledger()?).await?)
    }
}

impl Report for VendorNotices {
    const NAME: &'static str = "vendor-notices";
    const HEADINGS: &'static str = "time,kind,vendor,message,receiptId";
    type Row = VendorNoticeRow;

    async fn read(self, books: &Books) -> Result<Vec<VendorNoticeRow>, BooksError> {
        let (since, until) = self.period.bounds(books)?;
        let rows = vendor_notices(books.ledger()?, (since, until), NOTICES).await?;
        Horizon::of_ledger(books).await?.check_list(since, until).map(|()| rows)
    }
}
