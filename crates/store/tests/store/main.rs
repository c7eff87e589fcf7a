//! Tests of the store, on SQLite or on the PostgreSQL that `BURSAR_TEST_POSTGRES` names.
