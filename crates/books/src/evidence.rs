//! The evidence of a period.

use bursar_config::Zone;
use futures_util::stream::{self, BoxStream, StreamExt};

use crate::{Books, BooksError, Period};

impl Books {
    /// The evidence as signed JSON Lines, in chunks. Like the wallet's statement that it is filed with, it keeps to UTC
    /// whatever the configuration's zone is.
    pub async fn evidence(&self, period: Period) -> Result<BoxStream<'static, Result<String, BooksError>>, BooksError> {
        let (since, until) = period.bounds_in(&Zone::UTC, self.clock.now())?;
        let authority = self.authority.as_ref().ok_or_else(|| BooksError::missing_section("authority"))?;
        let export = authority.export(bursar_authority::Period { since, until }).await?;
        Ok(stream::try_unfold(export, async |mut export| Ok(export.next().await?.map(|lines| (lines, export)))).boxed())
    }
}
