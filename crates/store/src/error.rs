//! The errors of opening and of using a store.

use std::fmt::Display;

/// A failed operation. After a failed write, assume that it may or may not have been applied.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum StoreError {
    /// The PostgreSQL URL cannot be used. The text never repeats the URL, which may hold a password.
    #[error("invalid database URL: {0}")]
    InvalidUrl(String),
    /// There is no such database, and starting from an empty one would forget what was spent.
    #[error("the {role} database is missing from {place}; restore it, or run `bursar migrate` to start an empty one")]
    Missing {
        /// The schema's name.
        role: &'static str,
        /// Where it was looked for.
        place: String,
    },
    /// A later release has migrated the database.
    #[error("the {role} database is at version {found}, and this Bursar knows only {known}; upgrade Bursar")]
    Newer {
        /// The schema's name.
        role: &'static str,
        /// The database's version.
        found: usize,
        /// This program's version.
        known: usize,
    },
    /// The database needs a migration, and was opened for reading only.
    #[error("the {0} database is from an earlier version of Bursar; run `bursar migrate`")]
    Older(&'static str),
    /// A write to a store that was opened for reading only.
    #[error("the database is open for reading only")]
    ReadOnly,
    /// The queue is full. The operation was not started.
    #[error("the database is overloaded: {} operations are waiting", crate::QUEUE_LIMIT)]
    Overloaded,
    /// No answer came in time. A write that was queued still runs.
    #[error("the database did not answer in time")]
    Timeout,
    /// The database is down, locked or out of space. Later operations try again by themselves.
    #[error("the database is unavailable: {0}")]
    Unavailable(String),
    /// The database rejected a statement, or the closure that ran it panicked.
    #[error("a database statement failed: {0}")]
    Statement(String),
    /// What is stored is not what the program expects.
    #[error("the database holds unexpected data: {0}")]
    Corrupt(String),
}

impl StoreError {
    /// For a stored value that a role cannot parse: `text.parse().map_err(StoreError::corrupt)`.
    pub fn corrupt(cause: impl Display) -> Self {
        Self::Corrupt(cause.to_string())
    }

    pub(crate) fn unavailable(cause: impl Display) -> Self {
        Self::Unavailable(cause.to_string())
    }

    pub(crate) fn statement(cause: impl Display) -> Self {
        Self::Statement(cause.to_string())
    }
}
