//! The databases of the configured roles.

use anyhow::Context;
use bursar_config::{ExposeSecret, Problems};
use bursar_store::{Location, Schema, Store};

use crate::config::{Config, Loaded};

/// Where the roles keep their data, and which of them do.
pub struct Databases {
    /// A folder, or a PostgreSQL database.
    pub location: Location,
    schemas: Vec<Schema>,
}

impl Databases {
    /// Needs no key, so that it can run as a user who may read none.
    pub fn of(loaded: &Loaded) -> anyhow::Result<Self> {
        loaded.resolve(|config, problems| Self::resolve(loaded, config, problems))
    }

    pub(crate) fn resolve(loaded: &Loaded, config: &Config, problems: &mut Problems) -> Option<Self> {
        let location = match &config.database {
            Some(url) => {
                let url = problems.check("database", url.read())?;
                problems.check("database", Location::postgres(url.expose_secret()))?
            }
            None => Location::sqlite(loaded.data_dir()),
        };
        let schemas = [
            config.authority.as_ref().map(|_| bursar_authority::SCHEMA),
            config.signer.as_ref().map(|_| bursar_signer::SCHEMA),
            config.paywall.as_ref().map(|_| bursar_paywall::SCHEMA),
            config.facilitator.as_ref().map(|_| bursar_facilitator::SCHEMA),
            config.gateway().filter(|(_, gateway)| gateway.uses_login()).map(|_| bursar_credentials::SCHEMA),
        ];
        Some(Self { location, schemas: schemas.into_iter().flatten().collect() })
    }

    /// The roles that have one.
    pub fn schemas(&self) -> &[Schema] {
        &self.schemas
    }

    /// Creates those that are missing, and upgrades the rest.
    pub async fn migrate(&self) -> anyhow::Result<()> {
        for schema in &self.schemas {
            let migrated = Store::migrate(&self.location, schema).await;
            migrated.with_context(|| format!("cannot set up the {}'s database in {}", schema.name, self.location))?;
        }
        Ok(())
    }

    /// Opens one for its role. A missing one is refused, since a lost ledger must not reset the budgets.
    pub async fn open(&self, schema: &Schema) -> anyhow::Result<Store> {
        Store::open(&self.location, schema).await.with_context(|| format!("the {} cannot start", schema.name))
    }

    /// Opens one for reports.
    pub async fn read(&self, schema: &Schema) -> anyhow::Result<Store> {
        Ok(Store::open_read_only(&self.location, schema).await?)
    }
}
