//! What the authority does for its evidence between calls: it records its policy, and signs checkpoints.

use bursar_audit::{Event, Link};
use bursar_store::StoreError;

use crate::{
    Authority, ROLE, Settings,
    ledger::{approvals, evidence, seconds},
};

impl Authority {
    /// Signs a checkpoint over any new records, and erases the arguments of approvals that have expired.
    pub async fn seal(&self) -> Result<(), StoreError> {
        let (settings, now) = (self.settings.load_full(), self.host.clock.now());
        self.record_policy(&settings).await?;

        let mut sealed = self.sealed.lock().await;
        let known = *sealed;
        let look = self.store.read(move |tx| {
            let is_at_rest = evidence::head(tx)? == (known, true);
            Ok(is_at_rest && !approvals::has_stale_arguments(tx, seconds(now))?)
        });
        if look.await? {
            return Ok(());
        }

        let key = settings.procedure.key.clone();
        let write = self.store.write(move |tx| {
            approvals::erase_stale_arguments(tx, seconds(now))?;
            // Sealing a chain that was cut back, with no word of it, would make the loss look honest.
            let is_lost = known != Link::default() && !evidence::holds(tx, known)?;
            if is_lost {
                evidence::record(tx, &Event::Loss { checkpoint: known }, now)?;
            }
            Ok((evidence::seal(tx, &key, now)?, is_lost))
        });
        let (link, is_lost) = write.await?;
        if is_lost {
            tracing::error!(role = ROLE, seq = known.seq, hash = %known.hash, "sealed evidence is gone from the ledger");
            self.host.metrics.event(ROLE, "evidence_lost");
        }
        if link != known {
            tracing::info!(role = ROLE, seq = link.seq, hash = %link.hash, "checkpoint");
        }
        *sealed = link;
        Ok(())
    }

    pub(crate) async fn keep_sealing(self) {
        loop {
            if let Err(error) = self.seal().await {
                tracing::warn!(role = ROLE, %error, "cannot sign a checkpoint; the next one will cover its records");
            }
            let rest = self.settings.load().checkpoint_every;
            tokio::time::sleep(rest).await;
        }
    }

    /// No decision is made under a policy before the evidence holds it.
    pub(crate) async fn record_policy(&self, settings: &Settings) -> Result<(), StoreError> {
        let record = || {
            let (version, text) = (settings.policy.version().to_owned(), settings.policy_text.clone());
            let now = self.host.clock.now();
            self.store.write(move |tx| evidence::adopt(tx, version, text, now))
        };
        settings.on_record.get_or_try_init(record).await.copied()
    }
}
