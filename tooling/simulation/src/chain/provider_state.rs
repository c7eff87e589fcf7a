//! What the simulation keeps of the RPC providers between requests.

use std::collections::BTreeMap;

use crate::role::Role;

/// What the providers have been asked, and which of them are down.
#[derive(Default)]
pub struct Providers {
    /// The calls of each role's instances, answered or not, counting a batch's members.
    pub calls: BTreeMap<(Role, usize), u64>,
    /// How often each has started.
    pub starts: BTreeMap<(Role, usize), u64>,
    /// Whether none of them answers.
    pub are_all_down: bool,
    /// Until when the first does not, in milliseconds since 1970. It is down alone only if there is a second.
    pub first_back_at_ms: u64,
    /// For each provider, the current second and the calls in it.
    pub(super) seconds: BTreeMap<usize, (u64, u64)>,
}
