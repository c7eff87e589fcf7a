//! What the rest of the crate needs from a database.

use crate::{Room, Row, StoreError, Value};

/// What a transaction may do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// Read one snapshot, beside any writer.
    Read,
    /// Read and write, as the schema's only writer.
    Write,
}

/// One connection, driven by one thread at a time.
pub(crate) trait Connection: Send {
    /// Creates the database's file if it needs one, and an empty version table, unless they exist.
    fn create(&mut self) -> Result<(), StoreError>;

    /// Starts a transaction, connecting first if need be. Nothing else connects, so no transaction spans connections.
    fn begin(&mut self, access: Access) -> Result<(), StoreError>;

    /// Runs statements that have no parameters.
    fn script(&mut self, sql: &str) -> Result<(), StoreError>;

    /// Like `script`, but it may be sent together with the next statement, which then returns its error.
    fn script_deferred(&mut self, sql: &'static str) -> Result<(), StoreError> {
        self.script(sql)
    }

    /// Runs a statement once for each list of parameters, and counts the rows changed.
    fn execute(&mut self, sql: &str, runs: &[&[Value]]) -> Result<u64, StoreError>;

    fn query(&mut self, sql: &str, params: &[Value]) -> Result<Vec<Row>, StoreError>;

    /// Runs an `INSERT` of one row, and gives its `id`.
    fn insert(&mut self, sql: &str, params: &[Value]) -> Result<i64, StoreError> {
        let rows = self.query(&format!("{sql} RETURNING id"), params)?;
        rows.first().ok_or_else(|| StoreError::statement("it inserted no row"))?.get(0)
    }

    /// The most rows that are worth giving to one `INSERT`.
    fn rows_per_insert(&self) -> usize {
        1
    }

    /// Maintenance that the writer does between transactions, such as SQLite's checkpoints.
    fn after_write(&mut self) {}

    /// Whether a write would be refused as things stand, found without writing.
    fn is_read_only(&mut self) -> Result<bool, StoreError>;

    /// `None` if the disk cannot be seen.
    fn room(&mut self) -> Result<Option<Room>, StoreError> {
        Ok(None)
    }

    /// Brings the reserve of disk space to its size, if there is one.
    fn fill_reserve(&mut self) -> Result<(), StoreError> {
        Ok(())
    }

    /// Whether committing a change now would cut back a log that takes up needed room.
    fn restarts_log(&self) -> bool {
        false
    }

    /// The placeholders of [`crate::Schema`], each with this database's SQL for it.
    fn placeholders(&self) -> [(&'static str, &'static str); 5];
}
