//! Checkpoints SQLite's write-ahead log on a thread of its own, so that no commit waits long for one.

use std::thread::JoinHandle;

/// A longer log takes more disk and more time to open after a crash, but a page that it holds twice is copied once.
const PAGES_PER_CHECKPOINT: u64 = 8_000;

/// If the log still grows this long, SQLite checkpoints it within a commit.
pub(crate) const MAX_LOG_PAGES: u64 = 4 * PAGES_PER_CHECKPOINT;

/// Asking for the log's length compiles a statement, which is too slow to do at every commit.
const COMMITS_PER_CHECK: u64 = 16;

#[derive(Default)]
pub(crate) struct Checkpointer {
    running: Option<JoinHandle<()>>,
    commits: u64,
}

impl Checkpointer {
    /// For the writer to call between transactions. `open` gives another connection to the same file.
    ///
    /// Nothing is lost if a step fails: every commit is in the log, and a later checkpoint copies it.
    pub(crate) fn poll(&mut self, writer: &rusqlite::Connection, open: impl FnOnce() -> Option<rusqlite::Connection>) {
        self.commits += 1;
        let may_begin = self.running.is_none() && self.commits.is_multiple_of(COMMITS_PER_CHECK);
        if self.running.take_if(|copying| copying.is_finished()).is_some() {
            // The log restarts only once all of it is copied. So the writer copies what it added in the meantime.
            let _ = checkpoint(writer);
        } else if may_begin && log_pages(writer).is_ok_and(|(_, to_copy)| to_copy >= PAGES_PER_CHECKPOINT) {
            let thread = std::thread::Builder::new().name("store-checkpoint".into());
            self.running = open().and_then(|database| thread.spawn(move || drop(checkpoint(&database))).ok());
        }
    }
}

/// Copies as much of the log as it can without waiting for anyone.
pub(crate) fn checkpoint(database: &rusqlite::Connection) -> rusqlite::Result<()> {
    database.query_row("PRAGMA wal_checkpoint(PASSIVE)", [], |_| Ok(()))
}

/// How many pages the log holds, and how many of them have yet to be copied.
pub(crate) fn log_pages(database: &rusqlite::Connection) -> rusqlite::Result<(u64, u64)> {
    let mut statement = database.prepare_cached("PRAGMA wal_checkpoint(NOOP)")?;
    statement.query_row([], |row| {
        let pages: i64 = row.get(1)?;
        Ok((pages.max(0).unsigned_abs(), pages.abs_diff(row.get(2)?)))
    })
}
