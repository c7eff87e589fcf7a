//! One API over SQLite and PostgreSQL: serial write transactions, committed in groups, and migrations.
//!
//! A role's writes never overlap, in one process or across several, so a closure can read, decide and write with no
//! locking of its own. A refusal is a value that the closure returns; an error rolls the closure back.
//!
//! SQL is written once for both databases:
//!
//! - Parameters are `$1`, `$2`, …, and every one is used.
//! - Columns are `BIGINT` (integers, booleans as 0 or 1), `{text}` (also `u128`, in decimal) or `{bytes}`.
//! - A sum is `CAST(COALESCE(SUM(x), 0) AS BIGINT)`, since PostgreSQL would widen it.
//! - An indexed value stays under 2 KB, which is PostgreSQL's limit: index a digest of anything longer.

mod checkpoint;
mod conditions;
mod connection;
mod disk;
mod error;
mod fault;
mod group;
mod health;
mod limits;
mod location;
mod postgres;
mod postgres_url;
mod row;
mod schema;
mod short_log;
mod sqlite;
mod store;
mod transaction;
mod value;
mod worker;

pub use conditions::Conditions;
pub use connection::Access;
pub use disk::Room;
pub use error::StoreError;
pub use fault::Fault;
pub use group::Group;
pub use health::Obstacle;
pub use limits::QUEUE_LIMIT;
pub use location::Location;
pub use row::{Column, FromValue, Row};
pub use schema::{Conversion, Schema};
pub use store::Store;
pub use transaction::Tx;
pub use value::{Kind, Param, Value};
