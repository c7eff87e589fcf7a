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
    /// The rows that must be rewritten after some of those scripts.
    pub conversions: &'static [Conversion],
}

/// The second half of a migration: it rewrites rows a batch at a time, and goes on where it was if it is interrupted.
#[derive(Clone, Copy, Debug)]
pub struct Conversion {
    /// The version whose script it follows.
    pub version: usize,
    /// A query for the number of rows that are left.
    pub count_left: &'static str,
    /// Converts some rows and says how many. It is run until it says none.
    pub convert_batch: fn(&mut Tx) -> Result<usize, StoreError>,
}

/// What one transaction of an upgrade did.
pub(crate) enum Step {
    /// The database is at this program's version.
    Done,
    /// A conversion is under way.
    Converted(Conversion, usize),
}

impl Schema {
    /// Converts one batch if a conversion is unfinished, or else applies scripts until one begins a conversion.
    ///
    /// An unfinished conversion is marked in the table of versions by its version's negative.
    pub(crate) fn upgrade_step(self, tx: &mut Tx) -> Result<Step, StoreError> {
        let (found, table) = (self.version(tx)?, format!("{}_version", self.name));
        if let Some(conversion) = self.unfinished(tx)? {
            let converted = (conversion.convert_batch)(tx)?;
            if converted > 0 {
                return Ok(Step::Converted(conversion, converted));
            }
            tx.execute(&format!("DELETE FROM {table} WHERE version < 0"), params![])?;
        }
        for (version, migration) in (1..).zip(self.migrations).skip(found) {
            tx.script(migration)?;
            tx.execute(&format!("INSERT INTO {table} (version) VALUES ($1)"), params![version])?;
            tracing::debug!(role = self.name, version, "migrating the database");
            if let Some(conversion) = self.conversions.iter().find(|it| it.version == version) {
                tx.execute(&format!("INSERT INTO {table} (version) VALUES (0 - $1)"), params![version])?;
                return Ok(Step::Converted(*conversion, 0));
            }
        }
        Ok(Step::Done)
    }

    /// Whether every migration has been applied, to its last row.
    pub(crate) fn is_current(self, tx: &mut Tx) -> Result<bool, StoreError> {
        Ok(self.version(tx)? == self.migrations.len() && self.unfinished(tx)?.is_none())
    }

    fn unfinished(self, tx: &mut Tx) -> Result<Option<Conversion>, StoreError> {
        let row =
            tx.query_opt(&format!("SELECT 0 - version FROM {}_version WHERE version < 0", self.name), params![])?;
        let version = row.map(|row| row.get::<usize>(0)).transpose()?;
        Ok(self.conversions.iter().find(|it| Some(it.version) == version).copied())
    }

    /// The database's version, unless that is one this program does not know.
    fn version(self, tx: &mut Tx) -> Result<usize, StoreError> {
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
