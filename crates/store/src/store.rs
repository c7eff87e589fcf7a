//! The handle through which a role reads and writes.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::oneshot;

use crate::connection::Connection;
use crate::disk::Disk;
use crate::fault::Faults;
use crate::limits::OPERATION_TIMEOUT;
use crate::schema::Step;
use crate::sqlite::Sqlite;
use crate::worker::{Job, Worker};
use crate::{Access, Fault, Location, Schema, StoreError, Tx};

const READERS: usize = 2;
const PROGRESS_EVERY: Duration = Duration::from_secs(2);

/// One role's database. Clones share its connections and queues.
#[derive(Clone)]
pub struct Store {
    writer: Option<Worker>,
    readers: Worker,
    faults: Faults,
    pub(crate) name: &'static str,
    pub(crate) disk: Option<Arc<Disk>>,
    /// Set when the database fails a write, until a check has seen it take one.
    pub(crate) has_failed_write: Arc<AtomicBool>,
}

impl Store {
    /// Creates the database, or upgrades it, and opens it.
    pub async fn migrate(location: &Location, schema: &Schema) -> Result<Self, StoreError> {
        let mut connection = location.connection(*schema);
        tokio::task::spawn_blocking(move || connection.create()).await.map_err(StoreError::unavailable)??;
        Self::open(location, schema).await
    }

    /// Opens the database and upgrades it. One that is missing, or from a later version, is refused.
    pub async fn open(location: &Location, &schema: &Schema) -> Result<Self, StoreError> {
        let writer = Worker::spawn(vec![location.connection(schema)], Access::Write)?;
        upgrade(&writer, schema).await?;
        Ok(Self::new(schema, Some(writer), readers(location, schema)?, location.disk(schema)))
    }

    /// Opens the database for reports. It must be at this program's version, and nothing is ever written.
    pub async fn open_read_only(location: &Location, &schema: &Schema) -> Result<Self, StoreError> {
        let store = Self::new(schema, None, readers(location, schema)?, location.disk(schema));
        if !store.read(move |tx| schema.is_current(tx)).await? {
            return Err(StoreError::Older(schema.name));
        }
        Ok(store)
    }

    /// A fresh SQLite database in memory, which runs every operation at once on the caller's thread.
    pub fn in_memory(&schema: &Schema) -> Result<Self, StoreError> {
        let mut connection = Sqlite::in_memory(schema)?;
        let mut tx = Tx::begin(&mut connection, Access::Write);
        while let Step::Converted(..) = schema.upgrade_step(&mut tx)? {}
        tx.commit()?;
        let connection: Arc<Mutex<dyn Connection>> = Arc::new(Mutex::new(connection));
        let inline = |access| Worker::Inline(connection.clone(), access);
        Ok(Self::new(schema, Some(inline(Access::Write)), inline(Access::Read), None))
    }

    /// Another handle on the same data, which asks `choose` before each operation whether to fail it.
    pub fn with_faults(&self, choose: impl Fn(Access) -> Option<Fault> + Send + Sync + 'static) -> Self {
        Self { faults: Faults(Some(Arc::new(choose))), has_failed_write: Arc::default(), ..self.clone() }
    }

    /// Runs `work` as the only writer, and answers once its changes are on disk.
    ///
    /// The write is queued when the future is first polled, and from then on completes even if that is dropped.
    pub async fn write<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Tx) -> Result<T, StoreError> + Send + 'static,
    ) -> Result<T, StoreError> {
        self.await_write(async { wait_for_reply(enqueue(self.writer()?, work)?).await }).await
    }

    /// Runs `work` on a snapshot that holds every acknowledged write.
    pub async fn read<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Tx) -> Result<T, StoreError> + Send + 'static,
    ) -> Result<T, StoreError> {
        self.faults.inject(Access::Read, async { wait_for_reply(enqueue(&self.readers, work)?).await }).await
    }

    /// Whether the database answers.
    pub async fn ping(&self) -> Result<(), StoreError> {
        self.read(|_| Ok(())).await
    }

    pub(crate) fn writer(&self) -> Result<&Worker, StoreError> {
        self.writer.as_ref().ok_or(StoreError::ReadOnly)
    }

    pub(crate) async fn await_write<T>(
        &self,
        write: impl Future<Output = Result<T, StoreError>>,
    ) -> Result<T, StoreError> {
        let written = self.faults.inject(Access::Write, write).await;
        if matches!(written, Err(StoreError::Unavailable(_) | StoreError::Timeout | StoreError::Missing { .. })) {
            self.has_failed_write.store(true, Relaxed);
        }
        written
    }

    fn new(Schema { name, .. }: Schema, writer: Option<Worker>, readers: Worker, disk: Option<Disk>) -> Self {
        let (faults, has_failed_write) = Default::default();
        Self { writer, readers, faults, name, disk: disk.map(Arc::new), has_failed_write }
    }
}

type Reply<T> = oneshot::Receiver<Result<T, StoreError>>;

pub(crate) async fn wait_for_reply<T>(reply: Reply<T>) -> Result<T, StoreError> {
    tokio::time::timeout(OPERATION_TIMEOUT, reply)
        .await
        .map_err(|_| StoreError::Timeout)?
        .map_err(StoreError::unavailable)?
}

fn enqueue<T: Send + 'static>(
    worker: &Worker,
    work: impl FnOnce(&mut Tx) -> Result<T, StoreError> + Send + 'static,
) -> Result<Reply<T>, StoreError> {
    let (caller, reply) = oneshot::channel();
    let job: Job = Box::new(|tx| {
        let outcome = tx.isolated(work);
        Box::new(|committed| {
            drop(caller.send(committed.and(outcome)));
            1
        })
    });
    worker.enqueue(job).map(|()| reply)
}

/// No step has a time limit: a migration takes as long as its tables need.
async fn upgrade(writer: &Worker, schema: Schema) -> Result<(), StoreError> {
    let (mut done, mut logged_at) = (0, None::<Instant>);
    loop {
        let is_due = logged_at.is_none_or(|at| at.elapsed() >= PROGRESS_EVERY);
        let step = enqueue(writer, move |tx| match schema.upgrade_step(tx)? {
            Step::Done => Ok(None),
            Step::Converted(conversion, rows) => {
                let left = is_due.then(|| tx.query_one(conversion.count_left, [])?.get::<usize>(0)).transpose()?;
                Ok(Some((rows, left)))
            }
        })?;
        let Some((rows, left)) = step.await.map_err(StoreError::unavailable)?? else { break };
        done += rows;
        if let Some(left) = left.filter(|left| *left > 0) {
            tracing::info!(role = schema.name, done, left, "upgrading the database's rows; it is safe to interrupt");
            logged_at = Some(Instant::now());
        }
    }
    if done > 0 {
        tracing::info!(role = schema.name, done, "upgraded the database's rows");
    }
    Ok(())
}

fn readers(location: &Location, schema: Schema) -> Result<Worker, StoreError> {
    let connections = (0..READERS).map(|_| location.connection(schema)).collect();
    Worker::spawn(connections, Access::Read)
}
