//! The settings that only a restart can change.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{DefaultHasher, Hash, Hasher};

/// A hash of each such setting, under the name that a refused reload reports.
#[derive(Clone, Default)]
pub(crate) struct StartupSettings(BTreeMap<String, u64>);

impl StartupSettings {
    /// The names of the settings that differ in `other`.
    pub(crate) fn differences<'a>(&'a self, other: &'a Self) -> Vec<&'a str> {
        let names: BTreeSet<&String> = self.0.keys().chain(other.0.keys()).collect();
        names.into_iter().filter(|name| self.0.get(*name) != other.0.get(*name)).map(String::as_str).collect()
    }

    pub(super) fn add(&mut self, name: impl Into<String>, value: impl Hash) {
        let mut hasher = DefaultHasher::new();
        value.hash(&mut hasher);
        self.0.insert(name.into(), hasher.finish());
    }
}
