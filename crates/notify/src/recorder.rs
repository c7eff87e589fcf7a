//! Copies the troubles that one instance of a role has raised into the role's database.
//!
//! There is no heartbeat, so instances that agree write nothing. An instance that finds a stored trouble which it has
//! not raised marks it as in doubt, and any instance that has raised it removes the mark. A trouble that stays in doubt
//! has ended. So a crash leaves none behind, and a restart or a short break announces none a second time.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::time::Duration;

use bursar_host::{Host, Trouble, TroubleKind};
use bursar_store::{Store, StoreError};

use crate::outbox::Outbox;
use crate::troubles::{Change, StoredTrouble};

const POLL: Duration = Duration::from_secs(1);
/// A database that is down must not hold up a shutdown.
const WITHDRAW_TIMEOUT: Duration = Duration::from_secs(2);
/// How long a trouble that this instance has cleared must stay away to have ended.
const CLEARED_SECONDS: u64 = 60;
/// The same for one that no instance has cleared. A role that has restarted needs time to find the fault again.
const ABANDONED_SECONDS: u64 = 600;
/// The least time after a trouble was confirmed before it is doubted unprompted, or given a new message.
const RECHECK_SECONDS: u64 = 60;

/// Records the troubles of one instance of a role.
pub struct TroubleRecorder {
    outbox: Outbox,
    store: Store,
    host: Host,
    memory: Memory,
}

type Key = (TroubleKind, String);

/// What this instance knew after its last pass.
#[derive(Clone, Default)]
struct Memory {
    /// `None` before the first.
    first_pass_at: Option<u64>,
    /// What it had raised, each with the message that it has no need to store again.
    raised: BTreeMap<Key, String>,
    /// What it has cleared, and no instance has confirmed since.
    cleared: BTreeSet<Key>,
}

impl TroubleRecorder {
    /// Nothing is recorded until [`TroubleRecorder::start`].
    pub fn new(outbox: Outbox, store: Store, host: Host) -> Self {
        Self { outbox, store, host, memory: Memory::default() }
    }

    /// Records until the host shuts down, and then leaves its troubles for another instance to confirm.
    pub fn start(mut self) {
        let tasks = self.host.tasks.clone();
        let draining = tasks.draining();
        tasks.detach(async move {
            tokio::select! {
                never = self.keep_recording() => match never {},
                () = draining => {}
            }
            // If this fails, the next instance to run doubts them.
            if !self.memory.raised.is_empty() {
                let _ = tokio::time::timeout(WITHDRAW_TIMEOUT, self.store_raised(Vec::new())).await;
            }
        });
    }

    /// One pass. It only reads, unless the database and this instance disagree.
    pub async fn record(&mut self) -> Result<(), StoreError> {
        let mut raised = self.host.troubles.all();
        raised.retain(|trouble| trouble.role() == self.outbox.role);
        self.store_raised(raised).await
    }

    async fn keep_recording(&mut self) -> Infallible {
        loop {
            if let Err(error) = self.record().await {
                tracing::debug!(role = self.outbox.role, %error, "cannot record the troubles; they wait");
            }
            tokio::time::sleep(POLL).await;
        }
    }

    async fn store_raised(&mut self, raised: Vec<Trouble>) -> Result<(), StoreError> {
        let (outbox, now) = (self.outbox, self.host.clock.seconds());
        let stored = self.store.read(move |tx| outbox.stored_troubles(tx)).await?;
        let (changes, memory) = self.memory.compare(&raised, stored, now);
        if changes.is_empty() {
            self.memory = memory;
            return Ok(());
        }
        // Another instance may have written since that read.
        let before = self.memory.clone();
        let write = self.store.write(move |tx| {
            let (changes, memory) = before.compare(&raised, outbox.stored_troubles(tx)?, now);
            changes.iter().try_for_each(|change| outbox.apply(tx, change, now))?;
            Ok(memory)
        });
        self.memory = write.await?;
        Ok(())
    }
}

impl Memory {
    /// What to write, and what to remember once it is written.
    fn compare(&self, raised: &[Trouble], stored: Vec<StoredTrouble>, now: u64) -> (Vec<Change>, Self) {
        let first_pass_at = self.first_pass_at.unwrap_or(now);
        let (mut changes, mut next) = (Vec::new(), Self { first_pass_at: Some(first_pass_at), ..Self::default() });
        let mut stored: BTreeMap<_, _> = stored.into_iter().map(|row| (key_of(&row.trouble), row)).collect();
        let is_recheck_due = |confirmed_at: u64| now >= confirmed_at + RECHECK_SECONDS;

        for trouble in raised {
            let (key, mut message) = (key_of(trouble), trouble.message.clone());
            match stored.remove(&key) {
                None => changes.push(Change::Begin(trouble.clone())),
                Some(row) => {
                    let known = self.raised.get(&key).unwrap_or(&row.trouble.message);
                    if row.doubted_at.is_some() || *known != message && is_recheck_due(row.confirmed_at) {
                        changes.push(Change::Confirm(trouble.clone()));
                    } else {
                        message.clone_from(known);
                    }
                }
            }
            next.raised.insert(key, message);
        }

        for (key, StoredTrouble { trouble, confirmed_at, doubted_at }) in stored {
            let is_cleared = self.raised.contains_key(&key) || doubted_at.is_some() && self.cleared.contains(&key);
            match doubted_at {
                Some(until) => {
                    let ends_at =
                        if is_cleared { until + CLEARED_SECONDS } else { until.max(first_pass_at) + ABANDONED_SECONDS };
                    if now >= ends_at {
                        changes.push(Change::End { trouble, until });
                    }
                }
                None if is_cleared || self.first_pass_at.is_none() || is_recheck_due(confirmed_at) => {
                    changes.push(Change::Doubt(trouble));
                }
                None => {}
            }
            next.cleared.extend(is_cleared.then_some(key));
        }
        (changes, next)
    }
}

fn key_of(trouble: &Trouble) -> Key {
    (trouble.kind, trouble.subject.clone())
}
