//! Writing keys and settings. Each file is synced with its folder, since a key may be used as soon as it is written.

use std::fs::{self, DirBuilder, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};

use anyhow::Context;
use tempfile::NamedTempFile;

/// The mode of a file that only its owner can read.
pub(crate) const PRIVATE: u32 = 0o600;
pub(crate) const PUBLIC: u32 = 0o644;

/// Fails if the file exists. A folder that it has to make is private.
pub(crate) fn create(path: &Path, text: &str, mode: u32) -> anyhow::Result<()> {
    let write = || -> io::Result<()> {
        let path = std::path::absolute(path)?;
        let folder = path.parent().unwrap_or(&path);
        DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
        let mut file = File::options().write(true).create_new(true).mode(mode).open(&path)?;
        writeln!(file, "{}", text.trim())?;
        file.sync_all()?;
        File::open(folder)?.sync_all()
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}

/// Writes all at once, since a running role may read the file at any moment. One that exists keeps its owner and mode,
/// and a new one is public.
pub(crate) fn replace(path: &Path, text: &str) -> anyhow::Result<()> {
    Replacement::prepare(path, text)?.commit()
}

/// Writes a file that appears whole or not at all, with the owner and mode of `model`. Fails if it exists.
pub(crate) fn create_like(model: &Path, path: &Path, text: &str) -> anyhow::Result<()> {
    let write = || -> io::Result<()> {
        let path = std::path::absolute(path)?;
        write_beside(&path, text, Some(fs::metadata(model)?))?.persist_noclobber(&path)?;
        sync_folder_of(&path)
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}

/// Gives a file the owner and mode of `model`.
pub(crate) fn give_access_like(model: &Path, path: &Path) -> anyhow::Result<()> {
    let given = File::open(path).and_then(|file| set_access(&file, Some(fs::metadata(model)?)));
    given.with_context(|| format!("cannot give {} the owner and mode of {}", path.display(), model.display()))
}

/// Renames a file within its folder, over any that has the new name.
pub(crate) fn rename(from: &Path, to: &Path) -> anyhow::Result<()> {
    let renamed = fs::rename(from, to).and_then(|()| sync_folder_of(&std::path::absolute(to)?));
    renamed.with_context(|| format!("cannot rename {} to {}", from.display(), to.display()))
}

/// The two halves of [`replace`], so that several files can all be ready before any of them is replaced.
pub(crate) struct Replacement {
    /// Where a symbolic link leads, so that the link stays one.
    path: PathBuf,
    file: NamedTempFile,
}

impl Replacement {
    /// Writes `text` beside the file. Dropping the result removes it again.
    pub(crate) fn prepare(path: &Path, text: &str) -> anyhow::Result<Self> {
        let write = || -> io::Result<Self> {
            let path = fs::canonicalize(path).or_else(|_| std::path::absolute(path))?;
            Ok(Self { file: write_beside(&path, text, fs::metadata(&path).ok())?, path })
        };
        write().with_context(|| format!("cannot write {}", path.display()))
    }

    pub(crate) fn commit(self) -> anyhow::Result<()> {
        let Self { path, file } = self;
        let rename = || -> io::Result<()> {
            file.persist(&path)?;
            sync_folder_of(&path)
        };
        rename().with_context(|| format!("cannot write {}", path.display()))
    }
}

/// A temporary file in the folder of `path`, with the owner and mode of `model`, or else public.
fn write_beside(path: &Path, text: &str, model: Option<fs::Metadata>) -> io::Result<NamedTempFile> {
    // Whatever hides a key's other files by their names then hides this one too.
    let prefix = format!("{}.tmp", path.file_name().unwrap_or_default().display());
    let mut file = NamedTempFile::with_prefix_in(prefix, path.parent().unwrap_or(path))?;
    set_access(file.as_file(), model)?;
    file.write_all(text.as_bytes())?;
    file.as_file().sync_all()?;
    Ok(file)
}

fn set_access(file: &File, model: Option<fs::Metadata>) -> io::Result<()> {
    fchown(file, model.as_ref().map(MetadataExt::uid), model.as_ref().map(MetadataExt::gid))?;
    file.set_permissions(model.map_or(Permissions::from_mode(PUBLIC), |model| model.permissions()))
}

fn sync_folder_of(path: &Path) -> io::Result<()> {
    File::open(path.parent().unwrap_or(path))?.sync_all()
}
