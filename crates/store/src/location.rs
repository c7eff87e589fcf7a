//! Where a role keeps its data.

use std::{path::PathBuf, sync::Arc};

use crate::{
    Schema, StoreError, connection::Connection, disk::Disk, postgres::Postgres, postgres_url::Server, sqlite::Sqlite,
};

/// A folder of SQLite files, or a PostgreSQL database. Several roles can share either.
#[derive(Clone)]
pub struct Location(Place);

#[derive(Clone)]
enum Place {
    Folder(PathBuf),
    Server(Arc<Server>),
}

impl Location {
    /// One file for each role, `ROLE.db`, in this folder.
    pub fn sqlite(folder: impl Into<PathBuf>) -> Self {
        Self(Place::Folder(folder.into()))
    }

    /// The database that a `postgres://` URL names. This reads `sslrootcert`, and does not connect.
    pub fn postgres(url: &str) -> Result<Self, StoreError> {
        Ok(Self(Place::Server(Arc::new(Server::parse(url)?))))
    }

    /// `None` for a server, whose disk cannot be seen.
    pub(crate) fn disk(&self, schema: Schema) -> Option<Disk> {
        match &self.0 {
            Place::Folder(folder) => Some(Disk::under(&Sqlite::file_in(folder, schema))),
            Place::Server(_) => None,
        }
    }

    /// A connection that opens when it is first used.
    pub(crate) fn connection(&self, schema: Schema) -> Box<dyn Connection> {
        match &self.0 {
            Place::Folder(folder) => Box::new(Sqlite::in_folder(folder, schema)),
            Place::Server(server) => Box::new(Postgres::new(server.clone(), schema)),
        }
    }
}

/// Names the place without its password.
impl std::fmt::Display for Location {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match &self.0 {
            Place::Folder(folder) => folder.display().fmt(f),
            Place::Server(server) => server.fmt(f),
        }
    }
}

impl std::fmt::Debug for Location {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Location({self})")
    }
}
