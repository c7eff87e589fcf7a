//! A set of new files that is written only if none of them exists.

use std::fs;
use std::path::Path;

use anyhow::{Context, bail};

use crate::files::{PRIVATE, PUBLIC, create};

#[derive(Default)]
pub(crate) struct Files(Vec<NewFile>);

struct NewFile {
    path: &'static str,
    content: String,
    mode: u32,
}

impl Files {
    pub(crate) fn add(&mut self, path: &'static str, content: &str) {
        self.0.push(NewFile { path, content: content.to_owned(), mode: PUBLIC });
    }

    pub(crate) fn add_secret(&mut self, path: &'static str, content: &str) {
        self.0.push(NewFile { path, content: content.to_owned(), mode: PRIVATE });
    }

    pub(crate) fn write(&self, folder: &Path) -> anyhow::Result<()> {
        let mut paths = self.0.iter().map(|file| folder.join(file.path));
        if let Some(existing) = paths.rfind(|path| path.symlink_metadata().is_ok()) {
            bail!("{} exists already, and `init` never overwrites; choose an empty folder", existing.display());
        }
        fs::create_dir_all(folder).with_context(|| format!("cannot create {}", folder.display()))?;
        self.0.iter().try_for_each(|file| create(&folder.join(file.path), &file.content, file.mode))
    }
}
