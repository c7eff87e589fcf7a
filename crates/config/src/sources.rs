//! Which files some settings were read from, so that a change to any of them can be noticed.

use std::{
    cell::RefCell,
    collections::BTreeMap,
    hash::{DefaultHasher, Hash, Hasher},
    path::{Path, PathBuf},
};

/// Files, each with a hash of its content. Modification times would miss a symbolic link that was swapped.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Sources(BTreeMap<PathBuf, u64>);

impl Sources {
    /// Runs `load`, and returns with its result every file that it read, or tried to, on this thread.
    pub fn record<T>(load: impl FnOnce() -> T) -> (T, Self) {
        RECORDING.set(Some(Self::default()));
        (load(), RECORDING.take().unwrap_or_default())
    }

    /// The same files, as they are now.
    pub fn now(&self) -> Self {
        let read = |path: &PathBuf| (path.clone(), fingerprint(std::fs::read_to_string(path).ok().as_deref()));
        Self(self.0.keys().map(read).collect())
    }

    /// Whether every file that is in both had the same content in both.
    pub fn agrees_with(&self, other: &Self) -> bool {
        self.0.iter().all(|(path, held)| other.0.get(path).is_none_or(|other| other == held))
    }
}

/// Adds a file to the recording, if one is running. `text` is `None` if it could not be read. A pipe is left out, since it cannot be read twice.
pub(crate) fn record_read(path: &Path, text: Option<&str>) {
    RECORDING.with_borrow_mut(|recording| {
        if let Some(Sources(files)) = recording.as_mut().filter(|_| text.is_none() || path.is_file()) {
            files.entry(path.to_owned()).or_insert(fingerprint(text));
        }
    });
}

thread_local! {
    static RECORDING: RefCell<Option<Sources>> = const { RefCell::new(None) };
}

fn fingerprint(text: Option<&str>) -> u64 {
    let mut hasher = DefaultHasher::new();
    text.hash(&mut hasher);
    hasher.finish()
}
