//! The bounds on waiting for the database.

use std::time::Duration;

/// How many operations may wait in one queue. The next fails with [`crate::StoreError::Overloaded`].
pub const QUEUE_LIMIT: usize = 4096;

/// How long a caller waits, time in the queue included.
pub(crate) const OPERATION_TIMEOUT: Duration = Duration::from_secs(30);
