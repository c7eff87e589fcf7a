//! A fresh database for each test: SQLite, or PostgreSQL when `BURSAR_TEST_POSTGRES` holds a URL.

mod server;

use std::path::Path;

use bursar_store::{Location, Schema, Store, params};
use tempfile::TempDir;

pub use self::server::Server;

/// Room for any number of roles' stores. Keep it until the test ends: dropping it deletes the data.
pub struct Database {
    folder: TempDir,
    postgres: Option<Namespace>,
}

impl Database {
    /// A place with nothing in it yet.
    pub async fn fresh() -> Self {
        let folder = TempDir::new().expect("a temporary folder");
        let postgres = match std::env::var("BURSAR_TEST_POSTGRES") {
            Ok(server) if !server.is_empty() => Some(Namespace::create(server).await),
            _ => None,
        };
        Self { folder, postgres }
    }

    /// Creates or upgrades a role's tables. Each call has its own connections, like a second instance or a restart.
    pub async fn store(&self, schema: &Schema) -> Store {
        Store::migrate(&self.location(), schema).await.expect("the test database migrates")
    }

    /// Where the data is.
    pub fn location(&self) -> Location {
        match self.url() {
            Some(url) => Location::postgres(&url).expect("BURSAR_TEST_POSTGRES is a PostgreSQL URL"),
            None => Location::sqlite(self.data_dir()),
        }
    }

    /// The configuration's `database`, which SQLite does without.
    pub fn url(&self) -> Option<String> {
        self.postgres.as_ref().map(|Namespace { server, name }| {
            let separator = if server.contains('?') { '&' } else { '?' };
            format!("{server}{separator}options=-csearch_path%3D{name}")
        })
    }

    /// The configuration's `dataDir`.
    pub fn data_dir(&self) -> &Path {
        self.folder.path()
    }
}

/// A PostgreSQL schema, which is far cheaper to make than a database.
struct Namespace {
    server: String,
    name: String,
}

impl Namespace {
    async fn create(server: String) -> Self {
        let name = format!("test_{:016x}", rand::random::<u64>());
        administer(&server, format!("CREATE SCHEMA {name}")).await.expect("BURSAR_TEST_POSTGRES accepts a new schema");
        Self { server, name }
    }
}

impl Drop for Namespace {
    fn drop(&mut self) {
        let removal = administer(&self.server, format!("DROP SCHEMA {} CASCADE", self.name));
        // The test's runtime cannot be blocked on from inside. A schema left behind harms no other test.
        std::thread::scope(|scope| {
            scope.spawn(|| {
                let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().expect("a runtime");
                drop(runtime.block_on(removal));
            });
        });
    }
}

async fn administer(server: &str, sql: String) -> Result<(), bursar_store::StoreError> {
    let store =
        Store::migrate(&Location::postgres(server)?, &Schema { name: "testkit", migrations: &[], conversions: &[] })
            .await?;
    store.write(move |tx| tx.execute(&sql, params![]).map(drop)).await
}
