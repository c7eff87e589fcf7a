//! Measuring the room for results, and telling the operator when there is none.

use std::sync::atomic::Ordering::Relaxed;

use bursar_host::TroubleKind;
use bursar_money::Address;
use bursar_store::StoreError;

use crate::capacity::{Bound, Capacity, Shortage};
use crate::claim::results::{self, Expected};
use crate::seller::Seller;

impl Seller {
    /// Whether the last measurement left room for every claim up to this one, so that none is needed now.
    pub(crate) fn is_sure_of_room(&self, claim: i64) -> bool {
        claim <= self.room_through_claim.load(Relaxed) && !self.claims.store.is_tight()
    }

    /// The room that is left by the stored results, and by the running sales with an id below `before`.
    pub(crate) async fn capacity(&self, payer: Option<Address>, before: i64) -> Result<Capacity, StoreError> {
        let expected = Expected::RunningBefore(before);
        let reading = self.claims.read(move |tables| results::read_usage(tables.tx, payer, expected)).await?;
        Ok(Capacity::new(&reading, self.settings.entry.limits()))
    }

    /// Why the stored results leave room for nobody's sale. Running sales do not count, since they soon end.
    pub(crate) async fn shortage(&self) -> Result<Option<Shortage>, StoreError> {
        Ok(self.capacity(None, 0).await?.admit().err())
    }

    /// The background round. It only reads.
    pub(crate) async fn measure_room(&self) -> Result<bool, StoreError> {
        // A sale is sure of room only if it still would be once every absent buyer had come back.
        let reading = self.claims.read(|tables| results::read_usage(tables.tx, None, Expected::All)).await?;
        let sales = Capacity::new(&reading, self.settings.entry.limits()).certain_sales();
        self.room_through_claim.store(if sales > 0 { reading.last_claim.saturating_add(sales) } else { 0 }, Relaxed);

        let (troubles, shortage) = (&self.host.troubles, if sales > 0 { None } else { self.shortage().await? });
        let Some(shortage) = shortage else {
            troubles.clear(TroubleKind::ResultsFull, SUBJECT);
            return Ok(false);
        };
        let remedy = match shortage {
            Shortage::Full(Bound::Setting(_)) => "Raise that limit",
            _ => "Free some space on the disk that holds `dataDir`",
        };
        let message = format!(
            "New sales are refused, because {shortage}. Retries are still answered. {remedy}, or wait for results to expire."
        );
        troubles.raise(TroubleKind::ResultsFull, SUBJECT, message, self.host.clock.now());
        Ok(false)
    }
}

const SUBJECT: &str = "stored results";
