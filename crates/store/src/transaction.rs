//! A transaction, and the savepoints that keep the closures sharing it apart.

use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::{Access, Param, Row, StoreError, Value, connection::Connection};

const KEYS_PER_QUERY: usize = 64;

/// An open transaction. Once a statement has failed, the closure that ran it fails too, whatever it returns.
pub struct Tx<'a> {
    connection: &'a mut dyn Connection,
    /// A database may abandon a transaction at an error, and would run later statements outside it.
    failure: Option<StoreError>,
}

impl<'a> Tx<'a> {
    /// Runs a statement, and counts the rows it changed. Use [`Tx::query`] for one with `RETURNING`.
    pub fn execute<P: AsRef<[Value]>>(&mut self, sql: &str, params: P) -> Result<u64, StoreError> {
        self.attempt(|connection| connection.execute(sql, &[params.as_ref()]))
    }

    /// Runs a statement for each list of parameters, in order and in one round trip. Counts the rows changed.
    pub fn execute_many<P: AsRef<[Value]>>(
        &mut self,
        sql: &str,
        runs: impl IntoIterator<Item = P>,
    ) -> Result<u64, StoreError> {
        let runs: Vec<P> = runs.into_iter().collect();
        let runs: Vec<&[Value]> = runs.iter().map(P::as_ref).collect();
        self.attempt(|connection| connection.execute(sql, &runs))
    }

    /// Runs a plain `INSERT` of one row into a table whose `id` is `{serial}`, and gives that id.
    pub fn insert<P: AsRef<[Value]>>(&mut self, sql: &str, params: P) -> Result<i64, StoreError> {
        self.attempt(|connection| connection.insert(sql, params.as_ref()))
    }

    /// Inserts rows of one width, in order. `into` is a table, with or without a list of columns.
    pub fn insert_rows<P: AsRef<[Value]>>(
        &mut self,
        into: &str,
        rows: impl IntoIterator<Item = P>,
    ) -> Result<(), StoreError> {
        let rows: Vec<P> = rows.into_iter().collect();
        let rows: Vec<&[Value]> = rows.iter().map(P::as_ref).collect();
        let Some(width) = rows.first().map(|row| row.len()) else { return Ok(()) };
        self.attempt(|connection| {
            if rows.iter().any(|row| row.len() != width) {
                return Err(StoreError::statement("its rows differ in width"));
            }
            // Two shapes of statement, however many rows come, keep the number of prepared statements small.
            let batch_size = connection.rows_per_insert();
            let (grouped, single) =
                rows.split_at(if batch_size == 1 { 0 } else { rows.len() - rows.len() % batch_size });
            if !grouped.is_empty() {
                let runs: Vec<Vec<Value>> = grouped.chunks(batch_size).map(<[_]>::concat).collect();
                let runs: Vec<&[Value]> = runs.iter().map(Vec::as_slice).collect();
                connection.execute(&insert_sql(into, batch_size, width), &runs)?;
            }
            connection.execute(&insert_sql(into, 1, width), single).map(drop)
        })
    }

    /// Every row of a query.
    pub fn query<P: AsRef<[Value]>>(&mut self, sql: &str, params: P) -> Result<Vec<Row>, StoreError> {
        self.attempt(|connection| connection.query(sql, params.as_ref()))
    }

    /// Every row of a query that has `IN ({keys})` after its `fixed` parameters, in one round trip for many keys.
    /// The keys must be distinct.
    pub fn query_in<K: Param>(
        &mut self,
        sql: &str,
        fixed: &[Value],
        keys: impl IntoIterator<Item = K>,
    ) -> Result<Vec<Row>, StoreError> {
        let keys: Vec<Value> = keys.into_iter().map(|key| key.to_value()).collect();
        let mut rows = Vec::new();
        for keys in keys.chunks(KEYS_PER_QUERY) {
            // Padding with repeats keeps the number of prepared statements small.
            let count = keys.len().next_power_of_two();
            let slots: Vec<_> = (1..=count).map(|slot| format!("${}", fixed.len() + slot)).collect();
            let params: Vec<_> = fixed.iter().chain(keys.iter().cycle().take(count)).cloned().collect();
            rows.extend(self.query(&sql.replace("{keys}", &slots.join(", ")), params)?);
        }
        Ok(rows)
    }

    /// The first row of a query, if it has one.
    pub fn query_opt<P: AsRef<[Value]>>(&mut self, sql: &str, params: P) -> Result<Option<Row>, StoreError> {
        Ok(self.query(sql, params)?.into_iter().next())
    }

    /// The first row of a query that must have one.
    pub fn query_one<P: AsRef<[Value]>>(&mut self, sql: &str, params: P) -> Result<Row, StoreError> {
        self.query_opt(sql, params)?.ok_or_else(|| StoreError::corrupt(format!("no row for `{sql}`")))
    }

    /// Runs several statements with no parameters, filling in the placeholders of [`crate::Schema`].
    pub fn script(&mut self, sql: &str) -> Result<(), StoreError> {
        let placeholders = self.connection.placeholders();
        let sql = placeholders.iter().fold(sql.to_owned(), |sql, (placeholder, word)| sql.replace(placeholder, word));
        self.attempt(|connection| connection.script(&sql))
    }

    /// A transaction that could not begin fails every statement, and its commit, with the cause.
    pub(crate) fn begin(connection: &'a mut dyn Connection, access: Access) -> Self {
        Self { failure: connection.begin(access).err(), connection }
    }

    /// Runs `work` so that its failure undoes its own statements only.
    pub(crate) fn isolated<T>(&mut self, work: impl FnOnce(&mut Tx) -> Result<T, StoreError>) -> Result<T, StoreError> {
        self.attempt(|connection| connection.script_deferred("SAVEPOINT work"))?;
        let outcome = catch_unwind(AssertUnwindSafe(|| work(self)))
            .unwrap_or_else(|_| Err(StoreError::statement("its closure panicked")));
        let outcome = self.failure.take().map_or(outcome, Err);
        self.failure = match &outcome {
            Ok(_) => self.connection.script_deferred("RELEASE work").err(),
            Err(cause) => self.connection.script("ROLLBACK TO work; RELEASE work").err().map(|_| cause.clone()),
        };
        outcome
    }

    pub(crate) fn commit(mut self) -> Result<(), StoreError> {
        self.attempt(|connection| connection.script("COMMIT")).inspect_err(|_| {
            // This fails only when the transaction is already gone.
            let _ = self.connection.script("ROLLBACK");
        })
    }

    pub(crate) fn attempt<T>(
        &mut self,
        step: impl FnOnce(&mut dyn Connection) -> Result<T, StoreError>,
    ) -> Result<T, StoreError> {
        if let Some(failure) = &self.failure {
            return Err(failure.clone());
        }
        step(self.connection).inspect_err(|failure| self.failure = Some(failure.clone()))
    }
}

fn insert_sql(into: &str, rows: usize, width: usize) -> String {
    let slots = |row| (1..=width).map(|column| format!("${}", row * width + column)).collect::<Vec<_>>().join(", ");
    format!("INSERT INTO {into} VALUES ({})", (0..rows).map(slots).collect::<Vec<_>>().join("), ("))
}
