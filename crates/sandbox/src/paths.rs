//! Where a path really leads, and what else must be protected with it.

use std::ffi::OsString;
use std::fs::{self, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};

/// The kernel's own limit on the symbolic links in one path.
const MAX_LINKS: usize = 40;

/// What editors, people and SQLite put before and after a file's name, for a file that holds the same data.
#[rustfmt::skip]
const COPY_NAMES: [(&str, &str); 14] = [
    ("", "~"), ("", ".bak"), ("", ".old"), ("", ".orig"), ("", ".new"), ("", ".save"), ("", ".tmp"),
    (".", ".swp"), (".", ".swo"), (".", ".un~"), ("#", "#"),
    ("", "-wal"), ("", "-shm"), ("", "-journal"),
];

/// A file or folder, under whatever name: its device and inode.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct FileId(u64, u64);

/// A path with its symbolic links followed.
pub(crate) struct ResolvedPath {
    /// The file's path with no symbolic link in it.
    pub target: PathBuf,
    /// Every folder in which a name was looked up. Whoever can change one can make the path lead elsewhere.
    pub folders: Vec<PathBuf>,
}

impl FileId {
    pub fn of(metadata: &Metadata) -> Self {
        Self(metadata.dev(), metadata.ino())
    }

    pub fn at(path: &Path) -> Option<Self> {
        fs::symlink_metadata(path).ok().as_ref().map(Self::of)
    }
}

impl ResolvedPath {
    /// Follows an absolute path as the kernel does. Unlike `canonicalize`, it goes on past a part that does not exist.
    pub fn new(path: &Path) -> Self {
        let mut resolved = Self { target: "/".into(), folders: Vec::new() };
        resolved.follow(path, &mut 0);
        resolved
    }

    fn follow(&mut self, path: &Path, links: &mut usize) {
        for part in path.components() {
            match part {
                Component::RootDir => self.target = "/".into(),
                Component::ParentDir => _ = self.target.pop(),
                Component::CurDir | Component::Prefix(_) => {}
                Component::Normal(name) => {
                    self.folders.push(self.target.clone());
                    match fs::read_link(self.target.join(name)) {
                        Ok(link) if *links < MAX_LINKS => {
                            *links += 1;
                            self.follow(&link, links);
                        }
                        _ => self.target.push(name),
                    }
                }
            }
        }
    }
}

/// What is in `folder`. One that cannot be listed counts as empty, so nothing in it is granted.
pub(crate) fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}

/// Each `FILE.ENDING` that lies beside `file`.
pub(crate) fn with_any_ending(file: &Path) -> impl Iterator<Item = PathBuf> {
    let start = [file.file_name().unwrap_or_default().as_encoded_bytes(), b"."].concat();
    let beside = file.parent().into_iter().flat_map(entries);
    beside.filter(move |entry| entry.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(&start)))
}

/// The backups, swap files and journals that lie beside `file`.
pub(crate) fn copies_of(file: &Path) -> Vec<PathBuf> {
    let Some(name) = file.file_name() else { return Vec::new() };
    let copy = |(before, after): (&str, &str)| {
        file.with_file_name(OsString::from_iter([before.as_ref(), name, after.as_ref()]))
    };
    COPY_NAMES.into_iter().map(copy).filter(|copy| copy.exists()).collect()
}
