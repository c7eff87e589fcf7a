//! SQLite: a file for each role, in WAL mode, synced at every commit.

use std::{
    cell::OnceCell,
    fs::{DirBuilder, File},
    io::ErrorKind,
    os::unix::fs::{DirBuilderExt, OpenOptionsExt},
    path::{Path, PathBuf},
    sync::Arc,
};

use rusqlite::{ErrorCode, OpenFlags, Statement, config::DbConfig, types::ValueRef};

use crate::{
    Access, Kind, Room, Row, Schema, StoreError, Value,
    checkpoint::{Checkpointer, MAX_LOG_PAGES, checkpoint},
    connection::Connection,
    disk::Disk,
    short_log::{LOCK_TIMEOUT, SHORT_LOG_BYTES, ShortLog, USUAL_LOG_BYTES, size},
};

/// Opening a database makes the index of its log, which takes 32 KiB for every 16 MiB of that.
const OPENING_BYTES: u64 = 256 << 10;
const CACHED_STATEMENTS: usize = 128;

pub(crate) struct Sqlite {
    file: PathBuf,
    schema: Schema,
    open: Option<rusqlite::Connection>,
    reading: bool,
    checkpointer: Checkpointer,
    /// `None` until the file is open, and for a database in memory.
    disk: Option<Disk>,
    /// Set if room was short when the last write began.
    short_log: Option<ShortLog>,
}

impl Sqlite {
    pub(crate) fn in_folder(folder: &Path, schema: Schema) -> Self {
        let (file, checkpointer) = (Self::file_in(folder, schema), Checkpointer::default());
        Self { file, schema, open: None, reading: false, checkpointer, disk: None, short_log: None }
    }

    pub(crate) fn file_in(folder: &Path, schema: Schema) -> PathBuf {
        folder.join(format!("{}.db", schema.name))
    }

    pub(crate) fn in_memory(schema: Schema) -> Result<Self, StoreError> {
        let database = configure(rusqlite::Connection::open_in_memory()?)?;
        database.execute_batch(&schema.create_version_table())?;
        let mut connection = Self::in_folder(Path::new(""), schema);
        (connection.file, connection.open) = (PathBuf::new(), Some(database));
        Ok(connection)
    }

    fn open_file(&self) -> Result<rusqlite::Connection, StoreError> {
        if !self.file.try_exists().map_err(|cause| self.file_error(cause))? {
            return Err(self.schema.missing_from(self.file.display()));
        }
        let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
        let open = || rusqlite::Connection::open_with_flags(&self.file, flags).and_then(configure);
        let with_room = |_| {
            Disk::under(&self.file).make_free(OPENING_BYTES);
            open()
        };
        open().or_else(with_room).or_else(with_room).map_err(|cause| self.file_error(cause))
    }

    fn begin_write(&mut self) -> Result<(), StoreError> {
        let (database, tight_disk) = (self.database()?, self.disk.as_ref().filter(|disk| disk.is_tight()));
        let short_log = tight_disk.map(|disk| ShortLog::prepare(database, disk)).transpose()?;
        if short_log.is_some() != self.short_log.is_some() {
            limit_log(database, if short_log.is_some() { SHORT_LOG_BYTES } else { USUAL_LOG_BYTES })?;
        }
        self.short_log = short_log;
        self.script_deferred("BEGIN IMMEDIATE")?;
        short_log.zip(self.disk.as_ref()).into_iter().for_each(|(log, disk)| log.allocate(disk));
        Ok(())
    }

    /// Makes the folder and an empty file that only this user can read. SQLite gives its side files the same mode.
    fn create_file(&self) -> std::io::Result<()> {
        if let Some(folder) = self.file.parent() {
            DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
        }
        match File::options().write(true).create_new(true).mode(0o600).open(&self.file) {
            Err(cause) if cause.kind() != ErrorKind::AlreadyExists => Err(cause),
            _ => Ok(()),
        }
    }

    fn file_error(&self, cause: impl std::fmt::Display) -> StoreError {
        StoreError::unavailable(format!("{}: {cause}", self.file.display()))
    }

    fn database(&self) -> Result<&rusqlite::Connection, StoreError> {
        self.open.as_ref().ok_or_else(|| self.file_error("not open"))
    }

    fn prepare(&self, sql: &str) -> Result<rusqlite::CachedStatement<'_>, StoreError> {
        // To SQLite `$2` is only a name, and `?2` is the second parameter.
        let statement = self.database()?.prepare_cached(&sql.replace('$', "?"))?;
        if self.reading && !statement.readonly() {
            return Err(StoreError::statement("a read cannot write"));
        }
        Ok(statement)
    }
}

impl Connection for Sqlite {
    fn create(&mut self) -> Result<(), StoreError> {
        self.create_file().map_err(|cause| self.file_error(cause))?;
        (self.open, self.disk) = (Some(self.open_file()?), Some(Disk::under(&self.file)));
        self.database()?.pragma_update(None, "journal_mode", "WAL")?;
        self.script(&self.schema.create_version_table())
    }

    fn begin(&mut self, access: Access) -> Result<(), StoreError> {
        if self.open.is_none() {
            let database = self.open_file()?;
            if !database.table_exists(None, format!("{}_version", self.schema.name).as_str())? {
                return Err(self.schema.missing_from(self.file.display()));
            }
            (self.open, self.disk) = (Some(database), Some(Disk::under(&self.file)));
        }
        self.reading = access == Access::Read;
        if self.reading { self.script_deferred("BEGIN") } else { self.begin_write() }
    }

    fn script(&mut self, sql: &str) -> Result<(), StoreError> {
        Ok(self.database()?.execute_batch(sql)?)
    }

    /// There is no round trip to save, but these few statements are worth keeping compiled.
    fn script_deferred(&mut self, sql: &'static str) -> Result<(), StoreError> {
        self.database()?.prepare_cached(sql)?.raw_execute()?;
        Ok(())
    }

    fn execute(&mut self, sql: &str, runs: &[&[Value]]) -> Result<u64, StoreError> {
        let mut statement = self.prepare(sql)?;
        runs.iter().try_fold(0, |changed, params| {
            bind(&mut statement, params)?;
            Ok(changed + statement.raw_execute()? as u64)
        })
    }

    fn query(&mut self, sql: &str, params: &[Value]) -> Result<Vec<Row>, StoreError> {
        let mut statement = self.prepare(sql)?;
        bind(&mut statement, params)?;
        let names = OnceCell::<Arc<[String]>>::new();
        let read = |row: &rusqlite::Row| {
            let names = names.get_or_init(|| row.as_ref().column_names().map(String::from).collect());
            let values = (0..names.len()).map(|column| value(row.get_ref(column)?)).collect::<Result<_, _>>()?;
            Ok(Row { names: names.clone(), values })
        };
        statement.raw_query().and_then(read).collect()
    }

    /// `RETURNING` would make a temporary table each time.
    fn insert(&mut self, sql: &str, params: &[Value]) -> Result<i64, StoreError> {
        self.execute(sql, &[params])?;
        Ok(self.database()?.last_insert_rowid())
    }

    fn after_write(&mut self) {
        let mut checkpointer = std::mem::take(&mut self.checkpointer);
        self.open.iter().for_each(|writer| checkpointer.poll(writer, || self.open_file().ok()));
        self.checkpointer = checkpointer;
    }

    fn is_read_only(&mut self) -> Result<bool, StoreError> {
        Ok(self.disk.as_ref().is_some_and(Disk::is_read_only))
    }

    fn room(&mut self) -> Result<Option<Room>, StoreError> {
        let Some(disk) = &self.disk else { return Ok(None) };
        Ok(disk.room(size(self.database()?)?))
    }

    fn fill_reserve(&mut self) -> Result<(), StoreError> {
        let Some(disk) = &self.disk else { return Ok(()) };
        disk.fill_reserve(size(self.database()?)?).map_err(|cause| self.file_error(cause))
    }

    fn restarts_log(&self) -> bool {
        self.short_log.is_some_and(ShortLog::restarts)
    }

    fn placeholders(&self) -> [(&'static str, &'static str); 5] {
        [
            ("{text}", "TEXT"),
            ("{bytes}", "BLOB"),
            ("{serial}", "INTEGER PRIMARY KEY AUTOINCREMENT"),
            ("{counter}", "INTEGER PRIMARY KEY"),
            ("{clustered}", "WITHOUT ROWID"),
        ]
    }
}

/// The last connection to close would copy the log into the database and delete it. On a full disk, the next start may
/// not get that space back, so the log is only copied.
impl Drop for Sqlite {
    fn drop(&mut self) {
        let Some((database, disk)) = self.open.as_ref().zip(self.disk.as_ref().filter(|disk| disk.is_tight())) else {
            return;
        };
        size(database).into_iter().for_each(|size| disk.make_free_for_checkpoint(size));
        if let Err(error) = checkpoint(database) {
            tracing::warn!(%error, file = %self.file.display(), "some commits are only in the database's `-wal` file");
        }
        let _ = database.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true);
    }
}

fn configure(database: rusqlite::Connection) -> rusqlite::Result<rusqlite::Connection> {
    database.busy_timeout(LOCK_TIMEOUT)?;
    database.set_prepared_statement_cache_capacity(CACHED_STATEMENTS);
    // Without this, a statement whose plan might depend on a parameter is compiled again each time that it runs.
    database.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_QPSG, true)?;
    database.pragma_update(None, "wal_autocheckpoint", MAX_LOG_PAGES.cast_signed())?;
    // `fullfsync` matters on macOS, whose plain fsync leaves data in the drive's cache.
    database.execute_batch(
        "PRAGMA synchronous = FULL; PRAGMA fullfsync = ON; PRAGMA foreign_keys = ON; PRAGMA temp_store = MEMORY",
    )?;
    limit_log(&database, USUAL_LOG_BYTES)?;
    Ok(database)
}

fn limit_log(database: &rusqlite::Connection, bytes: u64) -> rusqlite::Result<()> {
    database.pragma_update(None, "journal_size_limit", bytes.cast_signed())
}

fn bind(statement: &mut Statement, params: &[Value]) -> Result<(), StoreError> {
    if statement.parameter_count() != params.len() {
        return Err(StoreError::statement(format!("its parameters are not exactly $1 to ${}", params.len())));
    }
    for (slot, param) in (1..).zip(params) {
        match param {
            Value::Null(_) => statement.raw_bind_parameter(slot, rusqlite::types::Null),
            Value::Integer(number) => {
                statement.raw_bind_parameter(slot, i64::try_from(*number).map_err(StoreError::statement)?)
            }
            Value::Text(text) => statement.raw_bind_parameter(slot, text),
            Value::Bytes(bytes) => statement.raw_bind_parameter(slot, bytes),
        }?;
    }
    Ok(())
}

fn value(column: ValueRef) -> Result<Value, StoreError> {
    Ok(match column {
        ValueRef::Null => Value::Null(Kind::Bytes),
        ValueRef::Integer(number) => Value::Integer(number.into()),
        ValueRef::Text(text) => Value::Text(String::from_utf8(text.to_vec()).map_err(StoreError::corrupt)?),
        ValueRef::Blob(bytes) => Value::Bytes(bytes.to_vec()),
        ValueRef::Real(_) => return Err(StoreError::corrupt("a floating-point number")),
    })
}

impl From<rusqlite::Error> for StoreError {
    fn from(cause: rusqlite::Error) -> Self {
        use ErrorCode::*;
        match cause.sqlite_error_code() {
            Some(DatabaseBusy | DiskFull | SystemIoFailure | CannotOpen | ReadOnly | OutOfMemory) => {
                Self::unavailable(cause)
            }
            Some(DatabaseCorrupt | NotADatabase) => Self::corrupt(cause),
            _ => Self::statement(cause),
        }
    }
}
