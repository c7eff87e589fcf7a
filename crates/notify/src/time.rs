//! Times as the tables store them.

use jiff::Timestamp;

pub(crate) fn instant(seconds: u64) -> Timestamp {
    seconds.try_into().ok().and_then(|seconds| Timestamp::from_second(seconds).ok()).unwrap_or(Timestamp::MAX)
}

pub(crate) fn seconds(time: Timestamp) -> u64 {
    time.as_second().try_into().unwrap_or(0)
}
