//! A role's tables, as numbered migrations that only go forward.

use crate::{StoreError, Tx, params};

/// A role's tables.
#[derive(Clone, Copy, Debug)]
pub struct Schema {
    /// The role. Every table and index starts with `NAME_`, since roles may share a database. `NAME_version` is taken.
    pub name: &'static str,
    /// Version N is what the first N of these scripts make. One that has been released never changes.
    ///
    /// | Placeholder | Meaning |
    /// |---|---|
    /// | `{text}` | A text column that sorts by its bytes |
    /// | `{bytes}` | A binary column |
    /// | `{serial}` | An integer primary key that the database assigns, in rising order and perhaps with gaps |
    /// | `{counter}` | An integer primary key that the role assigns |
    /// | `{clustered}` | After a table's closing bracket: on SQLite, rows are stored in their primary key |
    pub migrations: &'static [&'static str],
}

impl Schema {
    /// Applies the migrations that the database lacks.
    pub(crate) fn upgrade(self, tx: &mut Tx) -> Result<(), StoreError> {
        let found = self.version(tx)?;
        for (version, migration) in (1_u32..).zip(self.migrations).skip(found) {
            tx.script(migration)?;
            tx.execute(&format!("INSERT INTO {}_version (version) VALUES ($1)", self.name), params![version])?;
            tracing::debug!(role = self.name, version, "migrating the database");
        }
        Ok(())
    }

    /// The database's version, unless that is one this program does not know.
    pub(crate) fn version(self, tx: &mut Tx) -> Result<usize, StoreError> {
        let sql = format!("SELECT COALESCE(MAX(version), 0) FROM {}_version", self.name);
        let (found, known) = (tx.query_one(&sql, params![])?.get(0)?, self.migrations.len());
        if found > known {
            return Err(StoreError::Newer { role: self.name, found, known });
        }
        Ok(found)
    }

    pub(crate) fn create_version_table(self) -> String {
        format!("CREATE TABLE IF NOT EXISTS {}_version (version BIGINT PRIMARY KEY)", self.name)
    }

    pub(crate) fn missing_from(self, place: impl std::fmt::Display) -> StoreError {
        StoreError::Missing { role: self.name, place: place.to_string() }
    }
}
