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
    let script: String = tables(schema).into_iter().map(statement).collect();
    store.write(move |tx| tx.script(&script)).await.expect("the tables are copied");
}

/// The tables that the migrations create, less those that a later one drops, or sets aside for its conversion.
fn tables(schema: &Schema) -> Vec<&'static str> {
    let mut tables = Vec::new();
    for line in schema.migrations.iter().flat_map(|migration| migration.lines()) {
        match line.split(' ').collect::<Vec<_>>()[..] {
            ["CREATE", "TABLE", table, ..] => tables.push(table),
            ["ALTER", "TABLE", renamed, "RENAME", "TO", ..] => tables.retain(|table| *table != renamed),
            ["DROP", "TABLE", dropped] => tables.retain(|table| *table != dropped.trim_end_matches(';')),
            _ => {}
        }
    }
    tables
}
