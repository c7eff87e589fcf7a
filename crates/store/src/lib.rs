//! Database connections, group commit and migrations.
