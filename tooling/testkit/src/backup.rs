//! Backs up a role's tables and restores them, on either database.

use bursar_store::{Schema, Store};

/// Copies each of the schema's tables, beside it.
pub async fn back_up(store: &Store, schema: &Schema) {
    run(store, schema, |table| format!("CREATE TABLE backup_{table} AS SELECT * FROM {table};")).await;
}

/// Puts the schema's tables back as they were at [`back_up`].
pub async fn restore(store: &Store, schema: &Schema) {
    run(store, schema, |table| format!("DELETE FROM {table}; INSERT INTO {table} SELECT * FROM backup_{table};")).await;
}

async fn run(store: &Store, schema: &Schema, statement: impl Fn(&str) -> String) {
    let lines = schema.migrations.iter().flat_map(|migration| migration.lines());
    let tables = lines.filter_map(|line| line.strip_prefix("CREATE TABLE ")?.split(' ').next());
    let script: String = tables.map(statement).collect();
    store.write(move |tx| tx.script(&script)).await.expect("the tables are copied");
}
