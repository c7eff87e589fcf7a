//! The versions of the ledger.

use bursar_store::Schema;

use super::upgrade;

/// The authority's tables.
pub const SCHEMA: Schema = Schema {
    name: "authority",
    migrations: &[include_str!("../../migrations/1.sql"), include_str!("../../migrations/2.sql")],
    conversions: &[upgrade::TO_VERSION_2],
};
