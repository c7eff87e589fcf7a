//! A set of new files that is written only if none of them exists.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::Path;

use anyhow::{Context, bail};

#[derive(Default)]
pub(crate) struct Files(Vec<NewFile>);

struct NewFile {
    path: &'static str,
    content: String,
    mode: u32,
}

impl Files {
    pub(crate) fn add(&mut self, path: &'static str, content: &str) {
        self.push(path, content, 0o644);
    }

    /// Only its owner can read it.
    pub(crate) fn add_secret(&mut self, path: &'static str, content: &str) {
        self.push(path, content, 0o600);
    }

    pub(crate) fn write(&self, folder: &Path) -> anyhow::Result<()> {
        let paths = self.0.iter().map(|file| folder.join(file.path));
        let existing: Vec<_> = paths.filter(|path| path.symlink_metadata().is_ok()).collect();
        if let Some(first) = existing.last() {
            bail!("{} exists already, and `init` never overwrites; choose an empty folder", first.display());
        }
        fs::create_dir_all(folder).with_context(|| format!("cannot create {}", folder.display()))?;
        self.0.iter().try_for_each(|file| {
            let path = folder.join(file.path);
            file.write(&path).with_context(|| format!("cannot write {}", path.display()))
        })
    }

    fn push(&mut self, path: &'static str, content: &str, mode: u32) {
        self.0.push(NewFile { path, content: format!("{}\n", content.trim()), mode });
    }
}

impl NewFile {
    /// Synced with its folder, since a wallet may be funded the moment its address is printed.
    fn write(&self, path: &Path) -> io::Result<()> {
        let folder = path.parent().unwrap_or(path);
        DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
        let mut file = File::options().write(true).create_new(true).mode(self.mode).open(path)?;
        file.write_all(self.content.as_bytes())?;
        file.sync_all()?;
        File::open(folder)?.sync_all()
    }
}
