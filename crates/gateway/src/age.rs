//! Whether something that was seen earlier is too old to use.

use std::time::Duration;

use jiff::Timestamp;

/// Whether more than `window` has passed since `then`. The distance counts in both directions, so that setting the
/// clock back cannot keep something fresh indefinitely.
pub fn is_older(then: Timestamp, window: Duration, now: Timestamp) -> bool {
    now.duration_since(then).unsigned_abs() > window
}
