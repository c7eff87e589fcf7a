//! What the rest of the crate needs from a database.

use crate::{Row, StoreError, Value};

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
    /// Makes a place for the schema, with an empty version table, unless there is one.
    fn create(&mut self) -> Result<(), StoreError>;

    /// Starts a transaction, connecting first if need be. Nothing else connects, so no transaction spans connections.
    fn begin(&mut self, access: Access) -> Result<(), StoreError>;

    /// Runs statements that have no parameters.
    fn script(&mut self, sql: &str) -> Result<(), StoreError>;

    /// Like `script`, but may wait to travel with the next statement, which then fails in its place.
    fn script_lazily(&mut self, sql: &'static str) -> Result<(), StoreError> {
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

    /// Does the upkeep that falls to the writer between its transactions.
    fn tidy(&mut self) {}

    /// The placeholders of [`crate::Schema`], and how this database spells them.
    fn spellings(&self) -> [(&'static str, &'static str); 5];
}
