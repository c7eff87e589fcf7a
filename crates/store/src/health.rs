//! Whether a store can take new work, and keeping room for the work that is under way.

use std::sync::atomic::Ordering::Relaxed;

use crate::disk::Disk;
use crate::short_log::SHORT_LOG_BYTES;
use crate::{Room, Store, StoreError, Tx};

/// How many rows a background write handles at once while room is short.
const SMALL_BATCH: usize = 16;

/// Why a store cannot take new work. Anyone may be shown it: only its source names files and servers.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Obstacle {
    /// It cannot be read.
    #[error("the database is unavailable")]
    Down(#[source] StoreError),
    /// A write has failed, and so has another since.
    #[error("the database takes no writes")]
    WritesFail(#[source] StoreError),
    /// Its file, its file system or its server is read-only.
    #[error("the database is read-only")]
    ReadOnly,
    /// What is left is kept for the work that is under way.
    #[error("the database's disk is nearly full")]
    DiskFull,
    /// SQLite's log cannot restart.
    #[error("a long read is keeping the database's log from being emptied")]
    LogTooLong,
}

impl Store {
    /// Whether it can take new work. It writes only if a write has failed, to learn whether that is over.
    pub async fn check(&self) -> Result<(), Obstacle> {
        self.check_room().await?;
        self.check_writable().await
    }

    /// The same, however little room is left.
    pub async fn check_writable(&self) -> Result<(), Obstacle> {
        let is_read_only = self.read(|tx| tx.attempt(|connection| connection.is_read_only())).await;
        if is_read_only.map_err(Obstacle::Down)? && self.writer().is_ok() {
            return Err(Obstacle::ReadOnly);
        }
        self.check_after_failure().await
    }

    /// Tries a write if one has failed, and otherwise does nothing. A full disk still answers reads.
    pub async fn check_after_failure(&self) -> Result<(), Obstacle> {
        if self.has_failed_write.load(Relaxed) {
            let name = self.name;
            self.write(move |tx| touch(tx, name)).await.map_err(Obstacle::WritesFail)?;
            self.has_failed_write.store(false, Relaxed);
        }
        Ok(())
    }

    /// Whether there is room for new work. Unless room is short, it does not use the database.
    pub async fn check_room(&self) -> Result<(), Obstacle> {
        if !self.is_tight() {
            return Ok(());
        }
        match self.read(|tx| tx.room()).await.map_err(Obstacle::Down)? {
            Some(room) => room.check(),
            None => Ok(()),
        }
    }

    /// Whether the disk is known to be getting full. PostgreSQL's never is.
    pub fn is_tight(&self) -> bool {
        self.disk.as_deref().is_some_and(Disk::is_tight)
    }

    /// How many rows a background write should handle: `usual`, or few enough for a full disk's log.
    pub fn batch_size(&self, usual: usize) -> usize {
        if self.is_tight() { usual.min(SMALL_BATCH) } else { usual }
    }

    /// Makes SQLite's reserve file, or fills it again, and cuts back a log whose space is needed.
    /// A server calls it regularly. Any process draws on a reserve that exists.
    pub async fn keep_room(&self) -> Result<(), StoreError> {
        let Some(disk) = self.disk.clone() else { return Ok(()) };
        if disk.is_tight() && disk.log_bytes() > SHORT_LOG_BYTES {
            let name = self.name;
            let shorten = move |tx: &mut Tx| {
                if tx.attempt(|connection| Ok(connection.restarts_log()))? { touch(tx, name) } else { Ok(()) }
            };
            self.write(shorten).await?;
        }
        self.read(|tx| tx.attempt(|connection| connection.fill_reserve())).await
    }
}

impl Tx<'_> {
    /// How much more the database can take. `None` if its disk cannot be seen, as on PostgreSQL.
    pub fn room(&mut self) -> Result<Option<Room>, StoreError> {
        self.attempt(|connection| connection.room())
    }
}

impl Room {
    /// Whether there is room for new work.
    pub fn check(self) -> Result<(), Obstacle> {
        match self {
            Self { spare_bytes: ..0, .. } => Err(Obstacle::DiskFull),
            Self { is_log_too_long: true, .. } => Err(Obstacle::LogTooLong),
            _ => Ok(()),
        }
    }
}

/// A write that reaches the disk and changes nothing.
fn touch(tx: &mut Tx, role: &str) -> Result<(), StoreError> {
    tx.execute(&format!("INSERT INTO {role}_version (version) VALUES (0)"), [])?;
    tx.execute(&format!("DELETE FROM {role}_version WHERE version = 0"), []).map(drop)
}
