//! The threads that own connections, and the bounded queues that feed them.

use std::{
    sync::{
        Arc,
        mpsc::{self, SyncSender, TrySendError},
    },
    time::{Duration, Instant},
};

use parking_lot::Mutex;

use crate::{Access, QUEUE_LIMIT, StoreError, Tx, connection::Connection};

/// Each job is a savepoint, and past 64 of those in a transaction PostgreSQL slows every reader.
const JOBS_PER_COMMIT: usize = 64;

/// A commit costs as much as many writes, so under load the writer spaces its commits out and each gathers more. The
/// least interval after a commit is this much for each of its callers but the first. A lone caller never waits.
const COMMIT_INTERVAL_PER_CALLER: Duration = Duration::from_micros(250);
const MAX_COMMIT_INTERVAL: Duration = Duration::from_millis(6);

/// Work for a transaction. It returns the callback that answers its callers after the commit.
pub(crate) type Job = Box<dyn FnOnce(&mut Tx) -> Acknowledge + Send>;
/// Takes the result of the commit, and returns how many callers it answered.
pub(crate) type Acknowledge = Box<dyn FnOnce(Result<(), StoreError>) -> usize>;

#[derive(Clone)]
pub(crate) enum Worker {
    Threads(SyncSender<Job>),
    /// Runs each job at once on the caller's thread, so that a simulation is repeatable.
    Inline(Arc<Mutex<dyn Connection>>, Access),
}

impl Worker {
    /// Starts a thread for each connection. They finish the queue and stop when the last handle is dropped.
    pub(crate) fn spawn(connections: Vec<Box<dyn Connection>>, access: Access) -> Result<Self, StoreError> {
        let (sender, queue) = mpsc::sync_channel::<Job>(QUEUE_LIMIT);
        let queue = Arc::new(Mutex::new(queue));
        let (name, batch_size) = match access {
            Access::Read => ("store-reader", 1),
            Access::Write => ("store-writer", JOBS_PER_COMMIT),
        };
        for mut connection in connections {
            let queue = queue.clone();
            // A batch is whatever has arrived since the last one began, so nobody waits for one to fill.
            let next_batch = move || -> Option<Vec<Job>> {
                let queue = queue.lock();
                let first = queue.recv().ok()?;
                Some([first].into_iter().chain(queue.try_iter()).take(batch_size).collect())
            };
            let serve = move || {
                while let Some(jobs) = next_batch() {
                    let (began, is_behind) = (Instant::now(), jobs.len() == batch_size);
                    let callers = transact(&mut *connection, access, jobs);
                    if access == Access::Write {
                        connection.after_write();
                    }
                    if !is_behind {
                        std::thread::sleep(commit_interval(callers).saturating_sub(began.elapsed()));
                    }
                }
            };
            std::thread::Builder::new().name(name.into()).spawn(serve).map_err(StoreError::unavailable)?;
        }
        Ok(Self::Threads(sender))
    }

    pub(crate) fn enqueue(&self, job: Job) -> Result<(), StoreError> {
        match self {
            Self::Threads(queue) => queue.try_send(job).map_err(|refusal| match refusal {
                TrySendError::Full(_) => StoreError::Overloaded,
                TrySendError::Disconnected(_) => StoreError::unavailable("its thread has stopped"),
            }),
            Self::Inline(connection, access) => {
                transact(&mut *connection.lock(), *access, vec![job]);
                Ok(())
            }
        }
    }
}

fn commit_interval(callers: usize) -> Duration {
    COMMIT_INTERVAL_PER_CALLER
        .saturating_mul(callers.saturating_sub(1).try_into().unwrap_or(u32::MAX))
        .min(MAX_COMMIT_INTERVAL)
}

/// Runs the jobs in one transaction, and counts their callers. No caller is answered before the commit.
fn transact(connection: &mut dyn Connection, access: Access, jobs: Vec<Job>) -> usize {
    let mut tx = Tx::begin(connection, access);
    let waiting: Vec<Acknowledge> = jobs.into_iter().map(|job| job(&mut tx)).collect();
    let committed = tx.commit();
    waiting.into_iter().map(|acknowledge| acknowledge(committed.clone())).sum()
}
