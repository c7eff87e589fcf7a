//! SQLite's log while room is short: it is copied early and reused, and its space is allocated before a write needs it.

use std::time::Duration;

use crate::checkpoint::log_pages;
use crate::disk::{Disk, Size};

/// How long to wait for another process's write to finish.
pub(crate) const LOCK_TIMEOUT: Duration = Duration::from_secs(10);

/// What the log's file is cut back to when it restarts: usually, and while room is short.
pub(crate) const USUAL_LOG_BYTES: u64 = 64 << 20;
pub(crate) const SHORT_LOG_BYTES: u64 = 4 << 20;

/// The log is copied once it holds this much.
const COPY_AT_BYTES: u64 = 1 << 20;

/// What one transaction can count on. With `COPY_AT_BYTES`, it stays within `SHORT_LOG_BYTES`.
const TRANSACTION_BYTES: u64 = 2 << 20;

/// The writer waits this long for readers to leave the log, and otherwise tries again before its next transaction.
const READER_TIMEOUT: Duration = Duration::from_millis(20);

/// Each page in the log has a header of this size.
const FRAME_HEADER_BYTES: u64 = 24;

/// Where the log stands before a write.
#[derive(Clone, Copy)]
pub(crate) struct ShortLog {
    used_bytes: u64,
}

impl ShortLog {
    /// Copies the log into the database if it is due. For the writer to call between transactions.
    pub(crate) fn prepare(writer: &rusqlite::Connection, disk: &Disk) -> rusqlite::Result<Self> {
        let page_bytes = pragma(writer, "PRAGMA page_size")?;
        let used_bytes = log_pages(writer)?.0 * (page_bytes + FRAME_HEADER_BYTES);
        if used_bytes < COPY_AT_BYTES && disk.log_bytes() <= SHORT_LOG_BYTES {
            return Ok(Self { used_bytes });
        }
        disk.make_free_for_checkpoint(size(writer)?);
        writer.busy_timeout(READER_TIMEOUT)?;
        let is_blocked = pragma(writer, "PRAGMA wal_checkpoint(RESTART)");
        writer.busy_timeout(LOCK_TIMEOUT)?;
        Ok(Self { used_bytes: if matches!(is_blocked, Ok(0)) { 0 } else { used_bytes } })
    }

    /// Allocates the space for one transaction, which must have begun.
    pub(crate) fn allocate(self, disk: &Disk) {
        disk.extend_log(self.used_bytes + TRANSACTION_BYTES);
    }

    /// Whether the next commit starts at the beginning of the file, and so cuts it back.
    pub(crate) fn restarts(self) -> bool {
        self.used_bytes == 0
    }
}

pub(crate) fn size(database: &rusqlite::Connection) -> rusqlite::Result<Size> {
    let page_bytes = pragma(database, "PRAGMA page_size")?;
    Ok(Size {
        total_bytes: pragma(database, "PRAGMA page_count")? * page_bytes,
        freed_bytes: pragma(database, "PRAGMA freelist_count")? * page_bytes,
    })
}

fn pragma(database: &rusqlite::Connection, sql: &str) -> rusqlite::Result<u64> {
    database.prepare_cached(sql)?.query_row([], |row| row.get(0).map(i64::unsigned_abs))
}
