//! How far back the ledger's decisions and evidence reach.

use bursar_store::{Store, StoreError};
use jiff::Timestamp;

use crate::ledger::cuts;

/// The time before which decisions may have been deleted, if any have. Sums by whole hours and by months are kept.
pub async fn horizon(store: &Store) -> Result<Option<Timestamp>, StoreError> {
    Ok(store.read(cuts::last).await?.map(|sealed| sealed.cut.horizon))
}
