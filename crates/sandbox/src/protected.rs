//! The paths that a program must not reach.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

/// Files and folders to keep from a program. They need not exist yet.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Protected {
    pub(crate) hidden: BTreeSet<PathBuf>,
    pub(crate) stems: BTreeSet<PathBuf>,
    pub(crate) programs: BTreeSet<PathBuf>,
    pub(crate) read_only: BTreeSet<PathBuf>,
    pub(crate) read_only_files_in: BTreeSet<PathBuf>,
}

impl Protected {
    /// The program can neither read nor change this file or folder, nor the copies that editors leave beside a file.
    pub fn hide(&mut self, path: impl AsRef<Path>) -> &mut Self {
        self.hidden.insert(absolute(path.as_ref()));
        self
    }

    /// As [`Protected::hide`], also for each `FILE.ENDING` that is there when a program starts.
    pub fn hide_with_any_ending(&mut self, file: impl AsRef<Path>) -> &mut Self {
        self.stems.insert(absolute(file.as_ref()));
        self.hide(file)
    }

    /// As [`Protected::hide`], for a program that is running. It may have other hard links, as Cargo's builds do: it
    /// holds no secret, and the kernel lets nobody write to it while it runs.
    pub fn hide_running_program(&mut self, file: impl AsRef<Path>) -> &mut Self {
        self.programs.insert(absolute(file.as_ref()));
        self
    }

    /// The program can read this file or folder, and cannot change it.
    pub fn make_read_only(&mut self, path: impl AsRef<Path>) -> &mut Self {
        self.read_only.insert(absolute(path.as_ref()));
        self
    }

    /// The program cannot change the files that lie directly in this folder. Its subfolders are not affected.
    pub fn make_files_read_only(&mut self, folder: impl AsRef<Path>) -> &mut Self {
        self.read_only_files_in.insert(absolute(folder.as_ref()));
        self
    }
}

/// An empty path is the working folder, which is how `Path::parent` gives it.
fn absolute(path: &Path) -> PathBuf {
    std::path::absolute(Path::new(".").join(path)).unwrap_or_else(|_| path.to_owned())
}
